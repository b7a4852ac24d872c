/* What the loader and the command both say about features. It needs the public API alone. */
#ifndef TBE_IO_FEATURES_H
#define TBE_IO_FEATURES_H

#include <stdbool.h>

#include "tbe/tbe.h"

/* Saved files hold these names, so they never change. */
static const char *const tbe_pooling_names[] = {
    [TBE_POOL_SUM] = "sum", [TBE_POOL_MEAN] = "mean", [TBE_POOL_NONE] = "none"};

/* Whether feature f reads table f, and no table is left over. */
static inline bool tbe_has_feature_per_table(const tbe_feature *features, int64_t num_features,
                                             int64_t num_tables) {
    for (int64_t f = 0; f < num_features; f++) {
        if (features[f].table != f) {
            return false;
        }
    }
    return num_features == num_tables;
}

#endif
