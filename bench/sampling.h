/* Seeded draws of ids and bag lengths. They use no tables, which would disturb the caches. */
#ifndef BENCH_SAMPLING_H
#define BENCH_SAMPLING_H

#include <stdint.h>

/* In [0, 1). */
double draw_unit(uint64_t *state);
int64_t draw_poisson(uint64_t *state, double mean);

typedef struct id_sampler {
    uint64_t rows; /* at most 2^32 */
    uint64_t scatter;
    double alpha;
    double lowest_area;
    double highest_area;
    double always_kept; /* how far below its rank a point may lie and need no further test */
} id_sampler;

id_sampler make_id_sampler(int64_t rows, double alpha);
int64_t draw_id(const id_sampler *sampler, uint64_t *state);

#endif
