/* Among tables of several formats, a float table starts on a cache line, as in the Python package's
 * flat weights. Those can then be a file's own pages. Safetensors allows no gaps, so a tensor of
 * zeros fills each one. */
#ifndef TBE_IO_FILLER_H
#define TBE_IO_FILLER_H

#include "core/layout.h"

/* After the name of the table that follows it. */
#define TBE_FILLER_SUFFIX ".filler"

enum { TBE_FLOAT_ALIGNMENT = 64 };

/* Before a table of a mix that could otherwise start at `position`. */
static inline int64_t tbe_filler_bytes(int64_t position, tbe_dtype dtype) {
    return tbe_is_quantised(dtype) ? 0 : -position & (TBE_FLOAT_ALIGNMENT - 1);
}

#endif
