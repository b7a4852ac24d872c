#include "cli/report.h"

#include "cli/exits.h"
#include "cli/output.h"

tbe_dtype shared_dtype(const tbe_save_options *options) {
    for (int64_t t = 1; t < options->num_tables; t++) {
        if (options->dtypes[t] != options->dtypes[0]) {
            return TBE_OWN_DTYPES;
        }
    }
    return options->dtypes[0];
}

static void print_findings(const input *in, const tbe_save_options *found, int64_t t, bool json) {
    const char *dtype = tbe_dtype_names[found->dtypes[t]];
    const int64_t bytes = table_bytes(in, t, found->dtypes[t]);
    const int64_t non_finite = found->non_finite_counts[t];
    const float relative = found->relative_errors[t];
    const float largest = found->rounding_errors[t];
    if (json) {
        printf("\"output_dtype\": \"%s\", \"bytes\": %" PRId64 ", \"relative_error\": ", dtype,
               bytes);
        print_number(relative, json);
        printf(", \"largest_rounding_error\": %.9g, \"non_finite_values\": %" PRId64, largest,
               non_finite);
        return;
    }
    printf("%5s %9s  ", dtype, readable_bytes((double)bytes).text);
    if (non_finite > 0 && non_finite == in->spec.tables[t].rows * in->spec.tables[t].width) {
        printf("%14s  %10" PRId64 "  %22s", "-", non_finite, "-"); /* no error to measure */
    } else {
        printf("%14.3g  %10" PRId64 "  %22.3g", relative, non_finite, largest);
    }
}

/* The new delta tells its base, which is not the given file if that is a delta itself. */
static void print_new_delta(const arguments *given, const input *in, int64_t changed_rows) {
    tbe_file *file = NULL;
    const char *base = given->base;
    if (tbe_file_open(given->paths[1], NULL, &file) == TBE_OK) {
        require(tbe_file_delta(file, &base, NULL));
    }
    print_delta(in, base, changed_rows, given->json);
    tbe_file_close(file);
}

void print_report(const arguments *given, const input *in, const tbe_save_options *found) {
    const int64_t count = in->spec.num_tables;
    int64_t bytes = 0;
    int64_t non_finite = 0;
    int64_t changed_rows = 0;
    int64_t written_bytes = 0;
    begin_tables("   to      size  relative error  not finite  largest rounding error",
                 given->json);
    for (int64_t t = 0; t < count; t++) {
        begin_table(in, t, given->json);
        print_findings(in, found, t, given->json);
        end_table(in, t, given->json);
        bytes += table_bytes(in, t, found->dtypes[t]);
        non_finite += found->non_finite_counts[t];
        changed_rows += found->changed_rows[t];
        written_bytes += found->changed_rows[t] * row_bytes(in, t, found->dtypes[t]);
    }
    if (found->base) {
        print_new_delta(given, in, changed_rows);
    }
    const tbe_dtype dtype = shared_dtype(found);
    const char *name = dtype == TBE_OWN_DTYPES ? "mixed" : tbe_dtype_names[dtype];
    if (given->json) {
        printf("  \"dtype\": \"%s\",\n  \"bytes\": %" PRId64 ",\n  \"output\": ", name, bytes);
        print_json_text(given->paths[1]);
        printf("\n}\n");
        return;
    }
    printf("\nWrote %" PRId64 " table%s in %s%s, %s, to ", count, count > 1 ? "s" : "", name,
           dtype == TBE_OWN_DTYPES ? " types" : "", readable_bytes((double)written_bytes).text);
    print_text(given->paths[1]);
    printf("\n");
    if (non_finite > 0) {
        printf("%" PRId64 " value%s NaN or infinite, as in the input. The rounding errors "
               "cover only finite values.\n",
               non_finite, non_finite > 1 ? "s are" : " is");
    }
}
