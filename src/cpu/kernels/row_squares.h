/* Each row's sum of squares, written once for all instruction sets: see pieces.h. */
#ifndef TBE_CPU_KERNELS_ROW_SQUARES_H
#define TBE_CPU_KERNELS_ROW_SQUARES_H

#include "cpu/kernels/largest_magnitude.h"
#include "cpu/kernels/pieces.h"

enum { SQUARE_VECTORS = TBE_SQUARE_LANES / LANES };
_Static_assert(SQUARE_VECTORS == 2 || SQUARE_VECTORS == 4, "sum_squares folds these");

/* The zeros past a row's end change no sum of squares, as long as the scale is finite. */
TBE_INLINE floats add_squares(const tbe_update_job *job, const char *gradient, const char *weights,
                              int64_t column, int count, floats sums) {
    float g[LANES];
    float w[LANES] = {0};
    load_gradient(job, gradient, column, count, g);
    if (tbe_has_penalty(&job->rule)) {
        load_piece(weights, column, count, job->dtype, w);
    }
    EACH_LANE (i) {
        const float effective = tbe_effective_gradient(&job->rule, g[i], w[i]);
        g[i] = effective * effective;
    }
    return add(sums, vector_of(g));
}

TBE_INLINE floats add_last_squares(const tbe_update_job *job, const char *gradient,
                                   const char *weights, int64_t column, floats sums) {
    const int64_t left = job->width - column;
    return left >= LANES ? add_squares(job, gradient, weights, column, LANES, sums)
           : left > 0    ? add_squares(job, gradient, weights, column, (int)left, sums)
                         : sums;
}

/* `later` is a gradient to prefetch. */
TBE_INLINE float sum_squares(const tbe_update_job *job, const char *gradient, const char *weights,
                             const char *later) {
    floats sums[4] = {broadcast(0), broadcast(0), broadcast(0), broadcast(0)};
    int64_t column = 0;
    for (; column + TBE_SQUARE_LANES <= job->width; column += TBE_SQUARE_LANES) {
        prefetch_columns(later, column, job->gradient_dtype);
        UNROLLED
        for (int64_t v = 0; v < SQUARE_VECTORS; v++) {
            sums[v] = add_squares(job, gradient, weights, column + v * LANES, LANES, sums[v]);
        }
    }
    if (column < job->width) {
        prefetch_columns(later, column, job->gradient_dtype);
        UNROLLED
        for (int64_t v = 0; v < SQUARE_VECTORS; v++) {
            sums[v] = add_last_squares(job, gradient, weights, column + v * LANES, sums[v]);
        }
    }
    return fold_lanes(SQUARE_VECTORS == 2 ? add(sums[0], sums[1])
                                          : add(add(sums[0], sums[2]), add(sums[1], sums[3])));
}

/* The job comes by value, or each store would force a reload of it. */
SPECIALISED void square_each_row(tbe_update_job job, int64_t first, int64_t end, float *sums) {
    const int64_t distance = rows_ahead(&job);
    for (int64_t i = first; i < end; i++) {
        sums[i - first] = sum_squares(&job, gradient_of(&job, i),
                                      tbe_has_penalty(&job.rule) ? weights_of(&job, i) : NULL,
                                      gradient_of(&job, tbe_min(i + distance, job.count - 1)));
    }
}

/* Of the effective gradients of the job's rows in [first, end). */
__attribute__((noinline)) static void square_some_rows(const tbe_update_job *job, int64_t first,
                                                       int64_t end, float *sums) {
    if (is_usual(job)) {
        square_each_row(as_usual(*job), first, end, sums);
    } else {
        square_each_row(*job, first, end, sums);
    }
}

TBE_INLINE void raise_largest(const char *row, int64_t column, int count, int32_t *largest) {
    float values[LANES];
    load_piece(row, column, count, TBE_FP32, values);
    EACH_LANE (i) {
        const int32_t bits = (int32_t)tbe_magnitude_bits(values[i]);
        largest[i] = bits > largest[i] ? bits : largest[i];
    }
}

static float square_rows(const tbe_square_job *given) {
    const tbe_update_job job = {.rule.scale = given->scale,
                                .count = given->count,
                                .gradients = given->rows,
                                .width = given->width,
                                .gradient_dtype = TBE_FP32};
    int32_t largest[LANES] = {0};
    for (int64_t first = 0; first < job.count; first += LANES) {
        const int64_t end = tbe_min(first + LANES, job.count);
        square_some_rows(&job, first, end, given->results + first);
        for (int64_t i = first; i < end; i++) {
            int64_t column = 0;
            for (; column + LANES <= job.width; column += LANES) {
                raise_largest(given->rows[i], column, LANES, largest);
            }
            if (column < job.width) {
                raise_largest(given->rows[i], column, (int)(job.width - column), largest);
            }
        }
    }
    return largest_magnitude((const char *)largest, LANES, TBE_FP32) * given->scale;
}

#endif
