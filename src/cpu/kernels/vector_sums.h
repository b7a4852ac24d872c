/* sum_rows, for vectors of any length. */
#ifndef TBE_CPU_KERNELS_VECTOR_SUMS_H
#define TBE_CPU_KERNELS_VECTOR_SUMS_H

#include "cpu/kernels/vector_tiles.h"

TBE_INLINE void finish_sum(const tbe_sum_format *format, const tbe_sum *sum, int64_t column,
                           tile_shape shape, tbe_dtype dtype, floats *acc) {
    const int64_t skip = column * tbe_dtype_bytes(dtype);
    char *tile = sum->target + skip;
    if (!shape.is_ragged && format->bypass_cache && is_whole_lines(tile, shape, dtype)) {
        stream_tile(acc, shape, tile, dtype);
        return;
    }
    prefetch_tile(TBE_FIRST_LEVEL, sum[TBE_SUMS_AHEAD].target + skip, shape, dtype, true);
    if (format->accumulate) {
        UNROLLED
        for (int v = 0; v < shape.vectors; v++) {
            acc[v] = add(acc[v], load_from_tile(tile, shape, v, dtype));
        }
    }
    store_tile(acc, shape, tile, dtype);
}

TBE_KNOWS_FORMATS(5);

TBE_INLINE void finish_sum_in_format(const tbe_sum_format *format, const tbe_sum *sum,
                                     int64_t column, tile_shape shape, floats *acc) {
    if (format->target == TBE_FP32) {
        finish_sum(format, sum, column, shape, TBE_FP32, acc);
    } else if (format->target == TBE_FP16) {
        finish_sum(format, sum, column, shape, TBE_FP16, acc);
    } else {
        finish_sum(format, sum, column, shape, TBE_BF16, acc);
    }
}

TBE_INLINE void sum_tile(const tbe_sum_job *job, const tbe_sum *sum, int64_t first_term,
                         int64_t column, tile_shape shape, tbe_dtype source, bool straddles) {
    const int64_t skip = tbe_columns_bytes(column, source);
    const int64_t scaling_byte = tbe_is_quantised(source) ? job->scaling_byte - skip : 0;
    floats acc[TILE_VECTORS];
    start_tile(acc, shape, job->format.start);
    for (int64_t term = first_term; term < sum->end_term; term++) {
        prefetch_source(TBE_FIRST_LEVEL, job->rows[term + job->distance] + skip, scaling_byte,
                        shape, source, straddles);
        add_to_tile(acc, shape, job->factors[term], false, job->rows[term] + skip, scaling_byte,
                    source);
    }
    if (tbe_float_bits(sum->divisor) != tbe_float_bits(1.0F)) {
        divide_tile(acc, shape, sum->divisor);
    }
    finish_sum_in_format(&job->format, sum, column, shape, acc);
}

/* One tile of every sum. The job comes by value, or each store would force a reload of it. */
SPECIALISED void sum_strip(tbe_sum_job job, int64_t column, tile_shape shape, tbe_dtype source) {
    int64_t first_term = job.first_term;
    const bool straddles = tbe_may_straddle(job.rows[first_term], tbe_row_size(job.width, source));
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
        sum_strip(*job, column, (tile_shape){vectors, true, LANES - last_columns}, source);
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
    const bool straddles = tbe_may_straddle(job.rows[first_term], tbe_row_size(job.width, source));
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

#define DEFINE_SUMS(name, ...)                                                                     \
    __attribute__((noinline)) static void sum_last_strip_##name(const tbe_sum_job *job,            \
                                                                int64_t column) {                  \
        sum_last_strip_as(job, column, TBE_##name);                                                \
    }                                                                                              \
    static void sum_rows_##name(const tbe_sum_job *job) {                                          \
        sum_rows_as(job, TBE_##name, sum_last_strip_##name);                                       \
    }
TBE_FORMATS(DEFINE_SUMS)

static void sum_rows(const tbe_sum_job *job) {
#define NAME_SUMS(name, ...) sum_rows_##name,
    static void (*const by_format[])(const tbe_sum_job *) = {TBE_FORMATS(NAME_SUMS)};
    by_format[job->format.source](job);
    if (job->format.bypass_cache) {
        finish_streaming();
    }
}

#endif
