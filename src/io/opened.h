/* What an open file is. */
#ifndef TBE_IO_OPENED_H
#define TBE_IO_OPENED_H

#include "io/table_set.h"

/* A table that another program packed. All is zero for any other. */
typedef struct tbe_packed_table {
    tbe_packing packing;
    int64_t width;
    const tbe_tensor *scales; /* NULL if the rows hold them */
    const tbe_tensor *biases;
} tbe_packed_table;

struct tbe_file {
    char *path;
    tbe_checkpoint checkpoint; /* whose tensors are the tables: for a delta, its base */
    tbe_checkpoint delta;      /* zero for a whole file */
    char *base_path;           /* NULL for a whole file */
    tbe_table_set chosen;
    const char **names;       /* by table */
    tbe_packed_table *packed; /* likewise */
    tbe_layout_spec spec;     /* each of whose tables has its own format */
    tbe_layout *layout;       /* of that spec */
    tbe_dtype default_dtype;  /* for a call without a spec; may be TBE_OWN_DTYPES */
};

/* A table without its format. */
static inline tbe_table tbe_file_shape(const tbe_file *file, int64_t index) {
    tbe_table table = file->spec.tables[index];
    table.flags &= ~(uint32_t)TBE_HAS_DTYPE;
    table.dtype = 0;
    return table;
}

static inline const tbe_tensor *tbe_file_tensor(const tbe_file *file, int64_t table) {
    return tbe_tensor_of(&file->checkpoint, &file->chosen, table);
}

#endif
