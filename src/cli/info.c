/* tbe info FILE */
#include "cli/commands.h"
#include "cli/exits.h"
#include "cli/output.h"
#include "io/features.h"

static void print_tables(const input *in, bool json) {
    const tbe_layout_spec *spec = &in->spec;
    begin_tables("padding id", json);
    for (int64_t t = 0; t < spec->num_tables; t++) {
        begin_table(in, t, json);
        if (spec->tables[t].flags & TBE_HAS_PADDING_ID) {
            printf(json ? "\"padding_id\": %" PRId64 : "%10" PRId64, spec->tables[t].padding_id);
        } else {
            printf("%10s", json ? "\"padding_id\": null" : "-");
        }
        end_table(in, t, json);
    }
}

static bool are_default(const tbe_layout_spec *spec) {
    for (int64_t f = 0; f < spec->num_features; f++) {
        if (spec->features[f].pooling != TBE_POOL_SUM) {
            return false;
        }
    }
    return tbe_has_feature_per_table(spec->features, spec->num_features, spec->num_tables);
}

static void print_features(const tbe_layout_spec *spec, bool json) {
    if (!json && are_default(spec)) {
        printf("\nEach table has one summed feature.\n");
        return;
    }
    printf(json ? "  \"features\": [\n" : "\nfeature  table  pooling\n");
    for (int64_t f = 0; f < spec->num_features; f++) {
        const int64_t table = spec->features[f].table;
        const char *pooling = tbe_pooling_names[spec->features[f].pooling];
        if (json) {
            printf("    {\"table\": %" PRId64 ", \"pooling\": \"%s\"}%s\n", table, pooling,
                   f + 1 < spec->num_features ? "," : "\n  ],");
        } else {
            printf("%7" PRId64 " %6" PRId64 "  %s\n", f, table, pooling);
        }
    }
}

static void print_memory(tbe_layout_spec spec, bool json) {
    printf(json ? "  \"memory\": {\n" : "\ntype    to serve    to train  with an FP32 gradient\n");
    for (spec.dtype = TBE_FP32; spec.dtype <= TBE_BF16; spec.dtype++) {
        tbe_layout *layout = NULL;
        size_t own = 0;
        size_t wide = 0;
        require(tbe_layout_create(&spec, &layout));
        require(tbe_gradient_bytes(layout, spec.dtype, &own));
        require(tbe_gradient_bytes(layout, TBE_FP32, &wide));
        const size_t weights = tbe_weights_bytes(layout);
        tbe_layout_destroy(layout);
        if (json) {
            printf("    \"%s\": {\"serve_bytes\": %zu, \"train_bytes\": %zu, "
                   "\"train_with_fp32_gradient_bytes\": %zu}%s\n",
                   dtype_names[spec.dtype], weights, weights + own, weights + wide,
                   spec.dtype < TBE_BF16 ? "," : "");
        } else {
            printf("%s %11s %11s %22s\n", dtype_names[spec.dtype],
                   readable_bytes((double)weights).text,
                   readable_bytes((double)(weights + own)).text,
                   readable_bytes((double)(weights + wide)).text);
        }
    }
    printf(json ? "  }\n}\n"
                : "Training counts the weights and a dense gradient, and no optimizer state.\n");
}

void run_info(const arguments *given) {
    if (!given->paths[0]) {
        describe_machine(given->json);
        return;
    }
    const input *in = open_input(given);
    print_tables(in, given->json);
    print_features(&in->spec, given->json);
    print_memory(in->spec, given->json);
}
