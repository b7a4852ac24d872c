/* Opens a delta: finds its base, and makes sure that it is the one that the delta was saved on. */
#ifndef TBE_IO_DELTA_H
#define TBE_IO_DELTA_H

#include "io/opened.h"

/* The file's checkpoint is the delta's own, and becomes the base's. `saved` gets the delta's
 * tables, as tensors of the base with their changes. Release it whether this fails or not. */
tbe_status tbe_open_delta(tbe_file *file, const char *relative_base, tbe_table_set *saved);

#endif
