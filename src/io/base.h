/* The file that a delta refers to. Its tables are the tensors of their names, so any checkpoint
 * will do. */
#ifndef TBE_IO_BASE_H
#define TBE_IO_BASE_H

#include "io/table_set.h"

typedef struct tbe_base {
    char path[PATH_MAX];
    tbe_checkpoint checkpoint;
    tbe_checksum *checksums; /* by tensor */
    const char *own_base;    /* NULL unless it is a delta itself */
} tbe_base;

/* `base` has its path, and is otherwise zero. Release it whether this fails or not. An error's
 * message starts with that path, and errno is that of a TBE_IO_ERROR. */
tbe_status tbe_open_base(tbe_base *base);

/* Turns the failure to open a base that is not there into a TBE_BAD_FILE. */
tbe_status tbe_refuse_missing_base(const tbe_base *base, tbe_status status);

/* The recorded checksum of a tensor. Where there is none, it reads the tensor. */
tbe_status tbe_base_checksum(tbe_base *base, int64_t tensor, tbe_checksum *checksum);

/* It leaves the path. */
void tbe_release_base(tbe_base *base);

#endif
