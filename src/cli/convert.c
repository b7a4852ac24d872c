/* tbe convert */
#include "cli/commands.h"
#include "cli/exits.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/report.h"
#include "io/patterns.h"

/* The item for the index-th of `count` things, or NULL if the option was not given. */
static const char *item_for(const item_list *list, int64_t index, int64_t count, const char *option,
                            const char *thing) {
    if (list->count > 1 && list->count != count) {
        fail(EXIT_USAGE,
             "%s has %" PRId64 " values for %" PRId64 " %s%s. Give one for all, or one each",
             option, list->count, count, thing, count > 1 ? "s" : "");
    }
    return list->count == 0 ? NULL : list->items[list->count == 1 ? 0 : index];
}

static _Noreturn void refuse_pattern(const input *in, const char *pattern) {
    fail(EXIT_USAGE,
         "--dtype: no table matches \"%s\"%s. The first is called \"%s\", and tbe info lists them "
         "all",
         tbe_show(pattern).text, strchr(pattern, '=') ? ". Repeat the option for each pattern" : "",
         tbe_show(in->names[0]).text);
}

/* From the last setting to the first, each takes the tables that are left. */
static void set_dtypes(const setting_list *settings, const input *in, tbe_table *tables) {
    for (int64_t i = settings->count - 1; i >= 0; i--) {
        const setting s = settings->items[i];
        const tbe_pattern pattern = tbe_pattern_among(s.pattern, in->names, in->spec.num_tables);
        bool matches = false;
        bool has_effect = false;
        for (int64_t t = 0; t < in->spec.num_tables; t++) {
            if (!tbe_matches(pattern, in->names[t])) {
                continue;
            }
            if (!(tables[t].flags & TBE_HAS_DTYPE)) {
                tables[t].flags |= TBE_HAS_DTYPE;
                tables[t].dtype = (tbe_dtype)s.value;
            }
            matches = true;
            has_effect |= tables[t].dtype == s.value;
        }
        if (!matches) {
            refuse_pattern(in, s.pattern);
        }
        if (s.pattern && !has_effect) {
            fail(EXIT_USAGE,
                 "--dtype: later patterns override \"%s\" for every table. The last match counts, "
                 "so put it after them",
                 tbe_show(s.pattern).text);
        }
    }
}

/* The input's spec, as the options change it. */
static tbe_layout_spec output_spec(const arguments *given, const input *in) {
    tbe_layout_spec spec = in->spec;
    static tbe_table *tables; /* these two last until the program ends */
    static tbe_feature *features;
    tables = allocate((size_t)spec.num_tables, sizeof *tables);
    features = allocate((size_t)spec.num_features, sizeof *features);
    for (int64_t t = 0; t < spec.num_tables; t++) {
        const char *item =
            item_for(&given->padding_ids, t, spec.num_tables, "--padding-id", "table");
        tables[t] = spec.tables[t];
        if (item && is_none(item)) {
            tables[t].flags = 0;
            tables[t].padding_id = 0;
        } else if (item) {
            tables[t].flags = TBE_HAS_PADDING_ID;
            tables[t].padding_id = read_integer(item, "--padding-id takes 64-bit integers or none");
        }
    }
    for (int64_t f = 0; f < spec.num_features; f++) {
        const char *item = item_for(&given->poolings, f, spec.num_features, "--pooling", "feature");
        features[f] = spec.features[f];
        if (item) {
            features[f].pooling =
                read_pooling(item, true, "--pooling takes sum, mean, max or none");
        }
    }
    set_dtypes(&given->dtypes, in, tables);
    spec.dtype = TBE_OWN_DTYPES;
    spec.tables = tables;
    spec.features = features;
    return spec;
}

static void check_options(const arguments *given) {
    if (given->budget >= 0 && given->base) {
        fail(EXIT_USAGE, "--budget picks the types, and with --base they have to be the base's; "
                         "give those with --dtype");
    }
    if (given->budget >= 0 && given->dtypes.count > 0 && !given->dtypes.items[0].pattern) {
        fail(EXIT_USAGE, "--budget picks the types, so beside it --dtype takes only PATTERN=TYPE");
    }
}

/* Folding a delta needs no option. */
static void check_has_work(const arguments *given, const input *in) {
    if (given->dtypes.count == 0 && given->budget < 0 && given->packings.count == 0 &&
        !given->base && !in->base) {
        fail(EXIT_USAGE, "convert needs --dtype, --budget, --from or --base, unless IN is a delta");
    }
}

static tbe_status choose_dtypes(const arguments *given, const input *in,
                                const tbe_layout_spec *spec, tbe_save_options options,
                                tbe_dtype *dtypes) {
    if (given->budget < 0) {
        for (int64_t t = 0; t < spec->num_tables; t++) {
            const tbe_table *table = &spec->tables[t];
            dtypes[t] = table->flags & TBE_HAS_DTYPE ? table->dtype : in->dtypes[t];
        }
        return TBE_OK;
    }
    progress p = begin_progress("measuring");
    options.progress_user = &p;
    const tbe_status status =
        tbe_file_choose_dtypes(in->file, spec, given->budget, &options, dtypes, spec->num_tables);
    end_progress(&p);
    return status;
}

static tbe_status convert(const char *path, const input *in, const tbe_layout_spec *spec,
                          tbe_save_options options) {
    progress p = begin_progress("converting");
    options.progress_user = &p;
    const tbe_status status = tbe_file_convert_as(path, in->file, spec, &options);
    end_progress(&p);
    return status;
}

static const char *advice(tbe_status status, tbe_dtype dtype) {
    if (status == TBE_NOT_FINITE) {
        return "only a float type keeps NaNs and infinities, so give that table one with --dtype "
               "NAME=TYPE";
    }
    return dtype == TBE_FP16   ? "--dtype bf16 or fp32 has the range"
           : dtype == TBE_BF16 ? "--dtype fp32 has the range"
                               : "give that table a type with more range, with --dtype NAME=TYPE";
}

void run_convert(const arguments *given) {
    check_options(given);
    const input *in = open_input(given);
    check_has_work(given, in);
    const tbe_layout_spec spec = output_spec(given, in);
    const size_t count = (size_t)spec.num_tables;
    tbe_context context = {.struct_size = sizeof context};
    (void)tbe_pool_create(0, &context.pool); /* without threads, it only takes longer */
    static tbe_save_options options;         /* its arrays last until the program ends */
    tbe_dtype *dtypes = allocate(count, sizeof *dtypes);
    options = (tbe_save_options){sizeof options,
                                 .rounding_errors = allocate(count, sizeof(float)),
                                 .num_tables = spec.num_tables,
                                 .progress = show_progress,
                                 .non_finite_counts = allocate(count, sizeof(int64_t)),
                                 .dtypes = dtypes,
                                 .relative_errors = allocate(count, sizeof(float)),
                                 .context = &context,
                                 .base = given->base,
                                 .changed_rows = allocate(count, sizeof(int64_t))};
    tbe_status status = choose_dtypes(given, in, &spec, options, dtypes);
    if (status == TBE_OK) {
        status = convert(given->paths[1], in, &spec, options);
    }
    tbe_pool_destroy(context.pool);
    options.context = NULL;
    if (status == TBE_VALUE_OVERFLOW || status == TBE_NOT_FINITE) {
        fail(EXIT_FAILURE, "%s. Nothing was written; %s", tbe_last_error(),
             advice(status, shared_dtype(&options)));
    }
    require(status);
    print_report(given, in, &options);
}
