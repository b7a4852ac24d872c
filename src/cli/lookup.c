/* tbe lookup */
#include "cli/commands.h"
#include "cli/exits.h"
#include "cli/output.h"
#include "cli/values.h"
#include "io/features.h"

/* The one that all the table's features have, or else a sum. */
static tbe_pooling saved_pooling(const tbe_layout_spec *spec) {
    const tbe_pooling first = spec->features[0].pooling;
    for (int64_t f = 0; f < spec->num_features; f++) {
        if (spec->features[f].pooling != first) {
            return TBE_POOL_SUM;
        }
    }
    return first == TBE_POOL_NONE ? TBE_POOL_SUM : first;
}

static const int64_t *read_ids(const item_list *list) {
    static int64_t *ids; /* lasts until the program ends */
    ids = allocate((size_t)list->count, sizeof *ids);
    for (int64_t i = 0; i < list->count; i++) {
        ids[i] = read_integer(list->items[i], "--ids takes 64-bit integers");
    }
    return ids;
}

static tbe_status pool(const input *in, const int64_t *ids, int64_t num_ids, tbe_pooling pooling,
                       const tbe_matrix *output, tbe_report *report) {
    const tbe_feature feature = {sizeof feature, pooling, .table = 0};
    const tbe_layout_spec spec = {sizeof spec, in->spec.dtype, .features = &feature,
                                  .num_features = 1};
    tbe_layout *layout = NULL;
    tbe_buffer weights = {0};
    const tbe_status mapped = tbe_file_map(in->file, &spec, &layout, &weights);
    require(mapped == TBE_UNSUPPORTED ? tbe_file_load(in->file, &spec, &layout, &weights, NULL)
                                      : mapped);

    const int64_t offsets[] = {0, num_ids};
    const tbe_batch batch = {sizeof batch, .ids64 = ids, .num_ids = num_ids, .offsets64 = offsets,
                             .num_offsets = 2};
    const tbe_context context = {sizeof context, .report = report};
    const tbe_status status = tbe_forward(layout, weights, &batch, output, &context);
    tbe_buffer_free(&weights);
    tbe_layout_destroy(layout);
    return status;
}

static void print_vector(const float *values, int64_t width, bool json) {
    for (int64_t column = 0; column < width; column++) {
        printf("%s", column == 0 ? "" : json ? ", " : " ");
        print_number(values[column], json);
    }
    printf(json ? "]}\n" : "\n");
}

void run_lookup(const arguments *given) {
    const int64_t *ids = read_ids(&given->ids);
    const item_list *asked = &given->poolings;
    if (asked->count > asked->times_given) {
        fail(EXIT_USAGE, "lookup takes one pooling, and no list");
    }
    tbe_pooling pooling = TBE_POOL_SUM;
    for (int64_t i = 0; i < asked->count; i++) { /* the last one counts */
        pooling = read_pooling(asked->items[i], false, "--pooling takes sum, mean or max");
    }
    const input *in = open_input(given);
    const tbe_layout_spec *spec = &in->spec;
    if (spec->num_tables > 1) {
        fail(EXIT_USAGE, "lookup needs one table of these %" PRId64 ", as in --table '%s'",
             spec->num_tables, tbe_show(in->names[0]).text);
    }
    pooling = asked->count > 0 ? pooling : saved_pooling(spec);
    const int64_t width = spec->tables[0].width;
    static float *values; /* lasts until the program ends */
    values = allocate((size_t)width, sizeof *values);
    const tbe_matrix output = {sizeof output, TBE_FP32, .data = values,
                               .bytes = (size_t)width * sizeof *values};
    tbe_report report = {.struct_size = sizeof report};
    const tbe_status status = pool(in, ids, given->ids.count, pooling, &output, &report);
    if (status == TBE_BAD_ID) {
        fail(EXIT_FAILURE, "bad id %" PRId64 ": table \"%s\" has rows [0, %" PRId64 ")",
             report.value, tbe_show(in->names[0]).text, spec->tables[0].rows);
    }
    require(status);
    if (given->json) {
        printf("{\"table\": ");
        print_json_text(in->names[0]);
        printf(", \"pooling\": \"%s\", \"vector\": [", tbe_pooling_names[pooling]);
    }
    print_vector(values, width, given->json);
}
