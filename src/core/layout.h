#ifndef TBE_CORE_LAYOUT_H
#define TBE_CORE_LAYOUT_H

#include "core/backend.h"

struct tbe_layout {
    const tbe_backend *backend;
    tbe_table_desc *tables;
    tbe_feature_desc *features;
    int64_t num_tables;
    int64_t num_features;
    int64_t output_width;
    int64_t weights_bytes;
    int64_t gradient_elements;
    tbe_dtype dtype;
    bool is_pooled;
    bool has_mean;
};

#endif
