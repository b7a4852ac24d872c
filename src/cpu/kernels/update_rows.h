/* The kernels of an optimizer step, written once for all instruction sets. They take a row in
 * pieces of PIECE columns, and apply core's scalar rule in loops that the compiler turns into one
 * vector operation. A file that includes this first defines PIECE and three functions:
 *
 *   load_piece(row, column, count, dtype, values)   converts, and sets the values past `count` to 0
 *   store_piece(row, column, count, dtype, values)
 *   fold_piece(values)                    adds the upper half to the lower until one value is left
 */
#ifndef TBE_CPU_KERNELS_UPDATE_ROWS_H
#define TBE_CPU_KERNELS_UPDATE_ROWS_H

#include "cpu/kernels/largest_magnitude.h"

/* Unrolled first, such a loop would be left scalar. */
#define EACH_LANE(i) _Pragma("GCC unroll 1") for (int i = 0; (i) < PIECE; (i)++)

enum { SQUARE_PIECES = TBE_SQUARE_LANES / PIECE };
_Static_assert(SQUARE_PIECES == 4, "sum_squares folds four");

/* How far ahead of the work memory is asked for, in columns and in rows. */
enum { COLUMNS_AHEAD = 1024, MOST_ROWS_AHEAD = 32, PREFETCHED_COLUMNS = 32 };

/* Where a row's arrays start. Those that the algorithm lacks are NULL. */
typedef struct row_arrays {
    const char *gradient;
    char *weights;
    char *means;
    char *squares;
} row_arrays;

TBE_INLINE void add_squares(const tbe_update_job *job, const row_arrays *row, int64_t column,
                            int count, float *sums) {
    float g[PIECE];
    float w[PIECE] = {0};
    load_piece(row->gradient, column, count, job->gradient_dtype, g);
    if (job->rule.penalty != 0) {
        load_piece(row->weights, column, count, job->dtype, w);
    }
    EACH_LANE (i) {
        const float gradient = tbe_effective_gradient(&job->rule, g[i], w[i]);
        sums[i] += gradient * gradient;
    }
}

/* The zeros past a row's end change no sum of squares, as long as the scale is finite. */
TBE_INLINE float sum_squares(const tbe_update_job *job, const row_arrays *row) {
    float sums[SQUARE_PIECES][PIECE] = {0};
    int64_t column = 0;
    for (; column + TBE_SQUARE_LANES <= job->width; column += TBE_SQUARE_LANES) {
        UNROLLED
        for (int64_t p = 0; p < SQUARE_PIECES; p++) {
            add_squares(job, row, column + p * PIECE, PIECE, sums[p]);
        }
    }
    UNROLLED
    for (int64_t p = 0; p < SQUARE_PIECES; p++, column += PIECE) {
        if (column + PIECE <= job->width) {
            add_squares(job, row, column, PIECE, sums[p]);
        } else if (column < job->width) {
            add_squares(job, row, column, (int)(job->width - column), sums[p]);
        } else {
            break;
        }
    }
    float total[PIECE];
    EACH_LANE (i) {
        total[i] = (sums[0][i] + sums[2][i]) + (sums[1][i] + sums[3][i]);
    }
    return fold_piece(total);
}

/* It moves the noise's counters on to the next piece. */
TBE_INLINE void update_piece(const tbe_update_job *job, const row_arrays *row, float rate,
                             int64_t column, int count, uint32_t *counters) {
    const tbe_rule *rule = &job->rule;
    float g[PIECE];
    float w[PIECE];
    float means[PIECE] = {0};
    float squares[PIECE] = {0};
    load_piece(row->gradient, column, count, job->gradient_dtype, g);
    load_piece(row->weights, column, count, job->dtype, w);
    if (tbe_has_means(rule->algorithm)) {
        load_piece(row->means, column, count, TBE_FP32, means);
    }
    if (tbe_has_weight_squares(rule->algorithm)) {
        load_piece(row->squares, column, count, TBE_FP32, squares);
    }
    EACH_LANE (i) {
        w[i] = tbe_new_weight(rule, rate, w[i], tbe_effective_gradient(rule, g[i], w[i]), &means[i],
                              &squares[i]);
    }
    if (job->dtype != TBE_FP32) {
        EACH_LANE (i) {
            w[i] = tbe_narrow_weight(w[i], job->dtype, rule->rounding, tbe_noise(counters[i]));
            counters[i] += PIECE * rule->keys[0];
        }
    }
    store_piece(row->weights, column, count, job->dtype, w);
    if (tbe_has_means(rule->algorithm)) {
        store_piece(row->means, column, count, TBE_FP32, means);
    }
    if (tbe_has_weight_squares(rule->algorithm)) {
        store_piece(row->squares, column, count, TBE_FP32, squares);
    }
}

TBE_INLINE void prefetch_columns(const char *row, int64_t column, tbe_dtype dtype) {
    tbe_prefetch_bytes(row + column * tbe_dtype_bytes(dtype),
                       PREFETCHED_COLUMNS * tbe_dtype_bytes(dtype), false);
}

TBE_INLINE void prefetch_arrays(const tbe_update_job *job, const row_arrays *row, int64_t column) {
    prefetch_columns(row->weights, column, job->dtype);
    prefetch_columns(row->gradient, column, job->gradient_dtype);
    if (tbe_has_means(job->rule.algorithm)) {
        prefetch_columns(row->means, column, TBE_FP32);
    }
    if (tbe_has_weight_squares(job->rule.algorithm)) {
        prefetch_columns(row->squares, column, TBE_FP32);
    }
}

TBE_INLINE int64_t row_at(const tbe_update_job *job, int64_t i) {
    return job->rows ? job->rows[i] : i;
}

/* Past the job's rows, it gives something near that is harmless to prefetch. */
TBE_INLINE row_arrays arrays_of(const tbe_update_job *job, int64_t i) {
    const tbe_algorithm algorithm = job->rule.algorithm;
    const int64_t element = row_at(job, i) * job->width;
    const int64_t own = tbe_min(i, job->count - 1);
    return (row_arrays){
        job->gradients ? job->gradients[own]
                       : job->gradient + own * job->width * tbe_dtype_bytes(job->gradient_dtype),
        job->weights + element * tbe_dtype_bytes(job->dtype),
        tbe_has_means(algorithm) ? (char *)(job->momentum + element) : NULL,
        tbe_has_weight_squares(algorithm) ? (char *)(job->squares + element) : NULL};
}

/* Prefetches are spread between the pieces, since a burst of them would stall the arithmetic. They
 * are for the same columns of a later row or, in a wide row, for its own later columns. */
TBE_INLINE void update_row(const tbe_update_job *job, int64_t i, int64_t later, float rate) {
    const row_arrays row = arrays_of(job, i);
    const row_arrays ahead = arrays_of(job, later);
    const int64_t lead = later == i ? COLUMNS_AHEAD : 0;
    const uint32_t element = (uint32_t)(job->first_element + row_at(job, i) * job->width);
    uint32_t counters[PIECE];
    EACH_LANE (lane) {
        counters[lane] = tbe_noise_counter(&job->rule, element + (uint32_t)lane);
    }
    if (tbe_has_row_squares(job->rule.algorithm)) {
        tbe_prefetch(job->squares + row_at(job, later));
    }
    int64_t column = 0;
    for (; column + PIECE <= job->width; column += PIECE) {
        if (column % PREFETCHED_COLUMNS == 0) {
            prefetch_arrays(job, &ahead, column + lead);
        }
        update_piece(job, &row, rate, column, PIECE, counters);
    }
    if (column < job->width) {
        prefetch_arrays(job, &ahead, column);
        update_piece(job, &row, rate, column, (int)(job->width - column), counters);
    }
    tbe_prefetch(ahead.weights + job->width * tbe_dtype_bytes(job->dtype) - 1);
}

TBE_INLINE float rate_of(const tbe_update_job *job, int64_t i) {
    if (!tbe_has_row_squares(job->rule.algorithm)) {
        return job->rule.rate;
    }
    const row_arrays row = arrays_of(job, i);
    return tbe_row_rate(&job->rule, sum_squares(job, &row), job->width,
                        &job->squares[row_at(job, i)]);
}

TBE_INLINE int64_t rows_ahead(const tbe_update_job *job) {
    return tbe_min(COLUMNS_AHEAD / job->width, MOST_ROWS_AHEAD);
}

/* A row's rate ends a long chain of dependent instructions, so it is begun a row early. The job
 * comes by value, or each store would force a reload of it. */
SPECIALISED void update_each_row(tbe_update_job job) {
    const int64_t distance = rows_ahead(&job);
    float rate = 0;
    for (int64_t i = -1; i < job.count; i++) {
        const float next_rate = i + 1 < job.count ? rate_of(&job, i + 1) : 0;
        if (i >= 0) {
            update_row(&job, i, tbe_min(i + distance, job.rows_known - 1), rate);
        }
        rate = next_rate;
    }
}

/* The functions below each turn one choice into a constant. */
TBE_INLINE void update_rounded(tbe_update_job job, tbe_dtype dtype, tbe_rounding rounding) {
    job.dtype = dtype;
    job.rule.rounding = rounding;
    update_each_row(job);
}

TBE_INLINE void update_by(tbe_update_job job, tbe_algorithm algorithm) {
    job.rule.algorithm = algorithm;
    const bool is_nearest = job.rule.rounding == TBE_ROUND_NEAREST;
    if (job.dtype == TBE_FP32) {
        update_rounded(job, TBE_FP32, TBE_ROUND_NEAREST);
    } else if (job.dtype == TBE_FP16 && is_nearest) {
        update_rounded(job, TBE_FP16, TBE_ROUND_NEAREST);
    } else if (job.dtype == TBE_FP16) {
        update_rounded(job, TBE_FP16, TBE_ROUND_STOCHASTIC);
    } else if (is_nearest) {
        update_rounded(job, TBE_BF16, TBE_ROUND_NEAREST);
    } else {
        update_rounded(job, TBE_BF16, TBE_ROUND_STOCHASTIC);
    }
}

/* The loops never prefetch their first rows. */
static void prefetch_first_rows(const tbe_update_job *job) {
    for (int64_t i = 0; i < tbe_min(rows_ahead(job), job->count); i++) {
        const row_arrays row = arrays_of(job, i);
        for (int64_t column = 0; column < job->width; column += PREFETCHED_COLUMNS) {
            prefetch_arrays(job, &row, column);
        }
        if (tbe_has_row_squares(job->rule.algorithm)) {
            tbe_prefetch(job->squares + row_at(job, i));
        }
    }
}

static void update_rows(const tbe_update_job *job) {
    prefetch_first_rows(job);
    /* clang-format off */
    switch (job->rule.algorithm) {
    case TBE_SGD: update_by(*job, TBE_SGD); break;
    case TBE_ADAGRAD: update_by(*job, TBE_ADAGRAD); break;
    case TBE_ROWWISE_ADAGRAD: update_by(*job, TBE_ROWWISE_ADAGRAD); break;
    case TBE_ADAMW: update_by(*job, TBE_ADAMW); break;
    default: update_by(*job, TBE_ROWWISE_ADAM); break;
    }
    /* clang-format on */
}

TBE_INLINE void raise_largest(const char *row, int64_t column, int count, float scale,
                              int32_t *largest) {
    float values[PIECE];
    load_piece(row, column, count, TBE_FP32, values);
    EACH_LANE (i) {
        const int32_t bits = (int32_t)(tbe_magnitude_bits(values[i] * scale) & tbe_mask(i < count));
        largest[i] = bits > largest[i] ? bits : largest[i];
    }
}

static float square_rows(const tbe_square_job *given) {
    const tbe_update_job job = {
        .rule.scale = given->scale, .width = given->width, .gradient_dtype = TBE_FP32};
    int32_t largest[PIECE] = {0};
    for (int64_t i = 0; i < given->count; i++) {
        const char *row = given->rows[i];
        const char *later = given->rows[tbe_min(i + rows_ahead(&job), given->count - 1)];
        int64_t column = 0;
        for (; column + PIECE <= job.width; column += PIECE) {
            tbe_prefetch(later + column * (int64_t)sizeof(float));
            raise_largest(row, column, PIECE, job.rule.scale, largest);
        }
        if (column < job.width) {
            raise_largest(row, column, (int)(job.width - column), job.rule.scale, largest);
        }
        given->results[i] = sum_squares(&job, &(row_arrays){.gradient = row});
    }
    return largest_magnitude((const char *)largest, PIECE, TBE_FP32);
}

#endif
