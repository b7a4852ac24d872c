#include "io/known_names.h"

#include <stdio.h>
#include <string.h>

/* A list stops here, which leaves room in the message for its last entry and for the path. */
enum { MOST_LISTED_BYTES = TBE_MESSAGE_BYTES - 3 * (int)sizeof(tbe_shown) };

static const char suffix[] = ".weight";

/* A table's name is STEM + TABLE + ".weight", and its stem ends in one of the collections' names.
 * Returns the stem's length, or 0 for any other name. */
static size_t stem_length(const char *name) {
    static const char *const collections[] = {"embedding_bags.", "embeddings.", "emb_l."};
    const char *end = strrchr(name, '.');
    const char *dot =
        end && strcmp(end, suffix) == 0 ? memrchr(name, '.', (size_t)(end - name)) : 0;
    for (size_t i = 0; dot && i < sizeof collections / sizeof *collections; i++) {
        const size_t stem = (size_t)(dot + 1 - name);
        const size_t length = strlen(collections[i]);
        if (stem >= length && strncmp(name + stem - length, collections[i], length) == 0 &&
            (stem == length || name[stem - length - 1] == '.')) {
            return stem;
        }
    }
    return 0;
}

static const tbe_tensor *tensor_of(const tbe_checkpoint *checkpoint, const tbe_table_set *set,
                                   int64_t k) {
    return &checkpoint->tensors[set->tensors[k]];
}

void tbe_list_candidates(const tbe_checkpoint *checkpoint, const tbe_table_set *candidates) {
    tbe_extend_error(candidates->num_tables ? ". The candidates are:" : ". It holds no matrix");
    for (int64_t k = 0; k < candidates->num_tables; k++) {
        if (strlen(tbe_last_error()) > MOST_LISTED_BYTES) {
            tbe_extend_error("\n  and %" PRId64 " more", candidates->num_tables - k);
            return;
        }
        const tbe_tensor *tensor = tensor_of(checkpoint, candidates, k);
        tbe_extend_error("\n  %s  (%" PRId64 " x %" PRId64 ")", tbe_show(tensor->name).text,
                         tensor->rows, tensor->width);
    }
}

/* Candidates are sorted by name, so a collection's are together. Returns the number of
 * collections, and lists their patterns in the message if `lists`. */
static int64_t scan_collections(const tbe_checkpoint *checkpoint, const tbe_table_set *candidates,
                                bool *is_table, bool lists) {
    int64_t count = 0;
    const char *previous = "";
    for (int64_t k = 0; k < candidates->num_tables; k++) {
        const char *name = tensor_of(checkpoint, candidates, k)->name;
        const size_t stem = stem_length(name);
        is_table[k] = stem > 0;
        if (stem == 0 || (stem == stem_length(previous) && strncmp(name, previous, stem) == 0)) {
            continue;
        }
        count++;
        previous = name;
        if (lists && strlen(tbe_last_error()) <= MOST_LISTED_BYTES) {
            char pattern[sizeof(tbe_shown)];
            (void)snprintf(pattern, sizeof pattern, "%.*s*%s", (int)stem, name, suffix);
            tbe_extend_error("\n  %s", tbe_show(pattern).text);
        }
    }
    return count;
}

/* A matrix in the one collection that is neither a table nor a table's optimizer state, such as
 * half of a compressed table. To leave it out would shift the tables after it. */
static const char *find_stray(const tbe_checkpoint *checkpoint, const tbe_table_set *candidates,
                              const bool *is_table) {
    int64_t first = 0;
    while (!is_table[first]) {
        first++;
    }
    const char *table = tensor_of(checkpoint, candidates, first)->name;
    const size_t stem = stem_length(table);
    for (int64_t k = 0; k < candidates->num_tables; k++) {
        const char *name = tensor_of(checkpoint, candidates, k)->name;
        if (!is_table[k] && strncmp(name, table, stem) == 0 && strchr(name + stem, '.') &&
            !strstr(name + stem, ".weight.")) {
            return name;
        }
    }
    return NULL;
}

static bool has_flat_tables(const tbe_checkpoint *checkpoint) {
    for (int64_t t = 0; t < checkpoint->num_tensors; t++) {
        const char *dot = strrchr(checkpoint->tensors[t].name, '.');
        if (strcmp(dot ? dot + 1 : checkpoint->tensors[t].name, "weights_offsets") == 0) {
            return true;
        }
    }
    return false;
}

tbe_status tbe_recognise_tables(const tbe_checkpoint *checkpoint, const tbe_table_set *candidates,
                                bool *is_table) {
    if (candidates->num_tables == 1 && checkpoint->num_tensors == 1) {
        is_table[0] = true;
        return TBE_OK;
    }
    const int64_t collections = scan_collections(checkpoint, candidates, is_table, false);
    if (collections == 1) {
        const char *stray = find_stray(checkpoint, candidates, is_table);
        if (!stray) {
            return TBE_OK;
        }
        tbe_set_error("\"%s\" lies among the tables and is not named as one, so choose the tables "
                      "by name or pattern",
                      tbe_show(stray).text);
        tbe_list_candidates(checkpoint, candidates);
    } else if (collections == 0 && has_flat_tables(checkpoint)) {
        return TBE_DAMAGED("it holds the flat state dict of a DenseTBE or of FBGEMM's module. Load "
                           "that into a DenseTBE, and write the tables with its save()");
    } else if (candidates->num_tables == 0) {
        return TBE_DAMAGED("it holds no matrix that could be a table");
    } else if (collections == 0) {
        tbe_set_error(
            "no tensor is named as TorchRec or DLRM names tables, so choose the tables by "
            "name or pattern");
        tbe_list_candidates(checkpoint, candidates);
    } else {
        tbe_set_error("it has %" PRId64 " collections of tables, so choose the tables by name or "
                      "pattern. The candidates are:",
                      collections);
        (void)scan_collections(checkpoint, candidates, is_table, true);
    }
    return TBE_AMBIGUOUS_FILE;
}
