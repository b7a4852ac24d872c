#include "io/spec.h"

#include "api/arguments.h"
#include "api/context.h"
#include "api/elements.h"
#include "core/layout.h"

tbe_status tbe_read_file_spec(const tbe_file *file, const tbe_layout_spec *source,
                              tbe_layout_spec *spec) {
    if (source) {
        return TBE_READ_STRUCT(spec, source, device_index, "spec");
    }
    *spec = (tbe_layout_spec){sizeof *spec, .dtype = file->default_dtype};
    return TBE_OK;
}

tbe_status tbe_read_host_spec(const tbe_file *file, const tbe_layout_spec *source,
                              tbe_layout_spec *spec) {
    TBE_TRY(tbe_read_file_spec(file, source, spec));
    spec->device = TBE_DEVICE_CPU;
    spec->device_index = 0;
    return TBE_OK;
}

tbe_status tbe_spec_table(const tbe_file *file, const tbe_layout_spec *spec, int64_t index,
                          tbe_table *table) {
    if (!spec->tables) {
        *table = tbe_file_shape(file, index);
        return TBE_OK;
    }
    TBE_TRY_IN(TBE_READ_ELEMENT(table, spec->tables, index, byte_offset, "table"),
               "tables[%" PRId64 "]", index);
    table->struct_size = sizeof *table;
    return TBE_OK;
}

/* Gives each table its format, unless the spec's own type will do. */
static tbe_status list_tables(const tbe_file *file, const tbe_layout_spec *spec,
                              tbe_table *tables) {
    for (int64_t t = 0; t < file->spec.num_tables; t++) {
        TBE_TRY(tbe_spec_table(file, spec, t, &tables[t]));
        /* A dtype without its flag stays, for tbe_layout_create to refuse. */
        if (spec->dtype == TBE_OWN_DTYPES && !(tables[t].flags & TBE_HAS_DTYPE) &&
            tables[t].dtype == 0) {
            tables[t].flags |= TBE_HAS_DTYPE;
            tables[t].dtype = file->spec.tables[t].dtype;
        }
    }
    return TBE_OK;
}

static tbe_status check_shapes(const tbe_file *file, const tbe_layout *layout) {
    for (int64_t t = 0; t < layout->num_tables; t++) {
        const tbe_table *own = &file->spec.tables[t];
        const tbe_table_desc *table = &layout->tables[t];
        if (table->rows != own->rows || table->width != own->width) {
            return TBE_INVALID("table \"%s\" is %" PRId64 " x %" PRId64 ", and the spec's table "
                               "%" PRId64 " is %" PRId64 " x %" PRId64,
                               tbe_show(file->spec.table_names[t]).text, own->rows, own->width, t,
                               table->rows, table->width);
        }
    }
    return TBE_OK;
}

static tbe_status create_layout(const tbe_file *file, tbe_layout_spec spec, tbe_table *tables,
                                tbe_layout **layout) {
    TBE_TRY(list_tables(file, &spec, tables));
    spec.struct_size = sizeof spec;
    spec.dtype = spec.dtype == TBE_OWN_DTYPES ? file->spec.dtype : spec.dtype;
    spec.tables = tables;
    spec.num_tables = file->spec.num_tables;
    if (!spec.features && spec.num_features == 0) {
        spec.features = file->spec.features;
        spec.num_features = file->spec.num_features;
    }
    spec.table_names = spec.table_names ? spec.table_names : file->spec.table_names;
    TBE_TRY(tbe_layout_create(&spec, layout));
    return check_shapes(file, *layout);
}

tbe_status tbe_make_file_layout(const tbe_file *file, tbe_layout_spec spec, tbe_layout **layout) {
    if (spec.tables || spec.num_tables != 0) {
        TBE_TRY(tbe_check_pointer(spec.tables, "spec.tables"));
        if (spec.num_tables != file->spec.num_tables) {
            return TBE_INVALID("it has %" PRId64 " tables, and the spec has %" PRId64,
                               file->spec.num_tables, spec.num_tables);
        }
    }
    tbe_table *tables = calloc((size_t)file->spec.num_tables, sizeof *tables);
    const tbe_status status = tables ? create_layout(file, spec, tables, layout) : tbe_no_memory();
    free(tables);
    return status;
}

static tbe_status check_arrays(const tbe_save_options *options, int64_t count) {
    const struct {
        const void *data;
        size_t element_bytes;
        const char *name;
    } arrays[] = {{options->names, sizeof(char *), "options.names"},
                  {options->rounding_errors, sizeof(float), "options.rounding_errors"},
                  {options->non_finite_counts, sizeof(int64_t), "options.non_finite_counts"},
                  {options->dtypes, sizeof(tbe_dtype), "options.dtypes"},
                  {options->relative_errors, sizeof(float), "options.relative_errors"},
                  {options->changed_rows, sizeof(int64_t), "options.changed_rows"}};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++) {
        if (arrays[i].data && options->num_tables != count) {
            return TBE_INVALID("options.num_tables is %" PRId64 ", and there are %" PRId64
                               " tables",
                               options->num_tables, count);
        }
        TBE_TRY(tbe_check_array(arrays[i].data, arrays[i].data ? count : 0, arrays[i].element_bytes,
                                arrays[i].name));
    }
    for (int64_t t = 0; options->dtypes && t < count; t++) {
        TBE_TRY_IN(tbe_check_dtype(options->dtypes[t], "the table"), "options.dtypes[%" PRId64 "]",
                   t);
    }
    return tbe_check_strings(options->names, options->names ? count : 0, "options.names");
}

tbe_status tbe_read_save_options(const tbe_save_options *given, tbe_origin *source,
                                 tbe_save_options *options) {
    *options = (tbe_save_options){0};
    TBE_TRY(given ? TBE_READ_STRUCT(options, given, progress_user, "options") : TBE_OK);
    TBE_TRY(tbe_check_reserved(options->reserved, "options"));
    TBE_TRY(check_arrays(options, source->layout->num_tables));
    if (options->context && !source->file) {
        return TBE_INVALID("options.context is set; this call takes its context as an argument");
    }
    tbe_call call;
    TBE_TRY(
        tbe_read_context(source->layout, source->file ? options->context : source->context, &call));
    source->threads = call.threads;
    return TBE_OK;
}
