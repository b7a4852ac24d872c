/* sum_won_rows, for vectors of any length. */
#ifndef TBE_CPU_KERNELS_VECTOR_WON_SUMS_H
#define TBE_CPU_KERNELS_VECTOR_WON_SUMS_H

#include "cpu/kernels/vector_sums.h"

TBE_KNOWS_FORMATS(5);

/* The list's padding has no winners. */
TBE_INLINE void prefetch_term(const tbe_sum_job *job, int64_t term, int64_t column,
                              tile_shape shape, tbe_dtype source) {
    prefetch_tile(TBE_FIRST_LEVEL, job->rows[term] + column * tbe_dtype_bytes(source), shape,
                  source, true);
    if (term < job->sums[job->num_sums - 1].end_term && job->winners[term]) {
        prefetch_tile(TBE_FIRST_LEVEL, (const char *)(job->winners[term] + column), shape, TBE_FP32,
                      true);
    }
}

SPECIALISED void sum_won_tile(const tbe_sum_job *job, const tbe_sum *sum, int64_t first_term,
                              int64_t column, tile_shape shape, tbe_dtype source) {
    floats acc[TILE_VECTORS];
    start_tile(acc, shape, job->format.start);
    for (int64_t term = first_term; term < sum->end_term; term++) {
        prefetch_term(job, term + job->distance, column, shape, source);
        const char *tile = job->rows[term] + column * tbe_dtype_bytes(source);
        if (!job->winners[term]) {
            add_to_tile(acc, shape, job->factors[term], false, tile, 0, source);
            continue;
        }
        const char *winners = (const char *)(job->winners[term] + column);
        const floats position = broadcast(job->factors[term]);
        UNROLLED
        for (int v = 0; v < shape.vectors; v++) {
            const lane_flags won = same_bits(load_from_tile(winners, shape, v, TBE_FP32), position);
            acc[v] = add(acc[v], choose(won, load_from_tile(tile, shape, v, source), broadcast(0)));
        }
    }
    finish_sum_in_format(&job->format, sum, column, shape, acc);
}

/* The job comes by value, or each store would force a reload of it. */
TBE_INLINE void sum_won_rows_as(tbe_sum_job job, tbe_dtype source) {
    int64_t first_term = job.first_term;
    for (const tbe_sum *sum = job.sums; sum < job.sums + job.num_sums; sum++) {
        EACH_SMALL_TILE(job.width, column, shape,
                        sum_won_tile(&job, sum, first_term, column, shape, source));
        first_term = sum->end_term;
    }
}

static void sum_won_rows(const tbe_sum_job *job) {
    if (job->format.source == TBE_FP32) {
        sum_won_rows_as(*job, TBE_FP32);
    } else if (job->format.source == TBE_FP16) {
        sum_won_rows_as(*job, TBE_FP16);
    } else {
        sum_won_rows_as(*job, TBE_BF16);
    }
    if (job->format.bypass_cache) {
        finish_streaming();
    }
}

#endif
