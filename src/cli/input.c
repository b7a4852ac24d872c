#include "cli/input.h"

#include "cli/exits.h"

static void describe(input *in) {
    tbe_layout_spec *spec = &in->spec;
    spec->struct_size = sizeof *spec;
    require(tbe_file_summary(in->file, &spec->num_tables, &spec->num_features, &spec->dtype));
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

const input *open_input(const arguments *given) {
    static input in;
    const tbe_open_options options = {sizeof options, .num_tables = given->num_tables,
                                      .tables = given->num_tables ? given->tables : NULL};
    const tbe_status status = tbe_file_open(given->paths[0], &options, &in.file);
    if (status == TBE_AMBIGUOUS_FILE) {
        fail(EXIT_FAILURE, "%s\nChoose with --tables, which may be repeated.", tbe_last_error());
    }
    require(status);
    describe(&in);
    return &in;
}
