/* max_bags and find_winners, for vectors of any length. They are one loop, which keeps each
 * column's maximum and, for the second, the position that it came from. */
#ifndef TBE_CPU_KERNELS_VECTOR_MAXIMA_H
#define TBE_CPU_KERNELS_VECTOR_MAXIMA_H

#include "cpu/kernels/vector_tiles.h"

/* What is the same for all bags of a job. It is a copy, so no store forces a reload of it. */
typedef struct max_loop {
    tbe_bag_job job;
    tbe_table_desc table;
    tbe_dtype source; /* these two are constants where it is used */
    bool finds_winners;
    bool straddles;
} max_loop;

typedef struct max_bag {
    int64_t begin;
    int64_t end;
    int64_t first_used; /* `end` where no id is used */
    char *target;
} max_bag;

TBE_INLINE void store_maxima(const max_loop *loop, const floats *held, tile_shape shape,
                             char *target, int64_t column, tbe_dtype dtype) {
    char *tile = target + column * tbe_dtype_bytes(dtype);
    if (!shape.is_ragged && loop->job.format.bypass_cache && is_whole_lines(tile, shape, dtype)) {
        stream_tile(held, shape, tile, dtype);
    } else {
        prefetch_tile(TBE_FIRST_LEVEL, tile + TBE_SUMS_AHEAD * loop->job.target_step, shape, dtype,
                      true);
        store_tile(held, shape, tile, dtype);
    }
}

TBE_KNOWS_FORMATS(5);

/* The first used id starts out holding each column at minus infinity, which it either beats or
 * equals. A position travels in a lane as the bits of an int32_t. Returns the number of bad ids. */
SPECIALISED int64_t max_tile(const max_loop *loop, max_bag bag, int64_t column, tile_shape shape) {
    const tbe_bag_job *job = &loop->job;
    const tbe_dtype source = loop->source;
    const char *first_tile = job->first_row + tbe_columns_bytes(column, source);
    const int64_t scaling_byte =
        tbe_is_quantised(source) ? tbe_columns_bytes(loop->table.width - column, source) : 0;
    floats held[TILE_VECTORS];
    floats winners[TILE_VECTORS];
    start_tile(held, shape, bag.first_used < bag.end ? -INFINITY : 0.0F);
    start_tile(winners, shape, tbe_bits_float((uint32_t)bag.first_used));
    int64_t bad = 0;
    for (int64_t position = bag.begin; position < bag.end; position++) {
        if (job->distance > 0) {
            const int64_t ahead =
                tbe_index_at(job->ids, tbe_min(position + job->distance, job->known_ids - 1));
            prefetch_source(USES_SECOND_LEVEL ? TBE_SECOND_LEVEL : TBE_FIRST_LEVEL,
                            tbe_unchecked_row(first_tile, &loop->table, ahead), scaling_byte, shape,
                            source, loop->straddles);
        }
        const int64_t id = tbe_index_at(job->ids, position);
        if (!TBE_LIKELY(tbe_is_used(&loop->table, id))) {
            bad += tbe_classify_id(&loop->table, id) == TBE_ID_BAD;
            continue;
        }
        const char *tile = first_tile + id * loop->table.row_bytes;
        const scaling_vectors scaling = scaling_at(tile + scaling_byte, source);
        const floats here = broadcast(tbe_bits_float((uint32_t)position));
        UNROLLED
        for (int v = 0; v < shape.vectors; v++) {
            const floats values = read_from_tile(tile, shape, v, source, scaling);
            const lane_flags takes = takes_maximum(values, held[v]);
            held[v] = choose(takes, values, held[v]);
            winners[v] = choose(takes, here, winners[v]);
        }
    }
    if (loop->finds_winners) {
        store_maxima(loop, winners, shape, bag.target, column, TBE_FP32);
    } else if (job->format.target == TBE_FP32) {
        store_maxima(loop, held, shape, bag.target, column, TBE_FP32);
    } else if (job->format.target == TBE_FP16) {
        store_maxima(loop, held, shape, bag.target, column, TBE_FP16);
    } else {
        store_maxima(loop, held, shape, bag.target, column, TBE_BF16);
    }
    return bad;
}

TBE_INLINE int64_t max_bags_as(const tbe_bag_job *job, tbe_dtype source, bool finds_winners) {
    const max_loop loop = {*job, *job->table, source, finds_winners,
                           tbe_may_straddle(job->first_row, job->table->row_bytes)};
    max_bag bag = {.end = tbe_start_of(&job->starts, job->first_bag), .target = job->first_target};
    int64_t total_bad = 0;
    for (int64_t index = loop.job.first_bag; index < loop.job.end_bag; index++) {
        bag.begin = bag.end;
        bag.end = tbe_start_of(&loop.job.starts, index + 1);
        bag.first_used = tbe_first_used(&loop.table, loop.job.ids, bag.begin, bag.end);
        int64_t bad = 0; /* every tile meets the same ids */
        EACH_SMALL_TILE(loop.table.width, column, shape, bad = max_tile(&loop, bag, column, shape));
        total_bad += bad;
        bag.target += loop.job.target_step;
    }
    if (job->format.bypass_cache) {
        finish_streaming();
    }
    return total_bad;
}

#define DEFINE_MAXIMA(name, ...)                                                                   \
    static int64_t max_bags_##name(const tbe_bag_job *job) {                                       \
        return max_bags_as(job, TBE_##name, false);                                                \
    }
TBE_FORMATS(DEFINE_MAXIMA)

static int64_t max_bags(const tbe_bag_job *job) {
#define NAME_MAXIMA(name, ...) max_bags_##name,
    static int64_t (*const by_format[])(const tbe_bag_job *) = {TBE_FORMATS(NAME_MAXIMA)};
    return by_format[job->table->dtype](job);
}

static void find_winners(const tbe_bag_job *job) {
    if (job->table->dtype == TBE_FP32) {
        max_bags_as(job, TBE_FP32, true);
    } else if (job->table->dtype == TBE_FP16) {
        max_bags_as(job, TBE_FP16, true);
    } else {
        max_bags_as(job, TBE_BF16, true);
    }
}

#endif
