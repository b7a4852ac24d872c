/* Finds values that are too large for the type that they are about to be converted to. */
#ifndef TBE_CPU_TABLES_OVERFLOW_H
#define TBE_CPU_TABLES_OVERFLOW_H

#include "core/formats.h"

TBE_INLINE bool tbe_any_overflows_as(const char *values, int64_t count, tbe_dtype source,
                                     tbe_dtype target) {
    int found = 0;
    for (int64_t i = 0; i < count; i++) {
        found |= tbe_overflows(tbe_load(values, i, source), target);
    }
    return found;
}

/* It has no early exit, so that compilers vectorise it. Call it where tbe_can_overflow is true:
 * FP16 has the smallest range, and so is never the source. */
TBE_INLINE bool tbe_any_overflows(const char *values, int64_t count, tbe_dtype source,
                                  tbe_dtype target) {
    return source == TBE_FP32 ? tbe_any_overflows_as(values, count, TBE_FP32, target)
                              : tbe_any_overflows_as(values, count, TBE_BF16, target);
}

/* The index of the first, or -1. */
static inline int64_t tbe_first_overflow(const char *values, int64_t count, tbe_dtype source,
                                         tbe_dtype target) {
    for (int64_t i = 0; i < count; i++) {
        if (tbe_overflows(tbe_load(values, i, source), target)) {
            return i;
        }
    }
    return -1;
}

#endif
