/* What this library adds to a safetensors file. docs/files.md defines it. */
#ifndef TBE_IO_METADATA_H
#define TBE_IO_METADATA_H

#include "io/contents.h"
#include "io/table_set.h"

/* NULL without memory. */
json_t *tbe_write_metadata(const tbe_contents *contents, const json_t *names);

/* The path by which a delta names its base, valid as long as the checkpoint. NULL for any other. */
tbe_status tbe_read_base_path(const tbe_checkpoint *checkpoint, const char **path);

/* A delta needs its `base`, whose tensors the tables then are; otherwise that is NULL. Leaves
 * `saved` empty for a file from elsewhere. Release it whether this fails or not. */
tbe_status tbe_read_metadata(const tbe_checkpoint *checkpoint, const tbe_checkpoint *base,
                             tbe_table_set *saved);

bool tbe_is_own_key(const char *key);

/* Whether a copy of the tables would lose somebody's notes. */
bool tbe_has_other_metadata(const tbe_shard *shard);

#endif
