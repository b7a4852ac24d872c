/* The header of a file that this library writes, and the places that it gives the tables. */
#ifndef TBE_IO_HEADER_H
#define TBE_IO_HEADER_H

#include "io/contents.h"
#include "io/safetensors.h"

/* The data starts on a page, so that mapped rows are as aligned as allocated ones. */
enum { TBE_DATA_ALIGNMENT = 4096 };

typedef struct tbe_header {
    char *text;
    size_t text_bytes;
    int64_t *order;   /* the tables, as their data follows */
    bool has_fillers; /* wherever tbe_filler_bytes asks for one */
    int64_t data_start;
    int64_t data_bytes;
} tbe_header;

/* `header` is zero at first. Release it whether this fails or not. */
tbe_status tbe_make_header(const tbe_contents *contents, tbe_header *header);
void tbe_release_header(tbe_header *header);

#endif
