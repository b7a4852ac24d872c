/* A small part of a table in memory: read from its origin, converted and measured. */
#ifndef TBE_IO_PIECE_H
#define TBE_IO_PIECE_H

#include "io/loss.h"
#include "io/opened.h"
#include "io/scan.h"

typedef struct tbe_origin {
    const tbe_layout *layout; /* gives the shapes, and the places in `weights` */
    tbe_buffer weights;
    const tbe_context *context; /* for `weights` */
    const tbe_file *file;       /* if set, stands in for the weights */
    tbe_threads threads;        /* which convert, whatever the weights' device */
    tbe_rows_fn read_rows;      /* if set, stands in for the weights */
    void *user;                 /* for `read_rows` */
} tbe_origin;

/* Whole rows or, where nothing needs those, any consecutive values as one row. */
typedef struct tbe_piece {
    const tbe_origin *source;
    const tbe_backend *cpu;
    int64_t table;
    int64_t first; /* the index of its first value in the table */
    int64_t rows;
    int64_t width;
    tbe_dtype dtype; /* of `original` */
    char *original;
    char *converted;
    float *floats[2]; /* those two in FP32 */
    int64_t room;     /* in each of the four, in bytes */
    tbe_scan scan;    /* of a file's table */
} tbe_piece;

/* Follow it with tbe_close_piece, whether it fails or not. */
tbe_status tbe_open_piece(const tbe_origin *source, tbe_piece *piece);
void tbe_close_piece(tbe_piece *piece);

/* Reads a table's values from `first` on, as many as make a piece. `first` is 0 or the end of the
 * last piece. In a file, the table's last piece fails if its checksum differs. */
tbe_status tbe_read_piece(tbe_piece *piece, int64_t table, int64_t first, bool needs_whole_rows);

static inline int64_t tbe_piece_end(const tbe_piece *piece) {
    return piece->first + piece->rows * piece->width;
}

/* Gives the piece in `dtype`, or else NULL and the place in the table of a value that does not
 * fit. Adds to `loss`, unless that is NULL. */
const char *tbe_convert_piece(const tbe_piece *piece, tbe_dtype dtype, tbe_loss *loss,
                              tbe_misfit *misfit);

/* What a table's first `values` take. In a quantised format they are whole rows. */
static inline int64_t tbe_values_bytes(int64_t values, int64_t width, tbe_dtype dtype) {
    return tbe_is_quantised(dtype) ? values / width * tbe_row_size(width, dtype)
                                   : tbe_columns_bytes(values, dtype);
}

#endif
