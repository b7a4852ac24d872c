#include "io/checkpoint.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "io/index.h"

int64_t tbe_find_tensor(const tbe_checkpoint *checkpoint, const char *name) {
    const tbe_tensor key = {.name = name};
    const tbe_tensor *found = bsearch(&key, checkpoint->tensors, (size_t)checkpoint->num_tensors,
                                      sizeof key, tbe_compare_tensor_names);
    return found ? found - checkpoint->tensors : -1;
}

tbe_status tbe_find_suffixed(const tbe_checkpoint *checkpoint, const char *name, const char *suffix,
                             const tbe_tensor **found) {
    char *joined = NULL;
    if (asprintf(&joined, "%s%s", name, suffix) < 0) {
        return tbe_no_memory();
    }
    const int64_t index = tbe_find_tensor(checkpoint, joined);
    free(joined);
    *found = index < 0 ? NULL : &checkpoint->tensors[index];
    return TBE_OK;
}

/* Takes every tensor or, with a weight map, each from the shard that the map gives it. */
static tbe_status gather_tensors(tbe_checkpoint *checkpoint, const json_t *weight_map,
                                 const json_t *shard_numbers) {
    const size_t most =
        weight_map ? json_object_size(weight_map) : (size_t)checkpoint->shards[0].num_tensors;
    checkpoint->tensors = calloc(most + 1, sizeof *checkpoint->tensors);
    if (!checkpoint->tensors) {
        return tbe_no_memory();
    }
    for (int64_t s = 0; s < checkpoint->num_shards; s++) {
        const tbe_shard *shard = &checkpoint->shards[s];
        for (const tbe_tensor *t = shard->tensors; t < shard->tensors + shard->num_tensors; t++) {
            const char *home = json_string_value(json_object_get(weight_map, t->name));
            if (!weight_map || tbe_json_count(json_object_get(shard_numbers, home)) == s) {
                checkpoint->tensors[checkpoint->num_tensors++] = *t;
            }
        }
    }
    qsort(checkpoint->tensors, (size_t)checkpoint->num_tensors, sizeof(tbe_tensor),
          tbe_compare_tensor_names);
    return TBE_OK;
}

static bool leaves_folder(const char *path) {
    for (const char *part = path; *part; part += strspn(part, "/\\")) {
        const size_t length = strcspn(part, "/\\");
        if (length == 2 && strncmp(part, "..", 2) == 0) {
            return true;
        }
        part += length;
    }
    return path[0] == '/';
}

/* Gives each shard's path a number. All are checked before any is opened. */
static tbe_status number_shards(json_t *weight_map, json_t *numbers) {
    const char *name = NULL;
    const json_t *value = NULL;
    json_object_foreach (weight_map, name, value) {
        const char *path = tbe_json_text(value);
        if (!path || path[0] == '\0') {
            return TBE_DAMAGED("it names no shard for tensor \"%s\"", tbe_show(name).text);
        }
        if (leaves_folder(path)) {
            return TBE_DAMAGED("the shard path \"%s\" leaves its folder", tbe_show(path).text);
        }
        const json_int_t next = (json_int_t)json_object_size(numbers);
        if (json_object_get(numbers, path)) {
            continue;
        }
        if (next == TBE_MAX_SHARDS) {
            return TBE_FAIL(TBE_TOO_LARGE, "its shards pass the limit of %d", TBE_MAX_SHARDS);
        }
        if (json_object_set_new(numbers, path, json_integer(next)) != 0) {
            return tbe_no_memory();
        }
    }
    return TBE_OK;
}

static tbe_status add_shard(tbe_checkpoint *checkpoint, const char *index_path, const char *name) {
    char path[PATH_MAX];
    if (!tbe_path_beside(index_path, name, path)) {
        return TBE_DAMAGED("its path is too long");
    }
    tbe_shard *shard = &checkpoint->shards[checkpoint->num_shards++];
    TBE_TRY(tbe_open_shard(path, shard));
    return tbe_read_shard(shard, &checkpoint->totals);
}

static tbe_status read_shards(tbe_checkpoint *checkpoint, const char *index_path,
                              json_t *weight_map, json_t *numbers) {
    if (json_object_size(weight_map) == 0) {
        return TBE_DAMAGED("it is JSON without a weight_map, so it is no checkpoint's index");
    }
    TBE_TRY(number_shards(weight_map, numbers));
    checkpoint->shards = calloc(json_object_size(numbers), sizeof *checkpoint->shards);
    if (!checkpoint->shards) {
        return tbe_no_memory();
    }
    const char *name = NULL;
    const json_t *value = NULL;
    json_object_foreach (numbers, name, value) {
        TBE_TRY_IN(add_shard(checkpoint, index_path, name), "shard \"%s\"", tbe_show(name).text);
    }
    TBE_TRY(gather_tensors(checkpoint, weight_map, numbers));
    json_object_foreach (weight_map, name, value) {
        if (tbe_find_tensor(checkpoint, name) < 0) {
            return TBE_DAMAGED("it puts tensor \"%s\" in shard \"%s\", which lacks it",
                               tbe_show(name).text, tbe_show(json_string_value(value)).text);
        }
    }
    return TBE_OK;
}

static tbe_status read_sharded(tbe_checkpoint *checkpoint, const char *index_path) {
    json_t *weight_map = json_object_get(checkpoint->index, "weight_map");
    json_t *numbers = json_object();
    const tbe_status status =
        numbers ? read_shards(checkpoint, index_path, weight_map, numbers) : tbe_no_memory();
    json_decref(numbers);
    return status;
}

/* Takes over `file` as the checkpoint's one shard. */
static tbe_status read_single(tbe_checkpoint *checkpoint, tbe_shard *file) {
    checkpoint->shards = calloc(1, sizeof *checkpoint->shards);
    if (!checkpoint->shards) {
        return tbe_no_memory();
    }
    checkpoint->shards[checkpoint->num_shards++] = *file;
    *file = (tbe_shard){.descriptor = -1};
    TBE_TRY(tbe_read_shard(checkpoint->shards, &checkpoint->totals));
    return gather_tensors(checkpoint, NULL, NULL);
}

static tbe_status read_either(const char *path, tbe_checkpoint *checkpoint, tbe_shard *file) {
    TBE_TRY(tbe_open_shard(path, file));
    checkpoint->about = file->about;
    TBE_TRY(tbe_read_index(file, &checkpoint->index));
    return checkpoint->index ? read_sharded(checkpoint, path) : read_single(checkpoint, file);
}

tbe_status tbe_open_checkpoint(const char *path, tbe_checkpoint *checkpoint) {
    tbe_shard file;
    const tbe_status status = read_either(path, checkpoint, &file);
    tbe_release_shard(&file);
    return status;
}

void tbe_release_checkpoint(tbe_checkpoint *checkpoint) {
    for (int64_t s = 0; s < checkpoint->num_shards; s++) {
        tbe_release_shard(&checkpoint->shards[s]);
    }
    free(checkpoint->shards);
    free(checkpoint->tensors);
    json_decref(checkpoint->index);
}
