/* Ratings as a model needs them: ids numbered from 0, labels, and a split by time. */
#ifndef EXAMPLES_RATINGS_DATASET_H
#define EXAMPLES_RATINGS_DATASET_H

#include <stdbool.h>

#include "ratings.h"

typedef struct example {
    int32_t user;
    int32_t movie;
    bool liked; /* rated 4 or more */
} example;

/* Examples [first, held_out) train, and [held_out, end) are the user's last 20% by time. */
typedef struct user_history {
    int64_t id;
    int64_t first;
    int64_t held_out;
    int64_t end;
} user_history;

typedef struct dataset {
    example *examples; /* by user, then by time */
    user_history *users;
    int64_t *movie_ids;
    int64_t num_examples;
    int64_t num_held_out;
    int64_t num_users;
    int64_t num_movies;
} dataset;

/* Frees the list. Exits unless the held-out ratings have both labels. */
dataset make_dataset(rating_list ratings);
void free_dataset(dataset *data);

/* The chance that a liked held-out movie outscores one not liked. `scores` has one per example. */
double held_out_auc(const dataset *data, const float *scores);

#endif
