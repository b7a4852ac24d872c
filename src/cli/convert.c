/* tbe convert */
#include <signal.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/exits.h"
#include "cli/output.h"
#include "cli/values.h"

static volatile sig_atomic_t caught_signal;

static void note_signal(int number) { caught_signal = number; }

/* An interruption becomes a cancelled save, which removes its temporary file. */
static void handle_signals(void (*handler)(int)) {
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        if (signal(numbers[i], handler) == SIG_IGN) { /* as under nohup */
            (void)signal(numbers[i], SIG_IGN);
        }
    }
}

typedef struct progress {
    bool is_shown;
    int percent;
    int64_t total;
} progress;

static int32_t show_progress(void *user, int64_t done, int64_t total) {
    progress *p = user;
    const int percent = (int)(100 * (double)done / (double)total);
    if (p->is_shown && percent != p->percent) {
        (void)fprintf(stderr, "\rconverting: %3d%% of %s", percent,
                      readable_bytes((double)total).text);
    }
    p->percent = percent;
    p->total = total;
    return caught_signal;
}

static void print_findings(const tbe_table *table, int64_t non_finite, float error, bool json) {
    if (json) {
        printf("\"largest_rounding_error\": %.9g, \"non_finite_values\": %" PRId64, error,
               non_finite);
    } else if (non_finite > 0 && non_finite == table->rows * table->width) {
        printf("%10" PRId64 "  %22s", non_finite, "-"); /* no value has an error to measure */
    } else {
        printf("%10" PRId64 "  %22.3g", non_finite, error);
    }
}

static void print_report(const arguments *given, const input *in, const tbe_save_options *found,
                         int64_t bytes) {
    const int64_t count = in->spec.num_tables;
    const int64_t *non_finite = found->non_finite_counts;
    int64_t all_non_finite = 0;
    begin_tables("not finite  largest rounding error", given->json);
    for (int64_t t = 0; t < count; t++) {
        begin_table(in, t, given->json);
        print_findings(&in->spec.tables[t], non_finite[t], found->rounding_errors[t], given->json);
        all_non_finite += non_finite[t];
        end_table(in, t, given->json);
    }
    if (given->json) {
        printf("  \"dtype\": \"%s\",\n  \"bytes\": %" PRId64 ",\n  \"output\": ",
               dtype_names[given->dtype], bytes);
        print_json_text(given->paths[1]);
        printf("\n}\n");
    } else {
        printf("\nWrote %" PRId64 " table%s in %s, %s, to ", count, count > 1 ? "s" : "",
               dtype_names[given->dtype], readable_bytes((double)bytes).text);
        print_text(given->paths[1]);
        printf("\n");
        if (all_non_finite > 0) {
            printf("%" PRId64 " value%s NaN or infinite, as in the input. The rounding errors "
                   "cover only finite values.\n",
                   all_non_finite, all_non_finite > 1 ? "s are" : " is");
        }
    }
}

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

/* The input's spec, as the options change it. */
static tbe_layout_spec output_spec(const arguments *given, tbe_layout_spec spec) {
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
                read_pooling(item, TBE_POOL_NONE, "--pooling takes sum, mean or none");
        }
    }
    spec.dtype = given->dtype;
    spec.tables = tables;
    spec.features = features;
    return spec;
}

void run_convert(const arguments *given) {
    const input *in = open_input(given);
    const tbe_layout_spec spec = output_spec(given, in->spec);
    const int64_t count = in->spec.num_tables;
    progress p = {.is_shown = isatty(STDERR_FILENO), .percent = -1};
    const tbe_save_options options = {
        sizeof options,      .rounding_errors = allocate((size_t)count, sizeof(float)),
        .num_tables = count, .progress = show_progress,
        .progress_user = &p, .non_finite_counts = allocate((size_t)count, sizeof(int64_t))};

    handle_signals(note_signal);
    const tbe_status status = tbe_file_convert_as(given->paths[1], in->file, &spec, &options);
    handle_signals(SIG_DFL);
    if (p.is_shown && p.percent >= 0) {
        (void)fprintf(stderr, "\r%32s\r", "");
    }
    if (caught_signal) {
        (void)raise(caught_signal);
    }
    if (status == TBE_OK) {
        print_report(given, in, &options, p.total);
    }
    free(options.rounding_errors);
    free(options.non_finite_counts);
    if (status == TBE_VALUE_OVERFLOW) {
        fail(EXIT_FAILURE, "%s. Nothing was written; %s has the range", tbe_last_error(),
             given->dtype == TBE_FP16 ? "--dtype bf16 or fp32" : "--dtype fp32");
    }
    require(status);
}
