/* The update kernel, written once for all instruction sets. It works on tiles of FP32, in plain
 * loops that the compiler vectorises. A file that includes this first defines load_floats and
 * store_floats, which convert. */
#ifndef TBE_CPU_KERNELS_UPDATE_ROWS_H
#define TBE_CPU_KERNELS_UPDATE_ROWS_H

#include "cpu/kernels/kernels.h"

enum { UPDATE_TILE = TBE_SQUARE_LANES, TILES_AHEAD = 4 };

TBE_INLINE float sum_squares(const tbe_update_job *job, const char *gradient) {
    float lanes[TBE_SQUARE_LANES] = {0};
    float tile[UPDATE_TILE];
    for (int64_t column = 0; column < job->width; column += UPDATE_TILE) {
        const int64_t count = tbe_min(UPDATE_TILE, job->width - column);
        load_floats(gradient, column, count, job->gradient_dtype, tile);
        for (int64_t i = 0; i < count; i++) {
            const float scaled = tile[i] * job->rule.scale;
            lanes[i] += scaled * scaled;
        }
    }
    /* The lanes past a narrow row are +0, which changes no sum of squares. */
    for (int64_t half = TBE_SQUARE_LANES / 2; half > 0; half /= 2) {
        for (int64_t i = 0; i < tbe_min(half, job->width - half); i++) {
            lanes[i] += lanes[i + half];
        }
    }
    return lanes[0];
}

/* `element` is the tile's first, counted in its table. */
TBE_INLINE void update_tile(const tbe_update_job *job, int64_t element, int64_t count,
                            float row_divisor, const float *restrict g, float *restrict w) {
    const tbe_rule *rule = &job->rule;
    if (rule->algorithm == TBE_SGD) {
        for (int64_t i = 0; i < count; i++) {
            w[i] = tbe_descend(w[i], rule->rate, g[i] * rule->scale);
        }
    } else if (rule->algorithm == TBE_ROWWISE_ADAGRAD) {
        for (int64_t i = 0; i < count; i++) {
            w[i] = tbe_descend(w[i], rule->rate, g[i] * rule->scale / row_divisor);
        }
    } else if (rule->algorithm == TBE_ADAGRAD) {
        float *restrict squares = job->squares + element;
        for (int64_t i = 0; i < count; i++) {
            w[i] = tbe_adagrad(rule, w[i], g[i] * rule->scale, &squares[i]);
        }
    } else {
        float *restrict means = job->momentum + element;
        float *restrict squares = job->squares + element;
        for (int64_t i = 0; i < count; i++) {
            w[i] = tbe_adamw(rule, w[i], g[i] * rule->scale, &means[i], &squares[i]);
        }
    }
}

TBE_INLINE void narrow_tile(const tbe_rule *rule, uint32_t element, int64_t count, tbe_dtype dtype,
                            float *w) {
    if (rule->rounding == TBE_ROUND_NEAREST) {
        for (int64_t i = 0; i < count; i++) {
            w[i] = tbe_narrow_weight(w[i], dtype, TBE_ROUND_NEAREST, 0);
        }
        return;
    }
    /* In one loop, the chain of dependent instructions would be too long to overlap. */
    uint32_t noise[UPDATE_TILE];
    for (int32_t i = 0; i < (int32_t)count; i++) {
        noise[i] = tbe_noise(rule, element + (uint32_t)i);
    }
    for (int32_t i = 0; i < (int32_t)count; i++) {
        w[i] = tbe_narrow_weight(w[i], dtype, TBE_ROUND_STOCHASTIC, noise[i]);
    }
}

TBE_INLINE void prefetch_elements(const void *array, int64_t first, int64_t count, int64_t size) {
    tbe_prefetch_bytes((const char *)array + first * size, count * size, true);
}

/* While a tile is worked on, no load leaves the core unless it is asked for ahead. */
TBE_INLINE void prefetch_update(const tbe_update_job *job, int64_t element, int64_t of_gradient,
                                int64_t count) {
    prefetch_elements(job->weights, element, count, tbe_dtype_bytes(job->dtype));
    prefetch_elements(job->gradient, of_gradient, count, tbe_dtype_bytes(job->gradient_dtype));
    if (job->rule.algorithm == TBE_ADAGRAD || job->rule.algorithm == TBE_ADAMW) {
        prefetch_elements(job->squares, element, count, sizeof(float));
    }
    if (job->rule.algorithm == TBE_ADAMW) {
        prefetch_elements(job->momentum, element, count, sizeof(float));
    }
}

TBE_INLINE int64_t row_at(const tbe_update_job *job, int64_t i) {
    return job->rows ? job->rows[i] : i;
}

TBE_INLINE void update_row(const tbe_update_job *job, int64_t i) {
    const int64_t row = row_at(job, i);
    const char *gradient = job->gradient + i * job->width * tbe_dtype_bytes(job->gradient_dtype);
    float row_divisor = 1.0F;
    if (job->rule.algorithm == TBE_ROWWISE_ADAGRAD) {
        float *square = &job->squares[row];
        *square = tbe_raise_row_square(*square, sum_squares(job, gradient), job->width);
        row_divisor = tbe_row_divisor(&job->rule, *square);
    }
    float g[UPDATE_TILE];
    float w[UPDATE_TILE];
    for (int64_t column = 0; column < job->width; column += UPDATE_TILE) {
        const int64_t count = tbe_min(UPDATE_TILE, job->width - column);
        const int64_t element = row * job->width + column;
        const int64_t ahead = (int64_t)TILES_AHEAD * UPDATE_TILE;
        if (column + ahead + UPDATE_TILE <= job->width) {
            prefetch_update(job, element + ahead, i * job->width + column + ahead, UPDATE_TILE);
        }
        load_floats(gradient, column, count, job->gradient_dtype, g);
        load_floats(job->weights, element, count, job->dtype, w);
        update_tile(job, element, count, row_divisor, g, w);
        const uint32_t key = (uint32_t)(job->first_element + element);
        if (job->dtype == TBE_FP16) {
            narrow_tile(&job->rule, key, count, TBE_FP16, w);
        } else if (job->dtype == TBE_BF16) {
            narrow_tile(&job->rule, key, count, TBE_BF16, w);
        }
        store_floats(job->weights, element, count, job->dtype, w);
    }
}

static void update_rows(const tbe_update_job *given) {
    const tbe_update_job job = *given; /* which tells the compiler that no store changes it */
    for (int64_t i = 0; i < job.count; i++) {
        if (i + TILES_AHEAD < job.count) {
            const int64_t row = row_at(&job, i + TILES_AHEAD);
            prefetch_update(&job, row * job.width, (i + TILES_AHEAD) * job.width,
                            tbe_min(job.width, (int64_t)TILES_AHEAD * UPDATE_TILE));
            if (job.rule.algorithm == TBE_ROWWISE_ADAGRAD) {
                tbe_prefetch(job.squares + row);
            }
        }
        update_row(&job, i);
    }
}

#endif
