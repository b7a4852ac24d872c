#include "io/selection.h"

#include <fnmatch.h>
#include <string.h>

#include "io/features.h"
#include "io/known_names.h"
#include "io/metadata.h"

typedef struct selection {
    const tbe_checkpoint *checkpoint;
    tbe_table_set candidates;
    int64_t *candidate_of; /* by tensor, counted from 1; 0 for none */
    int64_t *table_of;     /* by candidate, likewise */
    bool *is_recognised;   /* by candidate */
    tbe_table_set *chosen;
} selection;

/* Any other matrix may be a quantised table. To pass over one would shift the tables after it. */
static bool holds_indices(const tbe_tensor *tensor) {
    const bool is_integer = tensor->type[0] == 'I' || tensor->type[0] == 'U';
    return is_integer ? strcmp(tensor->type + 1, "8") != 0 : strcmp(tensor->type, "BOOL") == 0;
}

static tbe_status find_candidates(selection *s) {
    const tbe_checkpoint *checkpoint = s->checkpoint;
    TBE_TRY(tbe_read_metadata(checkpoint, &s->candidates));
    if (!s->candidates.features) {
        TBE_TRY(tbe_reserve_tables(&s->candidates, checkpoint->num_tensors));
        for (int64_t t = 0; t < checkpoint->num_tensors; t++) {
            if (checkpoint->tensors[t].rank == 2 && !holds_indices(&checkpoint->tensors[t])) {
                (void)tbe_add_table(&s->candidates, checkpoint, t);
            }
        }
    }
    const size_t count = (size_t)s->candidates.num_tables + 1;
    s->candidate_of = calloc((size_t)checkpoint->num_tensors + 1, sizeof *s->candidate_of);
    s->table_of = calloc(count, sizeof *s->table_of);
    s->is_recognised = calloc(count, sizeof *s->is_recognised);
    if (!s->candidate_of || !s->table_of || !s->is_recognised) {
        return tbe_no_memory();
    }
    for (int64_t k = 0; k < s->candidates.num_tables; k++) {
        const int64_t tensor = s->candidates.tensors[k];
        if (s->candidate_of[tensor]) {
            return TBE_DAMAGED("its metadata lists table \"%s\" twice",
                               tbe_show(checkpoint->tensors[tensor].name).text);
        }
        s->candidate_of[tensor] = k + 1;
    }
    return TBE_OK;
}

static tbe_status take(selection *s, int64_t candidate) {
    const int64_t index = s->candidates.tensors[candidate];
    const tbe_tensor *tensor = &s->checkpoint->tensors[index];
    if (tbe_tensor_dtype(tensor) < 0) {
        return TBE_FAIL(TBE_UNSUPPORTED, "table \"%s\" is %s, and must be F32, F16 or BF16",
                        tbe_show(tensor->name).text, tbe_show(tensor->type).text);
    }
    if (tensor->width < 1 || tensor->width > TBE_MAX_WIDTH) {
        return TBE_FAIL(TBE_UNSUPPORTED, "table \"%s\" has width %" PRId64 ", outside [1, %d]",
                        tbe_show(tensor->name).text, tensor->width, TBE_MAX_WIDTH);
    }
    *tbe_add_table(s->chosen, s->checkpoint, index) = s->candidates.tables[candidate];
    s->table_of[candidate] = s->chosen->num_tables;
    return TBE_OK;
}

static tbe_status take_default(selection *s) {
    const bool is_saved = s->candidates.features;
    if (!is_saved) {
        TBE_TRY(tbe_recognise_tables(s->checkpoint, &s->candidates, s->is_recognised));
    }
    for (int64_t k = 0; k < s->candidates.num_tables; k++) {
        TBE_TRY(is_saved || s->is_recognised[k] ? take(s, k) : TBE_OK);
    }
    return TBE_OK;
}

/* A name comes before a pattern, so that one with a bracket or a star needs no escaping. */
static tbe_status take_matches(selection *s, const char *wanted) {
    const int64_t tensor = tbe_find_tensor(s->checkpoint, wanted);
    const int64_t named = tensor < 0 ? -1 : s->candidate_of[tensor] - 1;
    if (named >= 0) {
        return s->table_of[named] ? TBE_INVALID("\"%s\" is chosen twice", tbe_show(wanted).text)
                                  : take(s, named);
    }
    bool matches = false;
    for (int64_t k = 0; k < s->candidates.num_tables; k++) {
        if (fnmatch(wanted, s->checkpoint->tensors[s->candidates.tensors[k]].name, 0) == 0) {
            matches = true;
            TBE_TRY(s->table_of[k] ? TBE_OK : take(s, k));
        }
    }
    if (matches) {
        return TBE_OK;
    }
    tbe_set_error(tensor < 0 ? "no table matches \"%s\"" : "tensor \"%s\" is not a table",
                  tbe_show(wanted).text);
    tbe_list_candidates(s->checkpoint, &s->candidates);
    return TBE_INVALID_ARGUMENT;
}

/* Saved features keep their order, unless each table has its own: those follow their tables. */
static tbe_status take_features(selection *s) {
    const tbe_table_set *saved = &s->candidates;
    tbe_table_set *chosen = s->chosen;
    TBE_TRY(tbe_reserve_features(chosen, saved->num_features + chosen->num_tables));
    const bool follow_tables =
        tbe_has_feature_per_table(saved->features, saved->num_features, saved->num_tables);
    for (int64_t f = 0; f < saved->num_features; f++) {
        tbe_feature feature = saved->features[f];
        feature.table = s->table_of[feature.table] - 1;
        if (feature.table >= 0) {
            chosen->features[follow_tables ? feature.table : chosen->num_features] = feature;
            chosen->num_features++;
        }
    }
    if (chosen->num_features == 0) {
        for (int64_t t = 0; t < chosen->num_tables; t++) {
            chosen->features[t] = (tbe_feature){sizeof(tbe_feature), TBE_POOL_SUM, t};
        }
        chosen->num_features = chosen->num_tables;
    }
    return TBE_OK;
}

static tbe_status choose(selection *s, const tbe_open_options *options) {
    TBE_TRY(find_candidates(s));
    TBE_TRY(tbe_reserve_tables(s->chosen, s->candidates.num_tables));
    if (options->num_tables == 0) {
        TBE_TRY(take_default(s));
    }
    for (int64_t i = 0; i < options->num_tables; i++) {
        TBE_TRY(take_matches(s, options->tables[i]));
    }
    return take_features(s);
}

tbe_status tbe_choose_tables(const tbe_checkpoint *checkpoint, const tbe_open_options *options,
                             tbe_table_set *chosen) {
    selection s = {.checkpoint = checkpoint, .chosen = chosen};
    const tbe_status status = choose(&s, options);
    tbe_release_table_set(&s.candidates);
    free(s.candidate_of);
    free(s.table_of);
    free(s.is_recognised);
    return status;
}
