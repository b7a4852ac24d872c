#include "io/selection.h"

#include <fnmatch.h>
#include <string.h>

#include "io/features.h"
#include "io/known_names.h"
#include "io/numbering.h"
#include "io/partial.h"

typedef struct selection {
    const tbe_checkpoint *checkpoint;
    tbe_table_set candidates;
    int64_t *candidate_of;  /* by tensor, counted from 1; 0 for none */
    int64_t *table_of;      /* by candidate, likewise */
    int64_t *table_of_data; /* by the tensor that holds the data, likewise */
    bool *is_recognised;    /* by candidate */
    const char **matched;   /* the names that the latest pattern, or the default, gave */
    tbe_table_set *chosen;
} selection;

/* Any other matrix may be a quantised table. To pass over one would shift the tables after it. */
static bool holds_indices(const tbe_tensor *tensor) {
    const bool is_integer = tensor->type[0] == 'I' || tensor->type[0] == 'U';
    return is_integer ? strcmp(tensor->type + 1, "8") != 0 : strcmp(tensor->type, "BOOL") == 0;
}

static bool is_saved(const selection *s) { return s->candidates.features; }

static tbe_status find_candidates(selection *s) {
    const tbe_checkpoint *checkpoint = s->checkpoint;
    if (!is_saved(s)) {
        TBE_TRY(tbe_reserve_tables(&s->candidates, checkpoint->num_tensors));
        for (int64_t t = 0; t < checkpoint->num_tensors; t++) {
            const tbe_tensor *tensor = &checkpoint->tensors[t];
            bool is_scaling = false;
            TBE_TRY(tbe_is_named_as_scaling(checkpoint, tensor, &is_scaling));
            if (tensor->rank == 2 && !holds_indices(tensor) && !is_scaling) {
                (void)tbe_add_table(&s->candidates, checkpoint, t);
            }
        }
    }
    const size_t count = (size_t)s->candidates.num_tables + 1;
    s->candidate_of = calloc((size_t)checkpoint->num_tensors + 1, sizeof *s->candidate_of);
    s->table_of = calloc(count, sizeof *s->table_of);
    s->is_recognised = calloc(count, sizeof *s->is_recognised);
    s->table_of_data = calloc((size_t)checkpoint->num_tensors + 1, sizeof *s->table_of_data);
    s->matched = calloc(count, sizeof *s->matched);
    if (!s->candidate_of || !s->table_of || !s->is_recognised || !s->table_of_data || !s->matched) {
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
    const bool has_floats = tbe_tensor_dtype(tensor) >= 0;
    if (!has_floats && !tbe_holds_bytes(tensor)) {
        return TBE_FAIL(TBE_UNSUPPORTED, "table \"%s\" is %s, and must be F32, F16 or BF16",
                        tbe_show(tensor->name).text, tbe_show(tensor->type).text);
    }
    if (has_floats && (tensor->width < 1 || tensor->width > TBE_MAX_WIDTH)) {
        return TBE_FAIL(TBE_UNSUPPORTED, "table \"%s\" has width %" PRId64 ", outside [1, %d]",
                        tbe_show(tensor->name).text, tensor->width, TBE_MAX_WIDTH);
    }
    tbe_table_set *chosen = s->chosen;
    /* Each name of other people's tables is a feature, and tied names share a table. */
    const bool is_tied = tensor->tied_to && !is_saved(s);
    int64_t *table =
        &s->table_of_data[is_tied ? tbe_find_tensor(s->checkpoint, tensor->tied_to) : index];
    if (*table == 0) {
        chosen->records[chosen->num_tables] = s->candidates.records[candidate];
        *tbe_add_table(chosen, s->checkpoint, index) = s->candidates.tables[candidate];
        *table = chosen->num_tables;
    }
    s->table_of[candidate] = *table;
    if (!is_saved(s)) {
        chosen->features[chosen->num_features++] =
            (tbe_feature){sizeof(tbe_feature), TBE_POOL_SUM, *table - 1};
    }
    return TBE_OK;
}

/* A refusal that asks for exact names shows them. */
static tbe_status with_candidates(const selection *s, tbe_status status) {
    if (status == TBE_AMBIGUOUS_FILE) {
        tbe_list_candidates(s->checkpoint, &s->candidates);
    }
    return status;
}

static tbe_status take_default(selection *s) {
    if (!is_saved(s)) {
        TBE_TRY(tbe_recognise_tables(s->checkpoint, &s->candidates, s->is_recognised));
    }
    int64_t count = 0;
    for (int64_t k = 0; k < s->candidates.num_tables; k++) {
        if (is_saved(s) || s->is_recognised[k]) {
            TBE_TRY(take(s, k));
            s->matched[count++] = tbe_tensor_of(s->checkpoint, &s->candidates, k)->name;
        }
    }
    /* A saved file lists its own tables, and a file's only tensor may have any name. */
    const size_t stem = is_saved(s) || count == 0 ? 0 : tbe_stem_length(s->matched[0]);
    return stem > 0 ? with_candidates(
                          s, tbe_check_numbering(s->checkpoint, s->matched, count, NULL, stem))
                    : TBE_OK;
}

static tbe_status check_none_is_passed_over(const selection *s, const char *pattern,
                                            int64_t num_matched) {
    for (int64_t t = 0; t < s->checkpoint->num_tensors; t++) {
        const tbe_tensor *tensor = &s->checkpoint->tensors[t];
        if (!s->candidate_of[t] && tbe_is_named_as_table(tensor) &&
            fnmatch(pattern, tensor->name, 0) == 0) {
            return tbe_refuse_gap(tensor->name, tensor);
        }
    }
    return tbe_check_numbering(s->checkpoint, s->matched, num_matched, pattern, 0);
}

/* "source": "emb.weight" could be either, and a guess would add or drop a feature. */
static tbe_status refuse_tie_or_note(const tbe_tensor *tensor) {
    return TBE_FAIL(TBE_AMBIGUOUS_FILE,
                    "its metadata \"%s\": \"%s\" may be a tied table or a note, so list the "
                    "tables by their exact names",
                    tbe_show(tensor->name).text, tbe_show(tensor->tied_to).text);
}

static tbe_status take_pattern(selection *s, const char *pattern) {
    int64_t count = 0;
    for (int64_t k = 0; k < s->candidates.num_tables; k++) {
        const tbe_tensor *tensor = tbe_tensor_of(s->checkpoint, &s->candidates, k);
        if (fnmatch(pattern, tensor->name, 0) != 0) {
            continue;
        }
        if (!is_saved(s) && !s->table_of[k] && tbe_may_be_note(tensor)) {
            return with_candidates(s, refuse_tie_or_note(tensor));
        }
        s->matched[count++] = tensor->name;
        TBE_TRY(s->table_of[k] ? TBE_OK : take(s, k));
    }
    if (count > 0) {
        return is_saved(s) ? TBE_OK
                           : with_candidates(s, check_none_is_passed_over(s, pattern, count));
    }
    const int64_t tensor = tbe_find_tensor(s->checkpoint, pattern);
    const bool is_tensor = tensor >= 0 && !tbe_is_absent(&s->checkpoint->tensors[tensor]);
    tbe_set_error(is_tensor ? "tensor \"%s\" is not a table" : "no table matches \"%s\"",
                  tbe_show(pattern).text);
    tbe_list_candidates(s->checkpoint, &s->candidates);
    return TBE_INVALID_ARGUMENT;
}

/* -1 for a pattern, or for a name that is no candidate's. */
static int64_t find_candidate(const selection *s, const char *name) {
    const int64_t tensor = tbe_find_tensor(s->checkpoint, name);
    return tensor < 0 ? -1 : s->candidate_of[tensor] - 1;
}

/* A name comes before a pattern, so that one with a bracket or a star needs no escaping. */
static tbe_status take_matches(selection *s, const char *wanted) {
    const int64_t named = find_candidate(s, wanted);
    if (named < 0) {
        return take_pattern(s, wanted);
    }
    return s->table_of[named] ? TBE_INVALID("\"%s\" is chosen twice", tbe_show(wanted).text)
                              : take(s, named);
}

/* Saved features keep their order, unless each table has its own: those follow their tables. */
static void take_saved_features(selection *s) {
    const tbe_table_set *saved = &s->candidates;
    tbe_table_set *chosen = s->chosen;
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
}

static bool lists_exact_names(const selection *s, const tbe_open_options *options) {
    for (int64_t i = 0; i < options->num_tables; i++) {
        if (find_candidate(s, options->tables[i]) < 0) {
            return false;
        }
    }
    return options->num_tables > 0;
}

static tbe_status choose(selection *s, const tbe_open_options *options) {
    TBE_TRY(find_candidates(s));
    s->chosen->is_from_saved_file = is_saved(s);
    if (!is_saved(s) && !lists_exact_names(s, options)) {
        TBE_TRY(with_candidates(s, tbe_check_whole(s->checkpoint)));
    }
    TBE_TRY(tbe_reserve_tables(s->chosen, s->candidates.num_tables));
    TBE_TRY(tbe_reserve_features(s->chosen, s->candidates.num_features + s->candidates.num_tables));
    if (options->num_tables == 0) {
        TBE_TRY(take_default(s));
    }
    for (int64_t i = 0; i < options->num_tables; i++) {
        TBE_TRY(take_matches(s, options->tables[i]));
    }
    if (is_saved(s)) {
        take_saved_features(s);
    }
    return TBE_OK;
}

tbe_status tbe_choose_tables(const tbe_checkpoint *checkpoint, tbe_table_set *saved,
                             const tbe_open_options *options, tbe_table_set *chosen) {
    selection s = {checkpoint, *saved, .chosen = chosen};
    *saved = (tbe_table_set){0};
    const tbe_status status = choose(&s, options);
    tbe_release_table_set(&s.candidates);
    free(s.candidate_of);
    free(s.table_of);
    free(s.table_of_data);
    free(s.is_recognised);
    free(s.matched);
    return status;
}
