/* Moves tables between files and weights in small pieces, converting their type. */
#ifndef TBE_IO_STREAM_H
#define TBE_IO_STREAM_H

#include "io/file.h"
#include "io/replacement.h"

typedef struct tbe_stream {
    const tbe_layout *layout; /* gives the shapes, and the places in `weights` */
    tbe_buffer weights;
    const tbe_context *context; /* for `weights` */
    const tbe_file *source;     /* NULL: the weights */
    tbe_replacement *target;    /* likewise */
    tbe_dtype target_dtype;
    tbe_save_options options;
} tbe_stream;

/* Reports its progress, except that it is done. */
tbe_status tbe_stream_tables(const tbe_stream *stream);

/* Tells the options' callback how many elements are written, and lets it cancel. */
tbe_status tbe_report_progress(const tbe_stream *stream, int64_t done);

/* The name that the options give a table, or else its name in the source file, or else NULL. */
const char *tbe_given_name(const tbe_stream *stream, int64_t table);

#endif
