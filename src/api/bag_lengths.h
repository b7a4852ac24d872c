/* Checks a batch's fixed-length bags, and works out where each feature's ids lie. */
#ifndef TBE_API_BAG_LENGTHS_H
#define TBE_API_BAG_LENGTHS_H

#include "core/layout.h"

/* Sets lookup->num_bags too, unless the batch is variable and so has its own count. */
tbe_status tbe_read_bag_lengths(const tbe_call *call, const tbe_batch *batch, bool is_variable,
                                tbe_lookup *lookup);

/* How many id starts a lookup needs room for: none, if it has offsets. */
static inline int64_t tbe_num_id_starts(const tbe_layout *layout, const tbe_lookup *lookup) {
    return lookup->bag_lengths ? layout->num_features + 1 : 0;
}

/* For a lookup that has its blocks. It then points into `id_starts`. With offsets it is left as it
 * is. */
tbe_status tbe_place_fixed_bags(const tbe_layout *layout, tbe_lookup *lookup, int32_t *id_starts);

#endif
