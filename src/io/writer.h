/* Writes a file's tables, whole or as their changes to a base, and then its header. The header goes
 * in last, since it holds the tables' checksums and the sizes of their changes. */
#ifndef TBE_IO_WRITER_H
#define TBE_IO_WRITER_H

#include "io/comparison.h"
#include "io/header.h"
#include "io/replacement.h"

typedef struct tbe_writer {
    tbe_contents contents;
    tbe_header plan;        /* gives the tables' order, and the room for the header */
    tbe_saved_table *saved; /* by table */
    tbe_hasher *hasher;
    tbe_comparison *comparison; /* NULL for a whole file */
    tbe_replacement file;
} tbe_writer;

/* `base` may be NULL. Follow it with tbe_close_writer, whether it fails or not. */
tbe_status tbe_open_writer(const char *path, const char *base, tbe_contents contents,
                           tbe_writer *writer);

/* For each table, in the plan's order. A delta takes whole rows. */
tbe_status tbe_begin_table(tbe_writer *writer, int64_t table);
tbe_status tbe_write_values(tbe_writer *writer, const char *data, int64_t bytes);
void tbe_end_table(tbe_writer *writer, int64_t table);

/* Completes the file, and waits until it is safe on the disk. It can still be given up. */
tbe_status tbe_seal_writer(tbe_writer *writer);

/* Puts the sealed file in place if `status` is TBE_OK, and otherwise removes it. */
tbe_status tbe_close_writer(tbe_writer *writer, tbe_status status);

#endif
