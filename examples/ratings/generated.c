/* Made-up ratings with something to learn: each user and movie has a bias and a few tastes. */
#include <math.h>

#include "ratings.h"
#include "support.h"

enum { USERS = 500, MOVIES = 800, RATINGS_PER_USER = 80, TASTES = 4 };

typedef struct traits {
    double bias;
    double tastes[TASTES];
} traits;

static double around_zero(uint64_t *state) {
    const double first = random_unit(state);
    return first - random_unit(state);
}

static traits draw_traits(uint64_t *state) {
    traits t = {.bias = around_zero(state)};
    for (int i = 0; i < TASTES; i++) {
        t.tastes[i] = 1.5 * around_zero(state);
    }
    return t;
}

rating_list generate_ratings(void) {
    uint64_t state = 1;
    static traits movies[MOVIES];
    for (int movie = 0; movie < MOVIES; movie++) {
        movies[movie] = draw_traits(&state);
    }
    rating_list list = {0};
    for (int user = 0; user < USERS; user++) {
        const traits own = draw_traits(&state);
        for (int movie = 0; movie < MOVIES; movie++) {
            if (random_unit(&state) * MOVIES >= RATINGS_PER_USER) {
                continue;
            }
            double stars = 3.6 + own.bias + movies[movie].bias + around_zero(&state);
            for (int i = 0; i < TASTES; i++) {
                stars += own.tastes[i] * movies[movie].tastes[i];
            }
            list.at = make_room(list.at, list.count, sizeof *list.at);
            list.at[list.count++] =
                (rating){user + 1, movie + 1, (int64_t)(random_unit(&state) * 1e9),
                         fmin(fmax(round(stars * 2) / 2, 0.5), 5)};
        }
    }
    return list;
}
