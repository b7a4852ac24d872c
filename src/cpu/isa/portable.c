/* The reference kernels, in plain C whose column loops compilers can vectorise. */
#define UNSPECIALISED /* its loads are calls, so copies of its loops would gain little */

#include <math.h>

#include "core/formats.h"
#include "cpu/isa/sets.h"
#include "cpu/kernels/convert_row.h"
#include "cpu/kernels/largest_magnitude.h"
#include "cpu/kernels/locate_rows.h"

enum { TILE_COLUMNS = 128, PREFETCH_TERMS = 8 };

TBE_KNOWS_FORMATS(5);

TBE_INLINE void store_as(char *row, int64_t count, tbe_dtype dtype, const float *restrict values) {
    for (int64_t i = 0; i < count; i++) {
        tbe_store(row, i, dtype, values[i]);
    }
}

static void load_values(tbe_row row, int64_t column, int64_t count, float *values) {
    tbe_load_values(row, column, count, values);
}

static void load_floats(const char *row, int64_t column, int64_t count, tbe_dtype dtype,
                        float *values) {
    load_values((tbe_row){row, row, dtype}, column, count, values);
}

static void store_floats(char *row, int64_t column, int64_t count, tbe_dtype dtype,
                         const float *values) {
    row += column * tbe_dtype_bytes(dtype);
    if (dtype == TBE_FP16) {
        store_as(row, count, TBE_FP16, values);
    } else if (dtype == TBE_BF16) {
        store_as(row, count, TBE_BF16, values);
    } else {
        store_as(row, count, TBE_FP32, values);
    }
}

static void add_scaled(float *restrict sums, float factor, const float *restrict values,
                       int64_t count) {
    /* The same bits either way, and fmaf is a library call where the target has no FMA. */
    if (factor == 1.0F) {
        for (int64_t i = 0; i < count; i++) {
            sums[i] += values[i];
        }
    } else {
        for (int64_t i = 0; i < count; i++) {
            sums[i] = fmaf(factor, values[i], sums[i]);
        }
    }
}

static void keep_won(float *restrict values, const int32_t *winners, int32_t position,
                     int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        values[i] = winners[i] == position ? values[i] : 0.0F;
    }
}

static void sum_tile(const tbe_sum_job *job, const tbe_sum *sum, int32_t first_term, int64_t column,
                     int64_t count) {
    const tbe_sum_format format = job->format;
    float sums[TILE_COLUMNS];
    float values[TILE_COLUMNS];
    for (int64_t i = 0; i < count; i++) {
        sums[i] = format.start;
    }
    for (int32_t term = first_term; term < sum->end_term; term++) {
        tbe_prefetch(job->rows[term + PREFETCH_TERMS] + tbe_columns_bytes(column, format.source));
        const tbe_row row = {job->rows[term], job->rows[term] + job->scaling_byte, format.source};
        load_values(row, column, count, values);
        float factor = job->factors[term];
        if (format.has_winners && job->winners[term]) {
            keep_won(values, job->winners[term] + column, (int32_t)tbe_float_bits(factor), count);
            factor = 1.0F;
        }
        add_scaled(sums, factor, values, count);
    }
    if (sum->divisor != 1.0F) {
        for (int64_t i = 0; i < count; i++) {
            sums[i] /= sum->divisor;
        }
    }
    if (format.accumulate) {
        load_floats(sum->target, column, count, format.target, values);
        add_scaled(sums, 1.0F, values, count);
    }
    store_floats(sum->target, column, count, format.target, sums);
}

/* It is sum_won_rows too. */
static void sum_rows(const tbe_sum_job *job) {
    int32_t first_term = job->first_term;
    for (const tbe_sum *sum = job->sums; sum < job->sums + job->num_sums; sum++) {
        for (int64_t column = 0; column < job->width; column += TILE_COLUMNS) {
            sum_tile(job, sum, first_term, column, tbe_min(TILE_COLUMNS, job->width - column));
        }
        first_term = sum->end_term;
    }
}

typedef struct maxima {
    float held[TILE_COLUMNS];
    int32_t winners[TILE_COLUMNS];
} maxima;

/* The first used id starts out holding each column at minus infinity, which it beats or equals. */
static void max_tile(const tbe_bag_job *job, int64_t bag, int64_t column, int64_t count,
                     maxima *restrict tile) {
    const tbe_table_desc *table = job->table;
    const int64_t end = tbe_start_of(&job->starts, bag + 1);
    const int64_t first = tbe_first_used(table, job->ids, tbe_start_of(&job->starts, bag), end);
    for (int64_t i = 0; i < count; i++) {
        tile->held[i] = first < end ? -INFINITY : 0.0F;
        tile->winners[i] = (int32_t)first;
    }
    float values[TILE_COLUMNS];
    for (int64_t position = first; position < end; position++) {
        const int64_t ahead =
            tbe_index_at(job->ids, tbe_min(position + PREFETCH_TERMS, job->known_ids - 1));
        tbe_prefetch(tbe_unchecked_row(job->first_row + tbe_columns_bytes(column, table->dtype),
                                       table, ahead));
        const int64_t id = tbe_index_at(job->ids, position);
        if (!tbe_is_used(table, id)) {
            continue;
        }
        const char *row = job->first_row + id * table->row_bytes;
        load_values(tbe_whole_row(row, table->width, table->dtype), column, count, values);
        for (int64_t i = 0; i < count; i++) {
            const bool takes = tbe_takes_maximum(values[i], tile->held[i]);
            tile->held[i] = takes ? values[i] : tile->held[i];
            tile->winners[i] = takes ? (int32_t)position : tile->winners[i];
        }
    }
}

static void pool_maxima(const tbe_bag_job *job, bool finds_winners) {
    maxima tile;
    char *target = job->first_target;
    for (int64_t bag = job->first_bag; bag < job->end_bag; bag++, target += job->target_step) {
        for (int64_t column = 0; column < job->table->width; column += TILE_COLUMNS) {
            const int64_t count = tbe_min(TILE_COLUMNS, job->table->width - column);
            max_tile(job, bag, column, count, &tile);
            if (finds_winners) {
                memcpy(target + column * (int64_t)sizeof(int32_t), tile.winners,
                       (size_t)count * sizeof(int32_t));
            } else {
                store_floats(target, column, count, job->format.target, tile.held);
            }
        }
    }
}

static int64_t max_bags(const tbe_bag_job *job) {
    pool_maxima(job, false);
    const int64_t end = tbe_start_of(&job->starts, job->end_bag);
    int64_t bad = 0;
    for (int64_t position = tbe_start_of(&job->starts, job->first_bag); position < end;
         position++) {
        bad += tbe_classify_id(job->table, tbe_index_at(job->ids, position)) == TBE_ID_BAD;
    }
    return bad;
}

static void find_winners(const tbe_bag_job *job) { pool_maxima(job, true); }

static void scatter_rows(const tbe_scatter_job *job) {
    float values[TILE_COLUMNS];
    for (int64_t column = 0; column < job->width; column += TILE_COLUMNS) {
        const int64_t count = tbe_min(TILE_COLUMNS, job->width - column);
        for (int32_t i = 0, term = 0; i < job->num_rows; i++) {
            load_floats(job->rows[i].values, column, count, job->row_dtype, values);
            for (; term < job->rows[i].end_term; term++) {
                add_scaled(job->sums[term] + column, job->factors[term], values, count);
            }
        }
    }
}

static float dot(const tbe_dot_job *job, const char *row, const char *upstream) {
    float lanes[TBE_DOT_LANES] = {0};
    float left[TBE_DOT_LANES];
    float right[TBE_DOT_LANES];
    for (int64_t column = 0; column < job->width; column += TBE_DOT_LANES) {
        const int64_t count = tbe_min(TBE_DOT_LANES, job->width - column);
        load_values(tbe_whole_row(row, job->width, job->row_dtype), column, count, left);
        load_floats(upstream, column, count, job->upstream_dtype, right);
        for (int64_t i = 0; i < count; i++) {
            lanes[i] = fmaf(left[i], right[i], lanes[i]);
        }
    }
    for (int half = TBE_DOT_LANES / 2; half > 0; half /= 2) {
        for (int i = 0; i < half; i++) {
            lanes[i] += lanes[i + half];
        }
    }
    return lanes[0];
}

static void dot_rows(const tbe_dot_job *job) {
    for (int32_t i = 0; i < job->count; i++) {
        tbe_prefetch(job->rows[i + PREFETCH_TERMS]);
        job->results[i] = dot(job, job->rows[i], job->upstream[i]);
    }
}

/* The words that the optimizer's kernels need: see kernels/pieces.h. */
enum { LANES = 8 };
typedef struct floats {
    float at[LANES];
} floats;

TBE_INLINE floats broadcast(float x) { return (floats){{x, x, x, x, x, x, x, x}}; }

TBE_INLINE floats add(floats a, floats b) {
    add_scaled(a.at, 1.0F, b.at, LANES);
    return a;
}

TBE_INLINE float fold_lanes(floats v) {
    return ((v.at[0] + v.at[4]) + (v.at[2] + v.at[6])) +
           ((v.at[1] + v.at[5]) + (v.at[3] + v.at[7]));
}

TBE_INLINE floats load_partial(const char *at, tbe_dtype dtype, int count) {
    floats values = {{0}};
    load_floats(at, 0, count, dtype, values.at);
    return values;
}

TBE_INLINE void store_partial(char *at, tbe_dtype dtype, int count, floats values) {
    store_floats(at, 0, count, dtype, values.at);
}

TBE_INLINE floats load_vector(const char *at, tbe_dtype dtype) {
    return load_partial(at, dtype, LANES);
}

TBE_INLINE void store_vector(char *at, tbe_dtype dtype, floats values) {
    store_partial(at, dtype, LANES, values);
}

#include "cpu/kernels/update_rows.h"

const tbe_kernels tbe_portable_kernels = {
    locate_rows,  sum_rows,          NULL,         NULL,         max_bags,
    find_winners, sum_rows,          scatter_rows, dot_rows,     update_rows,
    square_rows,  largest_magnitude, first_misfit, quantise_row, .uses_second_level = false};
