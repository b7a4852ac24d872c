/* Tensors of a checkpoint, seen as tables. */
#ifndef TBE_IO_TABLE_SET_H
#define TBE_IO_TABLE_SET_H

#include <stdlib.h>

#include "io/changes.h"
#include "io/checkpoint.h"
#include "io/checksum.h"

/* What a saved file records about a table's values. All is zero for another program's. */
typedef struct tbe_table_record {
    tbe_checksum checksum; /* in a delta, of the table with its changes */
    tbe_checksum base_checksum;
    tbe_changes changes;
} tbe_table_record;

typedef struct tbe_table_set {
    int64_t *tensors;  /* each table's index in the checkpoint */
    tbe_table *tables; /* with TBE_HAS_DTYPE once the format is known */
    tbe_table_record *records;
    int64_t num_tables;
    tbe_feature *features; /* NULL unless this library saved the file */
    int64_t num_features;
    bool is_from_saved_file; /* set for the chosen tables */
} tbe_table_set;

static inline const tbe_tensor *tbe_tensor_of(const tbe_checkpoint *checkpoint,
                                              const tbe_table_set *set, int64_t table) {
    return &checkpoint->tensors[set->tensors[table]];
}

static inline tbe_status tbe_reserve_tables(tbe_table_set *set, int64_t count) {
    set->tensors = calloc((size_t)count + 1, sizeof *set->tensors);
    set->tables = calloc((size_t)count + 1, sizeof *set->tables);
    set->records = calloc((size_t)count + 1, sizeof *set->records);
    return set->tensors && set->tables && set->records ? TBE_OK : tbe_no_memory();
}

static inline tbe_status tbe_reserve_features(tbe_table_set *set, int64_t count) {
    set->features = calloc((size_t)count + 1, sizeof *set->features);
    return set->features ? TBE_OK : tbe_no_memory();
}

static inline void tbe_set_format(tbe_table *table, tbe_dtype dtype, int64_t width) {
    table->flags |= TBE_HAS_DTYPE;
    table->dtype = dtype;
    table->width = width;
}

static inline tbe_table *tbe_add_table(tbe_table_set *set, const tbe_checkpoint *checkpoint,
                                       int64_t tensor) {
    const tbe_tensor *source = &checkpoint->tensors[tensor];
    set->tensors[set->num_tables] = tensor;
    tbe_table *table = &set->tables[set->num_tables++];
    *table = (tbe_table){sizeof(tbe_table), .rows = source->rows, .width = source->width};
    const tbe_dtype dtype = tbe_tensor_dtype(source);
    if (dtype >= 0) {
        tbe_set_format(table, dtype, source->width);
    }
    return table;
}

static inline void tbe_release_table_set(tbe_table_set *set) {
    free(set->tensors);
    free(set->tables);
    free(set->records);
    free(set->features);
}

#endif
