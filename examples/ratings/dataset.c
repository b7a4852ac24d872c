#include "dataset.h"

#include <inttypes.h>
#include <stdlib.h>

#include "support.h"

static int by_user_then_time(const void *left, const void *right) {
    const rating *a = left;
    const rating *b = right;
    return 8 * COMPARE(a->user, b->user) + 4 * COMPARE(a->time, b->time) +
           2 * COMPARE(a->movie, b->movie) + COMPARE(a->stars, b->stars);
}

static int by_id(const void *left, const void *right) {
    return COMPARE(*(const int64_t *)left, *(const int64_t *)right);
}

static void list_movies(dataset *data, rating_list ratings) {
    int64_t *ids = allocate(ratings.count, sizeof *ids);
    for (int64_t i = 0; i < ratings.count; i++) {
        ids[i] = ratings.at[i].movie;
    }
    qsort(ids, (size_t)ratings.count, sizeof *ids, by_id);
    for (int64_t i = 0; i < ratings.count; i++) {
        if (i == 0 || ids[i] != ids[data->num_movies - 1]) {
            ids[data->num_movies++] = ids[i];
        }
    }
    data->movie_ids = ids;
}

static void split_by_time(dataset *data) {
    int64_t liked = 0;
    for (user_history *user = data->users; user < data->users + data->num_users; user++) {
        user->held_out = user->first + (user->end - user->first) * 4 / 5;
        for (int64_t i = user->held_out; i < user->end; i++) {
            liked += data->examples[i].liked;
            data->num_held_out++;
        }
    }
    if (data->num_held_out == data->num_examples) {
        die("no user has two ratings, so there is nothing to train on");
    }
    if (liked == 0 || liked == data->num_held_out) {
        die("an AUC needs held-out ratings both below 4 and of 4 or more, and all %" PRId64
            " here are %s",
            data->num_held_out, liked ? "4 or more" : "below 4");
    }
}

dataset make_dataset(rating_list ratings) {
    if (ratings.count > INT32_MAX) {
        die("%" PRId64 " ratings are past the limit of %d", ratings.count, INT32_MAX);
    }
    dataset data = {allocate(ratings.count, sizeof(example)), .num_examples = ratings.count};
    qsort(ratings.at, (size_t)ratings.count, sizeof *ratings.at, by_user_then_time);
    list_movies(&data, ratings);
    for (int64_t i = 0; i < ratings.count; i++) {
        const rating *r = &ratings.at[i];
        if (i == 0 || r->user != r[-1].user) {
            data.users = make_room(data.users, data.num_users, sizeof *data.users);
            data.users[data.num_users++] = (user_history){.id = r->user, .first = i};
        }
        data.users[data.num_users - 1].end = i + 1;
        const int64_t *movie =
            bsearch(&r->movie, data.movie_ids, (size_t)data.num_movies, sizeof *movie, by_id);
        data.examples[i] = (example){(int32_t)(data.num_users - 1),
                                     (int32_t)(movie - data.movie_ids), r->stars >= 4};
    }
    free(ratings.at);
    split_by_time(&data);
    return data;
}

void free_dataset(dataset *data) {
    free(data->examples);
    free(data->users);
    free(data->movie_ids);
}

void shuffle_training_examples(const dataset *data, example *order, uint64_t *random_state) {
    int64_t count = 0;
    for (const user_history *user = data->users; user < data->users + data->num_users; user++) {
        for (int64_t i = user->first; i < user->held_out; i++, count++) {
            const int64_t other = (int64_t)(random_unit(random_state) * (double)(count + 1));
            order[count] = order[other];
            order[other] = data->examples[i];
        }
    }
}

int32_t list_liked_movies(const dataset *data, example sample, int32_t most, int32_t *movies) {
    const user_history *user = &data->users[sample.user];
    int32_t count = 0;
    for (int64_t i = user->held_out - 1; i >= user->first && count < most; i--) {
        if (data->examples[i].liked && data->examples[i].movie != sample.movie) {
            movies[count++] = data->examples[i].movie;
        }
    }
    return count;
}
