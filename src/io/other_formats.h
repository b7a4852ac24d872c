/* Files that people mistake for safetensors, and what to tell them. */
#ifndef TBE_IO_OTHER_FORMATS_H
#define TBE_IO_OTHER_FORMATS_H

#include "io/json.h"

/* Fails where it knows the file by its first 8 bytes. */
tbe_status tbe_refuse_other_format(const unsigned char *start, const char *path);

/* A rank of a PyTorch distributed checkpoint writes its slice of a tensor as if it were whole. */
tbe_status tbe_refuse_slices(const json_t *metadata, const char *path);

#endif
