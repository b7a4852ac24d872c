/* Asking for memory ahead of its use. Nothing here changes a result, and any address will do. */
#ifndef TBE_CPU_KERNELS_PREFETCH_H
#define TBE_CPU_KERNELS_PREFETCH_H

#include "core/compiler.h"

enum { TBE_CACHE_LINE = 64 };

/* Without the asm, GCC finds that a function which only prefetches has no effect, and drops it. */
TBE_INLINE void tbe_prefetch(const void *address) {
    __builtin_prefetch(address);
    __asm__ volatile("");
}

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
