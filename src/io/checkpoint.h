/* All the tensors of one file, or of the shards that an index names. */
#ifndef TBE_IO_CHECKPOINT_H
#define TBE_IO_CHECKPOINT_H

#include "io/safetensors.h"

typedef struct tbe_checkpoint {
    tbe_shard *shards;
    int64_t num_shards;
    tbe_tensor *tensors; /* by name, with numbers in numeric order */
    int64_t num_tensors;
    int64_t header_bytes;
    struct stat about; /* of the one file, or of the index */
} tbe_checkpoint;

/* `checkpoint` is zero at first. Release it whether this fails or not. */
tbe_status tbe_open_checkpoint(const char *path, tbe_checkpoint *checkpoint);
void tbe_release_checkpoint(tbe_checkpoint *checkpoint);

/* An index into `tensors`, or -1. */
int64_t tbe_find_tensor(const tbe_checkpoint *checkpoint, const char *name);

#endif
