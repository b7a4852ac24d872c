#include "sampling.h"

#include <math.h>

/* A 64-bit linear congruential generator with Knuth's constants; only its top bits are used. */
double draw_unit(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (double)(*state >> 11) * 0x1p-53;
}

/* Counts the arrivals of a unit-rate process. */
int64_t draw_poisson(uint64_t *state, double mean) {
    int64_t count = -1;
    while (mean >= 0) {
        mean += log(1 - draw_unit(state));
        count++;
    }
    return count;
}

/* The integral of x^-alpha from 1, and its inverse. */
static double area_to(double x, double alpha) {
    return alpha == 1 ? log(x) : expm1((1 - alpha) * log(x)) / (1 - alpha);
}

static double point_at(double area, double alpha) {
    return alpha == 1 ? exp(area) : exp(log(1 + (1 - alpha) * area) / (1 - alpha));
}

static uint64_t common_divisor(uint64_t a, uint64_t b) {
    while (b != 0) {
        const uint64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

id_sampler make_id_sampler(int64_t rows, double alpha) {
    /* Multiplying by a number coprime to `rows` permutes them; near the golden section, it puts
     * neighbouring ranks far apart. */
    uint64_t scatter = (uint64_t)((double)rows * 0.618033988749895);
    while (common_divisor(scatter, (uint64_t)rows) != 1) {
        scatter++;
    }
    return (id_sampler){(uint64_t)rows,
                        scatter,
                        alpha,
                        area_to(1.5, alpha) - 1,
                        area_to((double)rows + 0.5, alpha),
                        2 - point_at(area_to(2.5, alpha) - pow(2, -alpha), alpha)};
}

/* Rejection-inversion (Hormann and Derflinger, 1996): draw from the continuous density, and keep
 * only as much of each rank's strip as the rank's own weight. */
static double draw_rank(const id_sampler *s, uint64_t *state) {
    for (;;) {
        const double area = s->lowest_area + draw_unit(state) * (s->highest_area - s->lowest_area);
        const double x = point_at(area, s->alpha);
        const double nearest = x < 1 ? 1 : (double)(int64_t)(x + 0.5);
        const double rank = x < (double)s->rows ? nearest : (double)s->rows;
        if (rank - x <= s->always_kept ||
            area >= area_to(rank + 0.5, s->alpha) - pow(rank, -s->alpha)) {
            return rank;
        }
    }
}

int64_t draw_id(const id_sampler *sampler, uint64_t *state) {
    if (sampler->alpha == 0) {
        return (int64_t)(draw_unit(state) * (double)sampler->rows);
    }
    return (int64_t)((uint64_t)draw_rank(sampler, state) * sampler->scatter % sampler->rows);
}
