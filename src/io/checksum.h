/* A table's checksum: XXH3's 64 bits, over its bytes as a whole file holds them. */
#ifndef TBE_IO_CHECKSUM_H
#define TBE_IO_CHECKSUM_H

#include "io/safetensors.h"

typedef struct tbe_checksum {
    uint64_t value;
    bool is_known;
} tbe_checksum;

typedef struct tbe_hasher tbe_hasher;

/* Starts afresh, and makes the hasher if `*hasher` is NULL. */
tbe_status tbe_start_hash(tbe_hasher **hasher);
void tbe_add_to_hash(tbe_hasher *hasher, const void *data, size_t bytes);
uint64_t tbe_hash_so_far(const tbe_hasher *hasher);
void tbe_release_hasher(tbe_hasher *hasher);

/* Reads all of its data. */
tbe_status tbe_hash_tensor(const tbe_tensor *tensor, uint64_t *value);

/* As text of one length whatever the value, so that a header's size is known before the data is.
 * NULL without memory. */
json_t *tbe_checksum_to_json(uint64_t value);

/* The checksum is unknown if `entry` lacks the key. */
tbe_status tbe_read_checksum(const json_t *entry, const char *key, tbe_checksum *checksum);

#endif
