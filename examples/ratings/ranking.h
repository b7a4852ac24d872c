/* What a model's scores come to: an AUC, and a list of the best movies. */
#ifndef EXAMPLES_RATINGS_RANKING_H
#define EXAMPLES_RATINGS_RANKING_H

#include "dataset.h"

/* The chance that a liked held-out movie outscores one not liked. `scores` has one per example. */
double held_out_auc(const dataset *data, const float *scores);

/* Prints the best movies that the user has not rated. `scores` has one per movie, and is
 * overwritten. Titles come from beside `ratings_path`, unless that is NULL. */
void print_top_movies(const dataset *data, const user_history *user, float *scores,
                      const char *ratings_path);

#endif
