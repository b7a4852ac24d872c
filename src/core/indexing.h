/* The indexing layer: which ids form a bag, which are valid, and where rows and outputs lie.
 * Every back end answers these questions here. Compiles as C and as CUDA. */
#ifndef TBE_CORE_INDEXING_H
#define TBE_CORE_INDEXING_H

#include "core/formats.h"

/* The two constants of the summation order in docs/semantics.md. Changing one changes results. */
enum { TBE_CHUNK_TERMS = 256, TBE_DOT_LANES = 32 };

typedef struct tbe_table_desc {
    int64_t rows;
    int64_t width;
    int64_t row_bytes;
    int64_t byte_offset;
    int64_t gradient_offset; /* in elements, since the gradient's type may differ */
    int64_t trained_rows;    /* those with a gradient: all, or none in a quantised table */
    int64_t first_row;       /* the trained rows of all earlier tables */
    int64_t padding_id;      /* -1 where there is none, so that no row equals it */
    tbe_dtype dtype;
    bool has_padding;
} tbe_table_desc;

/* A table that starts its buffer, and has no padding id. */
TBE_INLINE tbe_table_desc tbe_plain_table(int64_t rows, int64_t width, tbe_dtype dtype) {
    const tbe_table_desc table = {
        rows,  width, tbe_row_size(width, dtype), 0, 0, tbe_is_quantised(dtype) ? 0 : rows, 0, -1,
        dtype, false};
    return table;
}

typedef struct tbe_feature_desc {
    int64_t table;
    int64_t column;
    tbe_pooling pooling;
} tbe_feature_desc;

/* An array of int64 or of int32. */
typedef struct tbe_indices {
    const void *data;
    bool is_64bit;
} tbe_indices;

/* One batch against one layout. Its counts and blocks are checked; its offsets and ids are not. */
typedef struct tbe_lookup {
    const tbe_table_desc *tables;
    const tbe_feature_desc *features;
    tbe_indices ids;
    tbe_indices offsets;
    const float *sample_weights;
    int64_t num_ids;
    int64_t num_bags;
    int64_t num_blocks;
    int64_t blocks_per_feature;
    int64_t batch_size;                 /* with a fixed batch */
    int64_t row_stride;                 /* with a fixed batch: of the output or its gradient */
    const int64_t *block_bag_starts;    /* with a variable batch, else NULL */
    const int64_t *block_output_starts; /* likewise */
    const int64_t *bag_lengths;         /* of each feature, in place of offsets; else NULL */
    const int32_t *feature_id_starts;   /* with those: each one's first position, then num_ids */
} tbe_lookup;

/* Consecutive bags of one feature, whose outputs lie at equal steps. A fixed batch is the case of
 * one block per feature. */
typedef struct tbe_block {
    const tbe_table_desc *table;
    int64_t feature;
    tbe_pooling pooling;
    int64_t first_bag;
    int64_t end_bag;
    int64_t output_start;
    int64_t output_step;
} tbe_block;

typedef enum tbe_id_kind { TBE_ID_USED, TBE_ID_PADDING, TBE_ID_BAD } tbe_id_kind;

TBE_INLINE int64_t tbe_index_at(tbe_indices indices, int64_t i) {
    return indices.is_64bit ? ((const int64_t *)indices.data)[i]
                            : ((const int32_t *)indices.data)[i];
}

TBE_INLINE float tbe_sample_weight(const tbe_lookup *lookup, int64_t position) {
    return lookup->sample_weights ? lookup->sample_weights[position] : 1.0F;
}

TBE_INLINE int64_t tbe_block_first_bag(const tbe_lookup *lookup, int64_t block) {
    return lookup->block_bag_starts ? lookup->block_bag_starts[block] : block * lookup->batch_size;
}

TBE_INLINE int64_t tbe_feature_first_bag(const tbe_lookup *lookup, int64_t feature) {
    return tbe_block_first_bag(lookup, feature * lookup->blocks_per_feature);
}

/* The last feature that starts at or before a bag. There must be such a bag. */
TBE_INLINE int64_t tbe_feature_of_bag(const tbe_lookup *lookup, int64_t bag) {
    if (!lookup->block_bag_starts) {
        return (uint32_t)bag / (uint32_t)lookup->batch_size;
    }
    int64_t feature = 0;
    for (int64_t after = lookup->num_blocks / lookup->blocks_per_feature; after - feature > 1;) {
        const int64_t middle = feature + (after - feature) / 2;
        if (tbe_feature_first_bag(lookup, middle) <= bag) {
            feature = middle;
        } else {
            after = middle;
        }
    }
    return feature;
}

/* With fixed-length bags, for a bag of this feature or the one after its last. It is linear in the
 * bag, beyond those too. */
TBE_INLINE int64_t tbe_fixed_bag_start(const tbe_lookup *lookup, int64_t feature, int64_t bag) {
    return lookup->feature_id_starts[feature] +
           (bag - tbe_feature_first_bag(lookup, feature)) * lookup->bag_lengths[feature];
}

/* The position of a bag's first id. Bag num_bags gives the end of the last. */
TBE_INLINE int64_t tbe_bag_start(const tbe_lookup *lookup, int64_t bag) {
    if (!lookup->bag_lengths) {
        return tbe_index_at(lookup->offsets, bag);
    }
    return bag == lookup->num_bags
               ? lookup->num_ids
               : tbe_fixed_bag_start(lookup, tbe_feature_of_bag(lookup, bag), bag);
}

/* Feature num_features gives the end of the last. */
TBE_INLINE int64_t tbe_feature_first_position(const tbe_lookup *lookup, int64_t feature) {
    return lookup->bag_lengths
               ? lookup->feature_id_starts[feature]
               : tbe_index_at(lookup->offsets, tbe_feature_first_bag(lookup, feature));
}

/* A feature's one block in a fixed batch. */
TBE_INLINE tbe_block tbe_fixed_block(const tbe_lookup *lookup, int64_t feature) {
    const tbe_feature_desc *desc = &lookup->features[feature];
    const tbe_block block = {&lookup->tables[desc->table],
                             feature,
                             desc->pooling,
                             feature * lookup->batch_size,
                             (feature + 1) * lookup->batch_size,
                             desc->column,
                             lookup->row_stride};
    return block;
}

TBE_INLINE tbe_block tbe_variable_block(const tbe_lookup *lookup, int64_t feature,
                                        int64_t first_bag, int64_t end_bag, int64_t output_start) {
    const tbe_feature_desc *desc = &lookup->features[feature];
    const tbe_table_desc *table = &lookup->tables[desc->table];
    const tbe_block block = {table,   feature,      desc->pooling, first_bag,
                             end_bag, output_start, table->width};
    return block;
}

TBE_INLINE tbe_block tbe_block_at(const tbe_lookup *lookup, int64_t index) {
    if (!lookup->block_bag_starts) {
        return tbe_fixed_block(lookup, index);
    }
    const int64_t each = lookup->blocks_per_feature;
    const int64_t feature = each > 1 ? (uint32_t)index / (uint32_t)each : index;
    return tbe_variable_block(lookup, feature, lookup->block_bag_starts[index],
                              lookup->block_bag_starts[index + 1],
                              lookup->block_output_starts[index]);
}

/* The first output element of a pooled bag. */
TBE_INLINE int64_t tbe_bag_output(const tbe_block *block, int64_t bag) {
    return block->output_start + (bag - block->first_bag) * block->output_step;
}

/* The first output element of an id that is not pooled. */
TBE_INLINE int64_t tbe_id_output(const tbe_lookup *lookup, int64_t position) {
    return position * lookup->row_stride;
}

TBE_INLINE bool tbe_is_row(const tbe_table_desc *table, int64_t id) {
    return (uint64_t)id < (uint64_t)table->rows;
}

TBE_INLINE bool tbe_is_used(const tbe_table_desc *table, int64_t id) {
    return (int)tbe_is_row(table, id) & (int)(id != table->padding_id); /* no branch */
}

TBE_INLINE tbe_id_kind tbe_classify_id(const tbe_table_desc *table, int64_t id) {
    if (TBE_LIKELY(tbe_is_used(table, id))) {
        return TBE_ID_USED;
    }
    return table->has_padding && id == table->padding_id ? TBE_ID_PADDING : TBE_ID_BAD;
}

TBE_INLINE int64_t tbe_row_byte(const tbe_table_desc *table, int64_t row) {
    return table->byte_offset + row * table->row_bytes;
}

TBE_INLINE int64_t tbe_row_gradient(const tbe_table_desc *table, int64_t row) {
    return table->gradient_offset + row * table->width;
}

/* What a bag's sum is divided by. Dividing by 1 changes no bit, and keeps an empty mean zero. */
TBE_INLINE float tbe_bag_divisor(tbe_pooling pooling, int64_t used_ids) {
    return pooling == TBE_POOL_MEAN && used_ids > 1 ? (float)used_ids : 1.0F;
}

/* In max pooling, whether a later value takes a column from the one that holds it. So the first
 * NaN wins, and otherwise the first of the largest values; the two zeros are equal. */
TBE_INLINE bool tbe_takes_maximum(float later, float held) {
    return (int)!(later <= held) & (int)(held == held);
}

TBE_INLINE bool tbe_is_valid_offset(int64_t previous, int64_t offset, int64_t num_ids) {
    return previous <= offset && offset <= num_ids;
}

TBE_INLINE int64_t tbe_previous_offset(const tbe_lookup *lookup, int64_t index) {
    return index > 0 ? tbe_bag_start(lookup, index - 1) : 0;
}

TBE_INLINE bool tbe_is_bad_offset_at(const tbe_lookup *lookup, int64_t index) {
    return !tbe_is_valid_offset(tbe_previous_offset(lookup, index), tbe_bag_start(lookup, index),
                                lookup->num_ids);
}

TBE_INLINE tbe_report tbe_clean_report(int64_t skipped_ids) {
    const tbe_report report = {sizeof(tbe_report), TBE_OK, skipped_ids, -1, -1, -1, -1, -1, -1, -1};
    return report;
}

/* A failure with no details. */
TBE_INLINE tbe_report tbe_failure_report(tbe_status status) {
    tbe_report report = tbe_clean_report(0);
    report.status = status;
    return report;
}

TBE_INLINE tbe_report tbe_not_finite_report(int64_t table, int64_t row) {
    tbe_report report = tbe_failure_report(TBE_NOT_FINITE);
    report.table = table;
    report.value = row;
    return report;
}

TBE_INLINE tbe_report tbe_bad_offset_report(const tbe_lookup *lookup, int64_t index) {
    tbe_report report = tbe_failure_report(TBE_BAD_OFFSETS);
    report.position = index;
    report.value = tbe_bag_start(lookup, index);
    report.valid_min = tbe_previous_offset(lookup, index);
    report.valid_max = lookup->num_ids;
    return report;
}

TBE_INLINE tbe_report tbe_bad_id_report(const tbe_lookup *lookup, const tbe_block *block,
                                        int64_t sample, int64_t position) {
    tbe_report report = tbe_failure_report(TBE_BAD_ID);
    report.feature = block->feature;
    report.table = lookup->features[block->feature].table;
    report.sample = sample;
    report.position = position;
    report.value = tbe_index_at(lookup->ids, position);
    report.valid_min = 0;
    report.valid_max = block->table->rows - 1;
    return report;
}

#endif
