#include "ranking.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "support.h"

enum { TOP_MOVIES = 10 };

typedef struct scored {
    float score;
    bool liked;
} scored;

static int by_score(const void *left, const void *right) {
    return COMPARE(((const scored *)left)->score, ((const scored *)right)->score);
}

double held_out_auc(const dataset *data, const float *scores) {
    scored *all = allocate(data->num_held_out, sizeof *all);
    int64_t count = 0;
    for (const user_history *user = data->users; user < data->users + data->num_users; user++) {
        for (int64_t i = user->held_out; i < user->end; i++) {
            all[count++] = (scored){scores[i], data->examples[i].liked};
        }
    }
    qsort(all, (size_t)count, sizeof *all, by_score);
    double wins = 0;
    double seen[2] = {0, 0}; /* by label */
    for (int64_t first = 0, end = 0; first < count; first = end) {
        double tied[2] = {0, 0};
        for (; end < count && by_score(&all[end], &all[first]) == 0; end++) {
            tied[all[end].liked]++;
        }
        wins += tied[1] * (seen[0] + tied[0] / 2);
        seen[0] += tied[0];
        seen[1] += tied[1];
    }
    free(all);
    return wins / (seen[0] * seen[1]);
}

void print_top_movies(const dataset *data, const user_history *user, float *scores,
                      const char *ratings_path) {
    for (int64_t i = user->first; i < user->end; i++) {
        scores[data->examples[i].movie] = -INFINITY;
    }
    for (int rank = 1; rank <= TOP_MOVIES; rank++) {
        int64_t best = 0;
        for (int64_t movie = 1; movie < data->num_movies; movie++) {
            best = scores[movie] > scores[best] ? movie : best;
        }
        if (scores[best] == -INFINITY) {
            break;
        }
        char title[256] = "";
        if (ratings_path) {
            find_title(ratings_path, data->movie_ids[best], title, sizeof title);
        }
        printf("%3d. %.3f  movie %-*" PRId64 "%s\n", rank, 1 / (1 + expf(-scores[best])),
               title[0] ? 7 : 0, data->movie_ids[best], title);
        scores[best] = -INFINITY;
    }
}
