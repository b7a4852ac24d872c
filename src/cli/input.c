#include "cli/input.h"

#include "cli/exits.h"

static void describe(input *in) {
    tbe_layout_spec *spec = &in->spec;
    spec->struct_size = sizeof *spec;
    require(tbe_file_summary(in->file, &spec->num_tables, &spec->num_features, &spec->dtype));
    require(tbe_file_delta(in->file, &in->base, &in->changed_rows));
    tbe_table *tables = allocate((size_t)spec->num_tables, sizeof *tables);
    tbe_feature *features = allocate((size_t)spec->num_features, sizeof *features);
    spec->tables = tables;
    spec->features = features;
    in->names = allocate((size_t)spec->num_tables, sizeof *in->names);
    in->dtypes = allocate((size_t)spec->num_tables, sizeof *in->dtypes);
    for (int64_t t = 0; t < spec->num_tables; t++) {
        tables[t].struct_size = sizeof *tables;
        require(tbe_file_table(in->file, t, &tables[t], &in->names[t], &in->dtypes[t]));
    }
    for (int64_t f = 0; f < spec->num_features; f++) {
        features[f].struct_size = sizeof *features;
        require(tbe_file_feature(in->file, f, &features[f]));
    }
}

/* The caller frees it. */
static tbe_packed_tables *list_packed(const arguments *given) {
    tbe_packed_tables *list =
        allocate((size_t)(given->packings.count + given->widths.count), sizeof *list);
    tbe_packed_tables *next = list;
    for (int64_t i = 0; i < given->packings.count; i++) {
        const setting s = given->packings.items[i];
        *next++ = (tbe_packed_tables){sizeof *next, (tbe_packing)s.value, .tables = s.pattern};
    }
    for (int64_t i = 0; i < given->widths.count; i++) {
        const setting s = given->widths.items[i];
        *next++ = (tbe_packed_tables){sizeof *next, .tables = s.pattern, .width = s.value};
    }
    return list;
}

int64_t row_bytes(const input *in, int64_t table, tbe_dtype dtype) {
    size_t bytes = 0;
    require(tbe_row_bytes(dtype, in->spec.tables[table].width, &bytes));
    return (int64_t)bytes;
}

int64_t table_bytes(const input *in, int64_t table, tbe_dtype dtype) {
    return in->spec.tables[table].rows * row_bytes(in, table, dtype);
}

const input *open_input(const arguments *given) {
    static input in;
    tbe_packed_tables *packed = list_packed(given);
    const tbe_open_options options = {sizeof options, .num_tables = given->num_tables,
                                      .tables = given->num_tables ? given->tables : NULL,
                                      .packed = packed,
                                      .num_packed = given->packings.count + given->widths.count};
    const tbe_status status = tbe_file_open(given->paths[0], &options, &in.file);
    free(packed);
    if (status == TBE_AMBIGUOUS_FILE) {
        fail(EXIT_FAILURE, "%s\nChoose with --tables, which may be repeated.", tbe_last_error());
    }
    require(status);
    describe(&in);
    return &in;
}
