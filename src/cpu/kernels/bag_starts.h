/* Where one feature's bags start, for a loop over them. Offsets of either width and fixed-length
 * bags share one formula, so the loop neither branches nor divides, and needs no copy for each. */
#ifndef TBE_CPU_KERNELS_BAG_STARTS_H
#define TBE_CPU_KERNELS_BAG_STARTS_H

#include "core/indexing.h"

/* A bag starts at its offset, plus `origin`, plus `length` for each bag before it in the batch. */
typedef struct tbe_bag_starts {
    const char *offsets;  /* the low 32 bits of the first, which hold all of a valid one */
    int64_t offset_bytes; /* 0 for fixed-length bags, which all have one offset of 0 */
    int64_t origin;       /* these two are 0 for any others */
    int64_t length;
} tbe_bag_starts;

TBE_INLINE tbe_bag_starts tbe_starts_at(tbe_indices offsets) {
    const int low_word = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ && offsets.is_64bit ? 4 : 0;
    return (tbe_bag_starts){(const char *)offsets.data + low_word, offsets.is_64bit ? 8 : 4, 0, 0};
}

/* The offsets must be valid. */
TBE_INLINE tbe_bag_starts tbe_starts_of_feature(const tbe_lookup *lookup, int64_t feature) {
    static const int32_t zero = 0;
    if (!lookup->bag_lengths) {
        return tbe_starts_at(lookup->offsets);
    }
    return (tbe_bag_starts){(const char *)&zero, 0, tbe_fixed_bag_start(lookup, feature, 0),
                            lookup->bag_lengths[feature]};
}

/* For a bag of that feature, or the one after its last. */
TBE_INLINE int64_t tbe_start_of(const tbe_bag_starts *starts, int64_t bag) {
    return tbe_load_word(starts->offsets + bag * starts->offset_bytes) + starts->origin +
           bag * starts->length;
}

#endif
