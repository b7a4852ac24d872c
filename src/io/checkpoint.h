/* All the tensors of one file, or of the shards that an index names. */
#ifndef TBE_IO_CHECKPOINT_H
#define TBE_IO_CHECKPOINT_H

#include <string.h>

#include "io/safetensors.h"

#define TBE_DIGITS "0123456789"

typedef struct tbe_checkpoint {
    tbe_shard *shards;
    int64_t num_shards;
    tbe_tensor *tensors; /* by name, with numbers in numeric order; tied and absent ones too */
    int64_t num_tensors;
    tbe_header_totals totals;
    json_t *index;     /* NULL for one file */
    struct stat about; /* of the one file, or of the index */
} tbe_checkpoint;

/* `checkpoint` is zero at first. Release it whether this fails or not. */
tbe_status tbe_open_checkpoint(const char *path, tbe_checkpoint *checkpoint);
void tbe_release_checkpoint(tbe_checkpoint *checkpoint);

/* An index into `tensors`, or -1. */
int64_t tbe_find_tensor(const tbe_checkpoint *checkpoint, const char *name);

/* The tensor whose name is these two joined, or NULL. */
tbe_status tbe_find_suffixed(const tbe_checkpoint *checkpoint, const char *name, const char *suffix,
                             const tbe_tensor **found);

/* A metadata key such as "source" is more often a note than a tensor's name. */
static inline bool tbe_is_plain_word(const char *name) { return !strpbrk(name, "." TBE_DIGITS); }

static inline bool tbe_may_be_note(const tbe_tensor *tensor) {
    return tensor->tied_to && tbe_is_plain_word(tensor->name);
}

#endif
