/* The API's calls that open a file and describe it. */
#include <string.h>

#include "api/arguments.h"
#include "core/layout.h"
#include "cpu/backend.h"
#include "io/delta.h"
#include "io/metadata.h"
#include "io/packed.h"
#include "io/partial.h"
#include "io/selection.h"
#include "io/ties.h"

static tbe_status read_options(const tbe_open_options *source, tbe_open_options *options) {
    TBE_TRY(TBE_READ_STRUCT(options, source, num_tables, "options"));
    TBE_TRY(tbe_check_reserved(options->reserved, "options"));
    TBE_TRY(tbe_check_count(options->num_tables, options->tables ? 1 : 0, TBE_MAX_TABLES,
                            "options.num_tables"));
    TBE_TRY(tbe_check_count(options->num_packed, 0, TBE_MAX_TABLES, "options.num_packed"));
    TBE_TRY(
        tbe_check_array(options->packed, options->num_packed, sizeof(void *), "options.packed"));
    return tbe_check_strings(options->tables, options->num_tables, "options.tables");
}

/* FP32 holds every value of the others. */
static tbe_dtype common_dtype(const tbe_table_set *chosen) {
    for (int64_t t = 1; t < chosen->num_tables; t++) {
        if (chosen->tables[t].dtype != chosen->tables[0].dtype) {
            return TBE_FP32;
        }
    }
    return chosen->tables[0].dtype;
}

/* Release 0.1 loaded another program's mix of floats as FP32. It saved no mix of its own. */
static tbe_dtype default_dtype(const tbe_table_set *chosen) {
    bool is_mixed = false;
    bool keeps_formats = chosen->is_from_saved_file;
    for (int64_t t = 0; t < chosen->num_tables; t++) {
        is_mixed |= chosen->tables[t].dtype != chosen->tables[0].dtype;
        keeps_formats |= tbe_is_quantised(chosen->tables[t].dtype);
    }
    return is_mixed && keeps_formats ? TBE_OWN_DTYPES : common_dtype(chosen);
}

static tbe_status list_names(tbe_file *file) {
    file->names = calloc((size_t)file->chosen.num_tables, sizeof *file->names);
    for (int64_t t = 0; file->names && t < file->chosen.num_tables; t++) {
        file->names[t] = tbe_file_tensor(file, t)->name;
    }
    return file->names ? TBE_OK : tbe_no_memory();
}

static tbe_status make_layout(tbe_file *file) {
    const tbe_table_set *chosen = &file->chosen;
    file->spec =
        (tbe_layout_spec){sizeof file->spec,         common_dtype(chosen), chosen->tables,
                          chosen->num_tables,        chosen->features,     chosen->num_features,
                          .table_names = file->names};
    file->default_dtype = default_dtype(chosen);
    const tbe_status status = tbe_layout_create(&file->spec, &file->layout);
    return status == TBE_INVALID_ARGUMENT ? TBE_BAD_FILE : status;
}

static tbe_status read_saved_tables(tbe_file *file, tbe_table_set *saved) {
    const char *base = NULL;
    TBE_TRY(tbe_read_base_path(&file->checkpoint, &base));
    if (base) {
        return tbe_open_delta(file, base, saved);
    }
    TBE_TRY(tbe_add_mentioned_tensors(&file->checkpoint));
    const tbe_status status = tbe_read_metadata(&file->checkpoint, NULL, saved);
    /* A shard of a saved file lacks some of the tables that its metadata lists. */
    tbe_shown index;
    if (status == TBE_BAD_FILE && tbe_is_lone_shard(&file->checkpoint, &index)) {
        tbe_extend_error(". It is one shard of a checkpoint; open the index, \"%s\"", index.text);
    }
    return status;
}

static tbe_status choose_tables(tbe_file *file, const tbe_open_options *options) {
    tbe_table_set saved = {0};
    tbe_status status = read_saved_tables(file, &saved);
    if (status == TBE_OK) {
        status = tbe_choose_tables(&file->checkpoint, &saved, options, &file->chosen);
    }
    tbe_release_table_set(&saved);
    return status;
}

static tbe_status read_file(const char *path, const tbe_open_options *options, tbe_file *file) {
    file->path = strdup(path);
    if (!file->path) {
        return tbe_no_memory();
    }
    TBE_TRY(tbe_open_checkpoint(path, &file->checkpoint));
    TBE_TRY(choose_tables(file, options));
    TBE_TRY(list_names(file));
    TBE_TRY(tbe_describe_packed_tables(file, options));
    return make_layout(file);
}

tbe_status tbe_file_open(const char *path, const tbe_open_options *options, tbe_file **file) {
    TBE_TRY(tbe_check_pointer(file, "file"));
    *file = NULL;
    TBE_TRY(tbe_check_pointer(path, "path"));
    tbe_open_options checked = {0};
    TBE_TRY(options ? read_options(options, &checked) : TBE_OK);
    /* Now, so that a bad TBE_ISA is not blamed on the file. */
    const tbe_backend *backend = NULL;
    TBE_TRY(tbe_cpu_backend(&backend));

    tbe_file *opened = calloc(1, sizeof *opened);
    const tbe_status status = opened ? read_file(path, &checked, opened) : tbe_no_memory();
    if (status == TBE_OK) {
        *file = opened;
    } else {
        tbe_file_close(opened);
    }
    return tbe_about_file(status, path);
}

void tbe_file_close(tbe_file *file) {
    if (file) {
        tbe_layout_destroy(file->layout);
        tbe_release_table_set(&file->chosen);
        tbe_release_checkpoint(&file->checkpoint);
        tbe_release_checkpoint(&file->delta);
        free(file->base_path);
        free(file->packed);
        free(file->names);
        free(file->path);
        free(file);
    }
}

tbe_status tbe_file_summary(const tbe_file *file, int64_t *num_tables, int64_t *num_features,
                            tbe_dtype *dtype) {
    TBE_TRY(tbe_check_pointer(file, "file"));
    if (num_tables) {
        *num_tables = file->spec.num_tables;
    }
    if (num_features) {
        *num_features = file->spec.num_features;
    }
    if (dtype) {
        *dtype = file->default_dtype;
    }
    return TBE_OK;
}

tbe_status tbe_file_table(const tbe_file *file, int64_t index, tbe_table *table, const char **name,
                          tbe_dtype *dtype) {
    TBE_TRY(tbe_check_pointer(file, "file"));
    TBE_TRY(tbe_check_index(index, file->spec.num_tables, "index"));
    if (table) {
        TBE_TRY(tbe_check_struct_size(table, TBE_SIZE_THROUGH(tbe_table, byte_offset), "table"));
        const tbe_table shape = tbe_file_shape(file, index);
        tbe_write_struct(table, &shape, sizeof shape);
    }
    if (name) {
        *name = tbe_file_tensor(file, index)->name;
    }
    if (dtype) {
        *dtype = file->spec.tables[index].dtype;
    }
    return TBE_OK;
}

tbe_status tbe_file_feature(const tbe_file *file, int64_t index, tbe_feature *feature) {
    TBE_TRY(tbe_check_pointer(file, "file"));
    TBE_TRY(tbe_check_index(index, file->spec.num_features, "index"));
    if (feature) {
        TBE_TRY(tbe_check_struct_size(feature, TBE_SIZE_THROUGH(tbe_feature, table), "feature"));
        tbe_write_struct(feature, &file->spec.features[index], sizeof *feature);
    }
    return TBE_OK;
}

tbe_status tbe_file_delta(const tbe_file *file, const char **base, int64_t *changed_rows) {
    TBE_TRY(tbe_check_pointer(file, "file"));
    if (base) {
        *base = file->base_path;
    }
    if (changed_rows) {
        *changed_rows = 0;
        for (int64_t t = 0; file->base_path && t < file->spec.num_tables; t++) {
            *changed_rows += file->chosen.records[t].changes.values->rows;
        }
    }
    return TBE_OK;
}
