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

/* Fills `order` with every example that is not held out. */
void shuffle_training_examples(const dataset *data, example *order, uint64_t *random_state);

/* Writes the latest movies that the sample's user liked in training, and returns how many. It
 * leaves out the sample's own movie, which would give its label away. */
int32_t list_liked_movies(const dataset *data, example sample, int32_t most, int32_t *movies);

#endif
