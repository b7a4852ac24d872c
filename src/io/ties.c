#include "io/ties.h"

#include <stdlib.h>
#include <string.h>

#include "io/metadata.h"

/* New tensors wait past the checkpoint's count, where a search does not see them. */
typedef struct additions {
    const tbe_checkpoint *checkpoint;
    tbe_tensor *tensors;
    int64_t count;
} additions;

static tbe_tensor absent(const char *name) { return (tbe_tensor){.name = name, .type = ""}; }

static void add_from_metadata(additions *added, json_t *metadata) {
    const char *name = NULL;
    const json_t *value = NULL;
    json_object_foreach (metadata, name, value) {
        const char *kept_name = tbe_json_text(value);
        if (!kept_name || tbe_is_own_key(name) || tbe_find_tensor(added->checkpoint, name) >= 0) {
            continue;
        }
        const int64_t kept = tbe_find_tensor(added->checkpoint, kept_name);
        if (kept >= 0) {
            tbe_tensor *tie = &added->tensors[added->count++];
            *tie = added->checkpoint->tensors[kept];
            tie->tied_to = tie->name;
            tie->name = name;
        } else if (!tbe_is_plain_word(name)) {
            added->tensors[added->count++] = absent(name);
        }
    }
}

static void add_unlisted(additions *added, const tbe_shard *shard) {
    for (const tbe_tensor *t = shard->tensors; t < shard->tensors + shard->num_tensors; t++) {
        if (tbe_find_tensor(added->checkpoint, t->name) < 0) {
            added->tensors[added->count++] = absent(t->name);
        }
    }
}

/* Shards may repeat a name. Where they disagree about it, it has no tensor. */
static void merge_repeats(additions *added) {
    qsort(added->tensors, (size_t)added->count, sizeof(tbe_tensor), tbe_compare_tensor_names);
    int64_t distinct = 0;
    for (const tbe_tensor *t = added->tensors; t < added->tensors + added->count; t++) {
        if (distinct == 0 || strcmp(added->tensors[distinct - 1].name, t->name) != 0) {
            added->tensors[distinct++] = *t;
        } else if (added->tensors[distinct - 1].tied_to != t->tied_to) {
            added->tensors[distinct - 1] = absent(t->name);
        }
    }
    added->count = distinct;
}

tbe_status tbe_add_mentioned_tensors(tbe_checkpoint *checkpoint) {
    json_t *index_metadata = json_object_get(checkpoint->index, "metadata");
    size_t most = json_object_size(index_metadata) + (size_t)checkpoint->totals.metadata_entries;
    for (int64_t s = 0; s < checkpoint->num_shards; s++) {
        most += (size_t)checkpoint->shards[s].num_tensors;
    }
    tbe_tensor *tensors = realloc(checkpoint->tensors, (most + 1) * sizeof *tensors);
    if (!tensors) {
        return tbe_no_memory();
    }
    checkpoint->tensors = tensors;
    additions added = {checkpoint, tensors + checkpoint->num_tensors, 0};
    add_from_metadata(&added, index_metadata);
    for (int64_t s = 0; s < checkpoint->num_shards; s++) {
        add_from_metadata(&added, checkpoint->shards[s].metadata);
        if (checkpoint->index) {
            add_unlisted(&added, &checkpoint->shards[s]);
        }
    }
    if (added.count > 0) {
        merge_repeats(&added);
        checkpoint->num_tensors += added.count;
        qsort(tensors, (size_t)checkpoint->num_tensors, sizeof *tensors, tbe_compare_tensor_names);
    }
    return TBE_OK;
}
