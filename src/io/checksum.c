#include "io/checksum.h"

#include <stdlib.h>

/* Compiled in from its header, so that programs need no further library. */
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "core/compiler.h"

enum { HEX_DIGITS = 16, BLOCK_BYTES = 256 << 10 };

tbe_status tbe_start_hash(tbe_hasher **hasher) {
    XXH3_state_t *state = *hasher ? (XXH3_state_t *)*hasher : XXH3_createState();
    if (!state) {
        return tbe_no_memory();
    }
    (void)XXH3_64bits_reset(state);
    *hasher = (tbe_hasher *)state;
    return TBE_OK;
}

void tbe_add_to_hash(tbe_hasher *hasher, const void *data, size_t bytes) {
    (void)XXH3_64bits_update((XXH3_state_t *)hasher, data, bytes);
}

uint64_t tbe_hash_so_far(const tbe_hasher *hasher) {
    return XXH3_64bits_digest((const XXH3_state_t *)hasher);
}

void tbe_release_hasher(tbe_hasher *hasher) { (void)XXH3_freeState((XXH3_state_t *)hasher); }

static tbe_status hash_blocks(const tbe_tensor *tensor, tbe_hasher *hasher, char *block) {
    const int64_t total = tbe_tensor_bytes(tensor);
    for (int64_t start = 0; start < total; start += BLOCK_BYTES) {
        const size_t bytes = (size_t)tbe_min(BLOCK_BYTES, total - start);
        TBE_TRY(tbe_read_tensor(tensor, start, block, bytes));
        tbe_add_to_hash(hasher, block, bytes);
    }
    return TBE_OK;
}

tbe_status tbe_hash_tensor(const tbe_tensor *tensor, uint64_t *value) {
    tbe_hasher *hasher = NULL;
    TBE_TRY(tbe_start_hash(&hasher));
    char *block = malloc((size_t)tbe_min(BLOCK_BYTES, tbe_tensor_bytes(tensor) + 1));
    const tbe_status status = block ? hash_blocks(tensor, hasher, block) : tbe_no_memory();
    *value = tbe_hash_so_far(hasher);
    free(block);
    tbe_release_hasher(hasher);
    return status;
}

json_t *tbe_checksum_to_json(uint64_t value) {
    return json_sprintf("%0*" PRIx64, HEX_DIGITS, value);
}

tbe_status tbe_read_checksum(const json_t *entry, const char *key, tbe_checksum *checksum) {
    const json_t *value = json_object_get(entry, key);
    const char *text = tbe_json_text(value);
    if (value && (!text || strspn(text, "0123456789abcdef") != HEX_DIGITS || text[HEX_DIGITS])) {
        return TBE_DAMAGED("its %s is not %d hexadecimal digits", key, HEX_DIGITS);
    }
    *checksum = (tbe_checksum){text ? strtoull(text, NULL, 16) : 0, text != NULL};
    return TBE_OK;
}
