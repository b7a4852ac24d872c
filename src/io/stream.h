/* Moves tables between files and weights in small pieces, converting their format. */
#ifndef TBE_IO_STREAM_H
#define TBE_IO_STREAM_H

#include "io/piece.h"
#include "io/progress.h"
#include "io/writer.h"

typedef struct tbe_stream {
    tbe_origin source;
    tbe_writer *target; /* NULL: the source's weights */
    tbe_save_options options;
} tbe_stream;

tbe_status tbe_stream_tables(const tbe_stream *stream, tbe_progress *progress);

#endif
