/* sum_bags, for vectors of any length. An output is only ever overwritten, so a width that is not a
 * whole number of vectors or tiles computes some columns twice, and needs no partial moves. */
#ifndef TBE_CPU_KERNELS_VECTOR_BAGS_H
#define TBE_CPU_KERNELS_VECTOR_BAGS_H

#include "cpu/kernels/vector_tiles.h"

/* Where a tile is only half of a cache line, one twice as wide is faster, even though some of its
 * sums then stay in memory: it reads each row's scaling once, and asks for lines at an even pace.
 */
enum { WIDE_TILE_VECTORS = 2 * TILE_VECTORS };

enum { IDS_AHEAD = 2 * TBE_MAX_ROWS_AHEAD };

TBE_INLINE bool has_wide_tiles(tbe_dtype source) {
    return IS_SPECIALISED && tbe_columns_bytes(TILE_COLUMNS, source) < TBE_CACHE_LINE;
}

/* What is the same for all bags of a job. It is a copy, so no store forces a reload of it. */
typedef struct bag_loop {
    tile_shape shape;
    tbe_dtype source;
    tbe_table_desc table;
    tbe_indices ids;
    const char *first_row;
    const float *factors;
    int64_t factor_step; /* 0 where all ids share one factor */
    int64_t distance;
    int64_t known_ids;
    bool is_plain;       /* it has no factors, and does not prefetch */
    bool has_single_ids; /* a constant where it is used */
    bool straddles;
    bool is_mean;
    bool streams;
    tbe_dtype target;
    int64_t target_step;
} bag_loop;

TBE_INLINE void finish_bag(const bag_loop *loop, const floats *acc, char *target, int64_t column,
                           tbe_dtype dtype) {
    char *tile = target + column * tbe_dtype_bytes(dtype);
    if (!loop->shape.is_ragged && loop->streams) {
        stream_tile(acc, loop->shape, tile, dtype);
    } else {
        prefetch_tile(TBE_FIRST_LEVEL, tile + TBE_SUMS_AHEAD * loop->target_step, loop->shape,
                      dtype, true);
        store_tile(acc, loop->shape, tile, dtype);
    }
}

/* While so many rows are under way to the second level, the hardware's own prefetch of the ids
 * comes too late. Bags of one id lose more by that extra prefetch than they gain. */
TBE_INLINE void prefetch_ahead(const bag_loop *loop, int64_t position, const char *first_tile,
                               int64_t scaling_byte) {
    if (USES_SECOND_LEVEL && !loop->has_single_ids) {
        const int64_t id_bytes = loop->ids.is_64bit ? 8 : 4;
        tbe_prefetch((const char *)loop->ids.data + (position + IDS_AHEAD) * id_bytes);
    }
    const int64_t id = tbe_index_at(loop->ids, position + loop->distance);
    prefetch_source(USES_SECOND_LEVEL ? TBE_SECOND_LEVEL : TBE_FIRST_LEVEL,
                    tbe_unchecked_row(first_tile, &loop->table, id), scaling_byte, loop->shape,
                    loop->source, loop->straddles);
}

/* False where an id is bad or is padding. `is_plain` is a constant. */
TBE_INLINE bool add_rows(const bag_loop *loop, bool is_plain, int64_t begin, int64_t end,
                         int64_t column, floats *acc) {
    const char *first_tile = loop->first_row + tbe_columns_bytes(column, loop->source);
    const int64_t scaling_byte = tbe_is_quantised(loop->source)
                                     ? tbe_columns_bytes(loop->table.width - column, loop->source)
                                     : 0;
    const float *factor = loop->factors + begin * loop->factor_step;
    for (int64_t position = begin; position < end; position++, factor += loop->factor_step) {
        if (!is_plain) {
            prefetch_ahead(loop, position, first_tile, scaling_byte);
        }
        const int64_t id = tbe_index_at(loop->ids, position);
        if (!TBE_LIKELY(tbe_is_row(&loop->table, id))) {
            return false;
        }
        if (!TBE_LIKELY(id != loop->table.padding_id)) {
            return false;
        }
        add_to_tile(acc, loop->shape, is_plain ? 1.0F : *factor, is_plain,
                    first_tile + id * loop->table.row_bytes, scaling_byte, loop->source);
    }
    return true;
}

TBE_KNOWS_FORMATS(5);

/* False, with nothing stored, where an id is bad or is padding. */
TBE_INLINE bool sum_bag_tile(const bag_loop *loop, int64_t begin, int64_t end, char *target,
                             int64_t column) {
    floats acc[WIDE_TILE_VECTORS];
    start_tile(acc, loop->shape, 0.0F);
    if (!(loop->is_plain ? add_rows(loop, true, begin, end, column, acc)
                         : add_rows(loop, false, begin, end, column, acc))) {
        return false;
    }
    if (!TBE_LIKELY(!loop->is_mean)) {
        divide_tile(acc, loop->shape, tbe_bag_divisor(TBE_POOL_MEAN, end - begin));
    }
    if (TBE_LIKELY(loop->target == TBE_FP32)) {
        finish_bag(loop, acc, target, column, TBE_FP32);
    } else if (loop->target == TBE_FP16) {
        finish_bag(loop, acc, target, column, TBE_FP16);
    } else {
        finish_bag(loop, acc, target, column, TBE_BF16);
    }
    return true;
}

/* A row of several tiles is shared evenly among them, so each has more than half of the most. */
TBE_INLINE bool sum_bag(const bag_loop *loop, int64_t begin, int64_t end, char *target) {
    if (loop->shape.vectors <= TILE_VECTORS / 2) {
        return sum_bag_tile(loop, begin, end, target, 0);
    }
    const int64_t columns = (int64_t)loop->shape.vectors * LANES;
    const int64_t last = tbe_max(loop->table.width - columns, 0);
    for (int64_t column = 0; sum_bag_tile(loop, begin, end, target, column);
         column = tbe_min(column + columns, last)) {
        if (column == last) {
            return true;
        }
    }
    return false;
}

TBE_INLINE bag_loop prepare_loop(const tbe_bag_job *job) {
    static const float one = 1.0F;
    const int64_t target_bytes = job->table->width * tbe_dtype_bytes(job->format.target);
    return (bag_loop){
        .table = *job->table,
        .ids = job->ids,
        .first_row = job->first_row,
        .factors = job->factors ? job->factors : &one,
        .factor_step = job->factors ? 1 : 0,
        .distance = job->distance,
        .known_ids = job->known_ids,
        .is_plain = !job->factors && job->distance == 0,
        .straddles = tbe_may_straddle(job->first_row, job->table->row_bytes),
        .is_mean = job->pooling == TBE_POOL_MEAN,
        .streams =
            job->format.bypass_cache && (job->target_step | target_bytes) % TBE_CACHE_LINE == 0,
        .target = job->format.target,
        .target_step = job->target_step,
    };
}

/* Only sum_fixed_bags sees a job that has none. */
TBE_INLINE tbe_indices offsets_of(const tbe_bag_job *job) {
    return (tbe_indices){job->starts.offsets, job->starts.offset_bytes == 8};
}

TBE_INLINE bool counts_up(tbe_indices offsets, int64_t first_bag, int64_t end_bag) {
    const int64_t shift = tbe_index_at(offsets, first_bag) - first_bag;
    int64_t differences = tbe_index_at(offsets, end_bag) ^ (end_bag + shift);
    if (differences != 0) {
        return false;
    }
    for (int64_t bag = first_bag; bag < end_bag; bag++) {
        differences |= tbe_index_at(offsets, bag) ^ (bag + shift);
    }
    return differences == 0;
}

__attribute__((noinline)) static bool has_single_ids(const tbe_bag_job *job) {
    const tbe_indices offsets = offsets_of(job);
    return offsets.is_64bit
               ? counts_up((tbe_indices){offsets.data, true}, job->first_bag, job->end_bag)
               : counts_up((tbe_indices){offsets.data, false}, job->first_bag, job->end_bag);
}

/* Returns the position at which it stopped. */
TBE_INLINE int64_t sum_single_ids_as(bag_loop loop, bool is_plain, int64_t position, int64_t end,
                                     char **target) {
    loop.is_mean = false;
    loop.has_single_ids = true;
    loop.is_plain = is_plain;
    char *next = *target;
    for (; position < end && sum_bag(&loop, position, position + 1, next); position++) {
        next += loop.target_step;
    }
    *target = next;
    return position;
}

/* For bags of one id, the general loop would spend much of its time on other cases. The last ids
 * have none after them to prefetch, and with factors are left to that loop. Returns the number of
 * bags stored. */
TBE_INLINE int64_t sum_single_ids(bag_loop loop, tbe_dtype dtype, int64_t begin, int64_t end,
                                  char **target) {
    loop.target = dtype;
    const int64_t prefetch_end =
        loop.is_plain ? begin : tbe_min(end, loop.known_ids - loop.distance);
    const int64_t position = sum_single_ids_as(loop, false, begin, prefetch_end, target);
    return sum_single_ids_as(loop, true, position, loop.factor_step ? position : end, target) -
           begin;
}

SPECIALISED int64_t run_loop(const tbe_bag_job *job, tile_shape shape, tbe_dtype source,
                             bool has_64bit_ids) {
    bag_loop loop = prepare_loop(job);
    loop.shape = shape;
    loop.source = source;
    loop.ids.is_64bit = has_64bit_ids;
    loop.streams = loop.streams && is_whole_lines(job->first_target, shape, loop.target);
    const tbe_indices offsets = offsets_of(job);
    const int64_t end_bag = job->end_bag;
    char *target = job->first_target;
    int64_t bag = job->first_bag;
    /* Only the two usual outputs get a copy of that loop: FP32, and the table's own type. */
    const tbe_dtype own_type = tbe_is_quantised(source) ? TBE_FP32 : source;
    if ((loop.target == TBE_FP32 || loop.target == own_type) && has_single_ids(job)) {
        const int64_t begin = tbe_index_at(offsets, bag);
        const int64_t end = tbe_index_at(offsets, end_bag);
        bag += own_type == TBE_FP32 || loop.target == TBE_FP32
                   ? sum_single_ids(loop, TBE_FP32, begin, end, &target)
                   : sum_single_ids(loop, own_type, begin, end, &target);
    }
    for (int64_t begin = tbe_index_at(offsets, bag); bag < end_bag; bag++) {
        const int64_t end = tbe_index_at(offsets, bag + 1);
        /* Near the end it prefetches less far ahead, which saves a test for each id. */
        loop.distance = tbe_min(loop.distance, loop.known_ids - end);
        if (!TBE_LIKELY(end - begin <= TBE_CHUNK_TERMS && sum_bag(&loop, begin, end, target))) {
            break;
        }
        begin = end;
        target += loop.target_step;
    }
    if (loop.streams) {
        finish_streaming();
    }
    return bag;
}

TBE_INLINE int64_t sum_bags_of(const tbe_bag_job *job, int vectors, bool is_ragged,
                               tbe_dtype source) {
    const int64_t missing = tbe_max((int64_t)vectors * LANES - job->table->width, 0);
    const tile_shape shape = {vectors, is_ragged, vectors > 1 || is_ragged ? (int)missing : 0};
    return job->ids.is_64bit ? run_loop(job, shape, source, true)
                             : run_loop(job, shape, source, false);
}

TBE_INLINE int64_t sum_bags_as(const tbe_bag_job *job, tbe_dtype source) {
    const int64_t width = job->table->width;
    const int64_t vectors = tbe_ceil_div(width, LANES);
    if (width < LANES) {
        return sum_bags_of(job, 1, true, source);
    }
    if (vectors % WIDE_TILE_VECTORS == 0 && has_wide_tiles(source)) {
        return sum_bags_of(job, WIDE_TILE_VECTORS, false, source);
    }
    /* clang-format off */
    switch (vectors <= TILE_VECTORS ? vectors : tbe_ceil_div(vectors, tbe_ceil_div(vectors, TILE_VECTORS))) {
    case 1: return sum_bags_of(job, 1, false, source);
    case 2: return sum_bags_of(job, 2, false, source);
    case 3: return sum_bags_of(job, 3, false, source);
    case 4: return sum_bags_of(job, 4, false, source);
    case 5: return sum_bags_of(job, 5, false, source);
    case 6: return sum_bags_of(job, 6, false, source);
    case 7: return sum_bags_of(job, 7, false, source);
    default: return sum_bags_of(job, 8, false, source);
    }
    /* clang-format on */
}

#define DEFINE_BAGS(name, ...)                                                                     \
    static int64_t sum_bags_##name(const tbe_bag_job *job) { return sum_bags_as(job, TBE_##name); }
TBE_FORMATS(DEFINE_BAGS)

static int64_t sum_bags_with_offsets(const tbe_bag_job *job) {
#define NAME_BAGS(name, ...) sum_bags_##name,
    static int64_t (*const by_format[])(const tbe_bag_job *) = {TBE_FORMATS(NAME_BAGS)};
    return by_format[job->table->dtype](job);
}

/* The loop over short bags has no register to spare for a length: with one, it takes a sixth
 * longer. So fixed-length bags get offsets, a few at a time, which costs next to nothing. */
__attribute__((noinline)) static int64_t sum_fixed_bags(const tbe_bag_job *whole) {
    enum { BAGS_AT_ONCE = 512 };
    int64_t offsets[BAGS_AT_ONCE + 1];
    tbe_bag_job job = *whole;
    job.starts = tbe_starts_at((tbe_indices){offsets, true});
    job.first_bag = 0;
    for (int64_t bag = whole->first_bag;; bag += BAGS_AT_ONCE) {
        job.end_bag = tbe_min(BAGS_AT_ONCE, whole->end_bag - bag);
        const int64_t length = whole->starts.length;
        int64_t start = tbe_start_of(&whole->starts, bag);
        for (int64_t i = 0; i <= job.end_bag; i++, start += length) {
            offsets[i] = start;
        }
        const int64_t stored = sum_bags_with_offsets(&job);
        if (stored < BAGS_AT_ONCE || bag + stored == whole->end_bag) {
            return bag + stored;
        }
        job.first_target += BAGS_AT_ONCE * job.target_step;
    }
}

static int64_t sum_bags(const tbe_bag_job *job) {
    return job->starts.offset_bytes > 0 ? sum_bags_with_offsets(job) : sum_fixed_bags(job);
}

#endif
