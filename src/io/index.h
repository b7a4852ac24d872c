/* The JSON index of a sharded checkpoint. */
#ifndef TBE_IO_INDEX_H
#define TBE_IO_INDEX_H

#include "io/safetensors.h"

/* Leaves `*index` NULL for a file that does not start as a JSON object. */
tbe_status tbe_read_index(const tbe_shard *file, json_t **index);

#endif
