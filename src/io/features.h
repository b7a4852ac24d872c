/* What the loader and the command both say about features and formats. It needs the public API
 * alone. */
#ifndef TBE_IO_FEATURES_H
#define TBE_IO_FEATURES_H

#include <stdbool.h>

#include "tbe/file.h"

/* Saved files hold these names, so they never change. */
static const char *const tbe_pooling_names[] = {[TBE_POOL_SUM] = "sum",
                                                [TBE_POOL_MEAN] = "mean",
                                                [TBE_POOL_NONE] = "none",
                                                [TBE_POOL_MAX] = "max"};
enum { TBE_NUM_POOLINGS = sizeof tbe_pooling_names / sizeof *tbe_pooling_names };

static const char *const tbe_dtype_names[] = {[TBE_FP32] = "fp32",
                                              [TBE_FP16] = "fp16",
                                              [TBE_BF16] = "bf16",
                                              [TBE_INT8] = "int8",
                                              [TBE_INT4] = "int4"};

static const char *const tbe_packing_names[] = {[TBE_TORCH_INT8] = "torch-int8",
                                                [TBE_TORCH_INT4] = "torch-int4",
                                                [TBE_TORCHREC_INT8] = "torchrec-int8",
                                                [TBE_TORCHREC_INT4] = "torchrec-int4"};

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
