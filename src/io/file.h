#ifndef TBE_IO_FILE_H
#define TBE_IO_FILE_H

#include "io/table_set.h"

struct tbe_file {
    char *path;
    tbe_checkpoint checkpoint;
    tbe_table_set chosen;
    tbe_layout_spec spec;
    tbe_layout *layout; /* of that spec */
};

static inline const tbe_tensor *tbe_file_tensor(const tbe_file *file, int64_t table) {
    return tbe_tensor_of(&file->checkpoint, &file->chosen, table);
}

#endif
