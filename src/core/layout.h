#ifndef TBE_CORE_LAYOUT_H
#define TBE_CORE_LAYOUT_H

#include "core/backend.h"
#include "core/error.h"

struct tbe_layout {
    const tbe_backend *backend;
    struct tbe_resident *resident; /* what the back end keeps on its device */
    tbe_table_desc *tables;
    tbe_feature_desc *features;
    const char **table_names; /* or NULL */
    int64_t num_tables;
    int64_t num_features;
    int64_t output_width;
    int64_t weights_bytes;
    int64_t gradient_elements;
    int64_t trained_rows; /* of all tables */
    int64_t widest;       /* among all tables */
    int64_t widest_max;   /* among the float tables that a max feature reads, or 0 */
    int32_t device_index;
    uint32_t formats; /* bit `dtype` is set for each that a table has */
    bool is_pooled;
    bool has_mean;
    bool has_max;
    char fallback_reason[TBE_MESSAGE_BYTES];
};

#endif
