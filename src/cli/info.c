/* tbe info FILE */
#include "cli/commands.h"
#include "cli/exits.h"
#include "cli/output.h"
#include "io/features.h"

static void print_tables(const input *in, bool json) {
    const tbe_layout_spec *spec = &in->spec;
    begin_tables("     size padding id", json);
    for (int64_t t = 0; t < spec->num_tables; t++) {
        begin_table(in, t, json);
        const int64_t bytes = table_bytes(in, t, in->dtypes[t]);
        if (json) {
            printf("\"bytes\": %" PRId64 ", ", bytes);
        } else {
            printf("%9s ", readable_bytes((double)bytes).text);
        }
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

/* A quantised table is frozen, and so has no figures for training. */
static void print_memory_in(tbe_layout_spec spec, bool json) {
    tbe_layout *layout = NULL;
    require(tbe_layout_create(&spec, &layout));
    const bool trains = spec.dtype != TBE_INT8 && spec.dtype != TBE_INT4;
    size_t gradients[2] = {0};
    if (trains) {
        require(tbe_gradient_bytes(layout, spec.dtype, &gradients[0]));
        require(tbe_gradient_bytes(layout, TBE_FP32, &gradients[1]));
    }
    const size_t weights = tbe_weights_bytes(layout);
    tbe_layout_destroy(layout);
    const char *name = tbe_dtype_names[spec.dtype];
    if (json) {
        printf("    \"%s\": {\"serve_bytes\": %zu, ", name, weights);
        if (trains) {
            printf("\"train_bytes\": %zu, \"train_with_fp32_gradient_bytes\": %zu}",
                   weights + gradients[0], weights + gradients[1]);
        } else {
            printf("\"train_bytes\": null, \"train_with_fp32_gradient_bytes\": null}");
        }
        printf(spec.dtype + 1 < NUM_DTYPES ? ",\n" : "\n");
    } else {
        printf("%s %11s %11s %22s\n", name, readable_bytes((double)weights).text,
               trains ? readable_bytes((double)(weights + gradients[0])).text : "-",
               trains ? readable_bytes((double)(weights + gradients[1])).text : "-");
    }
}

static void print_memory(const input *in, bool json) {
    int64_t bytes = 0;
    for (int64_t t = 0; t < in->spec.num_tables; t++) {
        bytes += table_bytes(in, t, in->dtypes[t]);
    }
    if (json) {
        printf("  \"bytes\": %" PRId64 ",\n  \"memory\": {\n", bytes);
    } else {
        printf("\nIn their own types, the tables take %s.\n", readable_bytes((double)bytes).text);
        printf("\ntype    to serve    to train  with an FP32 gradient\n");
    }
    tbe_layout_spec spec = in->spec;
    for (spec.dtype = 0; spec.dtype < NUM_DTYPES; spec.dtype++) {
        print_memory_in(spec, json);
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
    print_delta(in, in->base, in->changed_rows, given->json);
    print_features(&in->spec, given->json);
    print_memory(in, given->json);
}
