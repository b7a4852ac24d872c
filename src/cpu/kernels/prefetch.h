/* Asking for memory ahead of its use. Nothing here changes a result, and any address will do. */
#ifndef TBE_CPU_KERNELS_PREFETCH_H
#define TBE_CPU_KERNELS_PREFETCH_H

#include "core/compiler.h"

enum { TBE_CACHE_LINE = 64, TBE_CACHED_TABLE_BYTES = 256 * 1024 };

/* Skewed ids mostly hit the cache, so it takes many rows ahead to keep memory busy. More bytes
 * would evict each other from the first-level cache before their use. */
enum { TBE_BYTES_AHEAD = 12 * 1024, TBE_MIN_ROWS_AHEAD = 8, TBE_MAX_ROWS_AHEAD = 128 };

/* The second level has room for this many times the bytes. More rows gain nothing even there. */
enum { TBE_SECOND_LEVEL_REACH = 2 };

TBE_INLINE int64_t tbe_prefetch_distance(int64_t row_bytes) {
    if (row_bytes <= TBE_BYTES_AHEAD / TBE_MAX_ROWS_AHEAD) {
        return TBE_MAX_ROWS_AHEAD;
    }
    return row_bytes < TBE_BYTES_AHEAD / TBE_MIN_ROWS_AHEAD ? TBE_BYTES_AHEAD / (int32_t)row_bytes
                                                            : TBE_MIN_ROWS_AHEAD;
}

/* Whether a table fits in a core's own cache, and its rows are used often enough that prefetching
 * would mostly ask for what is already there. */
TBE_INLINE bool tbe_stays_in_cache(int64_t rows, int64_t row_bytes, int64_t num_ids) {
    return rows * row_bytes <= TBE_CACHED_TABLE_BYTES && num_ids >= 4 * rows;
}

/* A kernel prefetches ahead of its work, and so never its first rows. Its caller asks for this much
 * of each of those. */
TBE_INLINE int64_t tbe_primed_bytes(int64_t row_bytes) {
    return tbe_min(row_bytes, TBE_BYTES_AHEAD / TBE_MIN_ROWS_AHEAD);
}

/* A core can wait for more lines at once in its second-level cache than in its first. */
typedef enum tbe_cache { TBE_FIRST_LEVEL, TBE_SECOND_LEVEL } tbe_cache;

/* Without the asm, GCC finds that a function which only prefetches has no effect, and drops it. */
TBE_INLINE void tbe_prefetch_into(tbe_cache cache, const void *address) {
    if (cache == TBE_SECOND_LEVEL) {
        __builtin_prefetch(address, 0, 2);
    } else {
        __builtin_prefetch(address, 0, 3);
    }
    __asm__ volatile("");
}

TBE_INLINE void tbe_prefetch(const void *address) { tbe_prefetch_into(TBE_FIRST_LEVEL, address); }

/* Whether rows like this one can reach into one more cache line than their length suggests. */
TBE_INLINE bool tbe_may_straddle(const char *row, int64_t row_bytes) {
    const uintptr_t unit = (uintptr_t)tbe_min(row_bytes, TBE_CACHE_LINE);
    return (((uintptr_t)row | (uintptr_t)row_bytes) & (unit - 1)) != 0;
}

TBE_INLINE void tbe_prefetch_bytes(const char *start, int64_t bytes, bool straddles) {
    for (int64_t byte = 0; byte < bytes; byte += TBE_CACHE_LINE) {
        tbe_prefetch(start + byte);
    }
    if (straddles) {
        tbe_prefetch(start + bytes - 1);
    }
}

#endif
