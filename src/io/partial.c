#include "io/partial.h"

#include <ctype.h>
#include <dirent.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "io/index.h"

static const char separators[] = "-_.";

/* What a name such as "model-00002-of-00003.safetensors" says. */
typedef struct shard_name {
    int stem_length; /* of "model" */
    int64_t total;   /* 0 for any other name */
} shard_name;

/* Folds and epochs are named "3-of-5" too. Tools pad a shard's numbers, or call it what it is. */
static bool is_named_as_shard(const char *name, int stem_length, const char *total) {
    static const char *const words[] = {"model", "shard", "part"};
    bool has_word = false;
    for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
        const int length = (int)strlen(words[i]);
        has_word |= stem_length >= length &&
                    strncasecmp(name + stem_length - length, words[i], (size_t)length) == 0;
    }
    return has_word || strncmp(total, "00", 2) == 0;
}

static shard_name read_shard_name(const char *name) {
    for (const char *at = name; *at;) {
        const char *number = at + strcspn(at, TBE_DIGITS);
        at = number + strspn(number, TBE_DIGITS);
        const char *of = at + strspn(at, separators);
        if (strncasecmp(of, "of", 2) != 0) {
            continue;
        }
        const char *total = of + 2 + strspn(of + 2, separators);
        const bool is_separated = number > name && strchr(separators, number[-1]);
        const int stem_length = (int)(number - name) - is_separated;
        if (isdigit((unsigned char)*total) && is_named_as_shard(name, stem_length, total)) {
            return (shard_name){stem_length, strtoll(total, NULL, 10)};
        }
    }
    return (shard_name){0};
}

static bool lists_among_others(json_t *weight_map, const char *shard) {
    bool lists_it = false;
    bool lists_another = false;
    const char *tensor = NULL;
    const json_t *value = NULL;
    json_object_foreach (weight_map, tensor, value) {
        const char *home = tbe_json_text(value);
        if (home) {
            const bool is_it = strcmp(strncmp(home, "./", 2) == 0 ? home + 2 : home, shard) == 0;
            lists_it |= is_it;
            lists_another |= !is_it;
        }
    }
    return lists_it && lists_another;
}

/* A neighbour that cannot be read is no fault of the file that is being opened. */
static bool is_index_of(const char *shard_path, const char *neighbour) {
    char path[PATH_MAX];
    if (fnmatch("*index*.json", neighbour, 0) != 0 ||
        !tbe_path_beside(shard_path, neighbour, path)) {
        return false;
    }
    tbe_shard file;
    json_t *index = NULL;
    const bool lists =
        tbe_open_shard(path, &file) == TBE_OK && tbe_read_index(&file, &index) == TBE_OK &&
        lists_among_others(json_object_get(index, "weight_map"), tbe_base_name(shard_path));
    json_decref(index);
    tbe_release_shard(&file);
    return lists;
}

static bool find_index_beside(const char *shard_path, tbe_shown *index) {
    char path[PATH_MAX];
    DIR *folder = tbe_path_beside(shard_path, ".", path) ? opendir(path) : NULL;
    if (!folder) {
        return false;
    }
    char message[TBE_MESSAGE_BYTES];
    (void)snprintf(message, sizeof message, "%s", tbe_last_error());
    const struct dirent *entry = readdir(folder);
    while (entry && !is_index_of(shard_path, entry->d_name)) {
        entry = readdir(folder);
    }
    const bool is_found = entry;
    if (is_found) {
        *index = tbe_show(entry->d_name);
    }
    (void)closedir(folder);
    tbe_set_error("%s", message);
    return is_found;
}

bool tbe_is_lone_shard(const tbe_checkpoint *checkpoint, tbe_shown *index) {
    if (checkpoint->index) {
        return false;
    }
    const char *path = checkpoint->shards[0].path;
    if (find_index_beside(path, index)) {
        return true;
    }
    const char *name = tbe_base_name(path);
    const shard_name parts = read_shard_name(name);
    char usual[sizeof *index];
    const bool has_extension = memmem(name, (size_t)parts.stem_length, ".safetensors", 12);
    (void)snprintf(usual, sizeof usual, "%.*s%s.index.json", parts.stem_length, name,
                   has_extension ? "" : ".safetensors");
    *index = tbe_show(usual);
    return parts.total > 1;
}

tbe_status tbe_check_whole(const tbe_checkpoint *checkpoint) {
    tbe_shown index;
    if (tbe_is_lone_shard(checkpoint, &index)) {
        return TBE_FAIL(TBE_AMBIGUOUS_FILE,
                        "it is one shard of a checkpoint, and the others may hold tables too. Open "
                        "the index, \"%s\", or list this shard's tables by their exact names",
                        index.text);
    }
    for (int64_t s = 0; s < checkpoint->num_shards; s++) {
        const char *name = tbe_base_name(checkpoint->shards[s].path);
        const int64_t total = read_shard_name(name).total;
        if (total > checkpoint->num_shards) {
            return TBE_FAIL(TBE_AMBIGUOUS_FILE,
                            "\"%s\" is one of %" PRId64 " shards, and the index lists %" PRId64
                            ". Mend the index, or list the tables by their exact names",
                            tbe_show(name).text, total, checkpoint->num_shards);
        }
    }
    return TBE_OK;
}
