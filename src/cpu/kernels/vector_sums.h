/* sum_rows and scatter_rows for vectors of any length. Include an instruction set's *_vector.h
 * first. Each kernel is written once; its dispatcher passes element type and tile shape as
 * constants, so that a tile's accumulators stay in registers. */
#ifndef TBE_CPU_KERNELS_VECTOR_SUMS_H
#define TBE_CPU_KERNELS_VECTOR_SUMS_H

#include "cpu/kernels/kernels.h"

/* Eight accumulators cover FMA's latency of 4 on two ports, and leave registers to convert in. */
enum { TILE_VECTORS = 8, TILE_COLUMNS = TILE_VECTORS * LANES };
enum { PREFETCH_TERMS = TBE_LOOKAHEAD, PREFETCH_SUMS = 8 };

/* Without the pragma, GCC keeps an array of accumulators on the stack. */
#define UNROLLED _Pragma("GCC unroll 8")

/* Up to TILE_COLUMNS columns of a row. `vectors` and `is_ragged` are constants where it is used. */
typedef struct tile_shape {
    int vectors;
    bool is_ragged; /* the last vector holds only `last_columns` */
    int last_columns;
} tile_shape;

TBE_INLINE bool is_partial(tile_shape shape, int vector) {
    return shape.is_ragged && vector == shape.vectors - 1;
}

TBE_INLINE floats load_from_tile(const char *tile, tile_shape shape, int vector, tbe_dtype dtype) {
    const char *at = tile + tbe_dtype_bytes(dtype) * LANES * vector;
    return is_partial(shape, vector) ? load_partial(at, dtype, shape.last_columns)
                                     : load_vector(at, dtype);
}

TBE_INLINE int64_t tile_bytes(tile_shape shape, tbe_dtype dtype) {
    const int64_t missing = shape.is_ragged ? LANES - shape.last_columns : 0;
    return ((int64_t)shape.vectors * LANES - missing) * tbe_dtype_bytes(dtype);
}

/* Whether rows like this one can reach into one more cache line than their length suggests. A
 * wrong guess costs only speed. */
TBE_INLINE bool may_straddle(const char *row, int64_t row_bytes) {
    const uintptr_t unit = (uintptr_t)tbe_min(row_bytes, TBE_CACHE_LINE);
    return (((uintptr_t)row | (uintptr_t)row_bytes) & (unit - 1)) != 0;
}

TBE_INLINE void prefetch_tile(const char *tile, tile_shape shape, tbe_dtype dtype, bool straddles) {
    UNROLLED
    for (int64_t byte = 0; byte < tbe_dtype_bytes(dtype) * LANES * shape.vectors;
         byte += TBE_CACHE_LINE) {
        __builtin_prefetch(tile + byte);
    }
    if (straddles) {
        __builtin_prefetch(tile + tile_bytes(shape, dtype) - 1);
    }
}

TBE_INLINE void store_tile(const tbe_sum_format *format, const tbe_sum *sum, int64_t column,
                           tile_shape shape, tbe_dtype dtype, floats *acc) {
    const int64_t skip = column * tbe_dtype_bytes(dtype);
    char *tile = sum->target + skip;
    /* Streaming pays only for whole lines: memory has to merge a partial one. */
    if (!shape.is_ragged && tile_bytes(shape, dtype) % TBE_CACHE_LINE == 0 &&
        format->bypass_cache && (uintptr_t)tile % TBE_CACHE_LINE == 0) {
        UNROLLED
        for (int v = 0; v < shape.vectors; v++) {
            stream_vector(tile + tbe_dtype_bytes(dtype) * LANES * v, dtype, acc[v]);
        }
        return;
    }
    prefetch_tile(sum[PREFETCH_SUMS].target + skip, shape, dtype, true);
    if (format->accumulate) {
        UNROLLED
        for (int v = 0; v < shape.vectors; v++) {
            acc[v] = acc[v] + load_from_tile(tile, shape, v, dtype);
        }
    }
    UNROLLED
    for (int v = 0; v < shape.vectors; v++) {
        char *at = tile + tbe_dtype_bytes(dtype) * LANES * v;
        if (is_partial(shape, v)) {
            store_partial(at, dtype, shape.last_columns, acc[v]);
        } else {
            store_vector(at, dtype, acc[v]);
        }
    }
}

TBE_INLINE void sum_tile(const tbe_sum_job *job, const tbe_sum *sum, int64_t first_term,
                         int64_t column, tile_shape shape, tbe_dtype source, bool straddles) {
    const int64_t skip = column * tbe_dtype_bytes(source);
    const int64_t distance = tbe_prefetch_distance(job->width * tbe_dtype_bytes(source));
    floats acc[TILE_VECTORS];
    UNROLLED
    for (int v = 0; v < shape.vectors; v++) {
        acc[v] = broadcast(job->format.start);
    }
    for (int64_t term = first_term; term < sum->end_term; term++) {
        prefetch_tile(job->rows[term + distance] + skip, shape, source, straddles);
        const char *tile = job->rows[term] + skip;
        const floats weight = broadcast(job->weights[term]);
        UNROLLED
        for (int v = 0; v < shape.vectors; v++) {
            acc[v] = multiply_add(weight, load_from_tile(tile, shape, v, source), acc[v]);
        }
    }
    if (tbe_float_bits(sum->divisor) != tbe_float_bits(1.0F)) {
        UNROLLED
        for (int v = 0; v < shape.vectors; v++) {
            acc[v] = acc[v] / broadcast(sum->divisor);
        }
    }
    if (job->format.target == TBE_FP32) {
        store_tile(&job->format, sum, column, shape, TBE_FP32, acc);
    } else if (job->format.target == TBE_FP16) {
        store_tile(&job->format, sum, column, shape, TBE_FP16, acc);
    } else {
        store_tile(&job->format, sum, column, shape, TBE_BF16, acc);
    }
}

/* One tile of every sum. The job comes by value, or each store would force a reload of it. */
TBE_INLINE void sum_strip(tbe_sum_job job, int64_t column, tile_shape shape, tbe_dtype source) {
    int64_t first_term = job.first_term;
    const bool straddles = may_straddle(job.rows[first_term], job.width * tbe_dtype_bytes(source));
    for (const tbe_sum *sum = job.sums; sum < job.sums + job.num_sums; sum++) {
        sum_tile(&job, sum, first_term, column, shape, source, straddles);
        first_term = sum->end_term;
    }
}

TBE_INLINE void sum_strip_of(const tbe_sum_job *job, int64_t column, int vectors,
                             tbe_dtype source) {
    const int last_columns = (int)(job->width % LANES);
    if (last_columns == 0) {
        sum_strip(*job, column, (tile_shape){vectors, false, 0}, source);
    } else {
        sum_strip(*job, column, (tile_shape){vectors, true, last_columns}, source);
    }
}

TBE_INLINE void sum_last_strip_as(const tbe_sum_job *job, int64_t column, tbe_dtype source) {
    /* clang-format off */
    switch (tbe_ceil_div(job->width - column, LANES)) {
    case 1: sum_strip_of(job, column, 1, source); break;
    case 2: sum_strip_of(job, column, 2, source); break;
    case 3: sum_strip_of(job, column, 3, source); break;
    case 4: sum_strip_of(job, column, 4, source); break;
    case 5: sum_strip_of(job, column, 5, source); break;
    case 6: sum_strip_of(job, column, 6, source); break;
    case 7: sum_strip_of(job, column, 7, source); break;
    default: sum_strip_of(job, column, 8, source); break;
    }
    /* clang-format on */
}

/* The columns from `column` to the rows' end, at most a tile. */
typedef void (*last_strip_fn)(const tbe_sum_job *job, int64_t column);

__attribute__((noinline)) static void sum_last_strip_fp32(const tbe_sum_job *job, int64_t column) {
    sum_last_strip_as(job, column, TBE_FP32);
}

__attribute__((noinline)) static void sum_last_strip_fp16(const tbe_sum_job *job, int64_t column) {
    sum_last_strip_as(job, column, TBE_FP16);
}

__attribute__((noinline)) static void sum_last_strip_bf16(const tbe_sum_job *job, int64_t column) {
    sum_last_strip_as(job, column, TBE_BF16);
}

/* Wide rows go sum by sum, not strip by strip, so that a row's lines are fetched close in time. */
TBE_INLINE void sum_rows_as(const tbe_sum_job *shared, tbe_dtype source, last_strip_fn last_strip) {
    if (shared->width <= TILE_COLUMNS) {
        last_strip(shared, 0);
        return;
    }
    const tbe_sum_job job = *shared;
    tbe_sum_job single = job;
    single.num_sums = 1;
    const int64_t whole = job.width - job.width % TILE_COLUMNS;
    int32_t first_term = job.first_term;
    const bool straddles = may_straddle(job.rows[first_term], job.width * tbe_dtype_bytes(source));
    for (const tbe_sum *sum = job.sums; sum < job.sums + job.num_sums; sum++) {
        for (int64_t column = 0; column < whole; column += TILE_COLUMNS) {
            sum_tile(&job, sum, first_term, column, (tile_shape){TILE_VECTORS, false, 0}, source,
                     straddles);
        }
        if (whole < job.width) {
            single.sums = sum;
            single.first_term = first_term;
            last_strip(&single, whole);
        }
        first_term = sum->end_term;
    }
}

static void sum_rows(const tbe_sum_job *job) {
    if (job->format.source == TBE_FP16) {
        sum_rows_as(job, TBE_FP16, sum_last_strip_fp16);
    } else if (job->format.source == TBE_BF16) {
        sum_rows_as(job, TBE_BF16, sum_last_strip_bf16);
    } else {
        sum_rows_as(job, TBE_FP32, sum_last_strip_fp32);
    }
    if (job->format.bypass_cache) {
        _mm_sfence(); /* streamed stores are not otherwise ordered before the task's end */
    }
}

TBE_INLINE void scatter_rows_as(tbe_scatter_job job, tbe_dtype dtype) {
    const int rest = (int)(job.width % LANES);
    const int64_t whole = job.width - rest;
    const int64_t row_bytes = job.width * tbe_dtype_bytes(dtype);
    for (int32_t i = 0; i < job.count; i++) {
        const floats weight = broadcast(job.weights[i]);
        const char *row = job.rows[i];
        float *sum = job.sums[i];
        const int32_t later = i + PREFETCH_TERMS;
        if (later < job.count && job.rows[later] != job.rows[later - 1]) { /* once per bag */
            for (int64_t byte = 0; byte < row_bytes; byte += TBE_CACHE_LINE) {
                __builtin_prefetch(job.rows[later] + byte);
            }
        }
        UNROLLED
        for (int64_t column = 0; column < whole; column += LANES) {
            const floats values = load_vector(row + column * tbe_dtype_bytes(dtype), dtype);
            char *at = (char *)(sum + column);
            store_vector(at, TBE_FP32, multiply_add(weight, values, load_vector(at, TBE_FP32)));
        }
        if (rest > 0) {
            char *last = (char *)(sum + whole);
            const floats values = load_partial(row + whole * tbe_dtype_bytes(dtype), dtype, rest);
            store_partial(last, TBE_FP32, rest,
                          multiply_add(weight, values, load_partial(last, TBE_FP32, rest)));
        }
    }
}

static void scatter_rows(const tbe_scatter_job *job) {
    if (job->row_dtype == TBE_FP16) {
        scatter_rows_as(*job, TBE_FP16);
    } else if (job->row_dtype == TBE_BF16) {
        scatter_rows_as(*job, TBE_BF16);
    } else {
        scatter_rows_as(*job, TBE_FP32);
    }
}

#endif
