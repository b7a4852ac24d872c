/* Stands in for the file calls in a build without jansson or xxHash. */
#include "core/error.h"
#include "tbe/file.h"

static tbe_status refuse(void) {
    return TBE_FAIL(TBE_UNSUPPORTED,
                    "files are unavailable: this library was built without jansson and xxHash. "
                    "Install them (libjansson-dev and libxxhash-dev on Debian), and build or pip "
                    "install again");
}

static tbe_status refuse_to_load(tbe_layout **layout, tbe_buffer *weights) {
    if (layout && weights) {
        *layout = NULL;
        *weights = (tbe_buffer){0};
    }
    return refuse();
}

/* NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter) */
#pragma GCC diagnostic ignored "-Wunused-parameter"

tbe_status tbe_file_open(const char *path, const tbe_open_options *options, tbe_file **file) {
    if (file) {
        *file = NULL;
    }
    return refuse();
}

void tbe_file_close(tbe_file *file) {}

tbe_status tbe_file_summary(const tbe_file *file, int64_t *num_tables, int64_t *num_features,
                            tbe_dtype *dtype) {
    return refuse();
}

tbe_status tbe_file_table(const tbe_file *file, int64_t index, tbe_table *table, const char **name,
                          tbe_dtype *dtype) {
    return refuse();
}

tbe_status tbe_file_feature(const tbe_file *file, int64_t index, tbe_feature *feature) {
    return refuse();
}

tbe_status tbe_file_delta(const tbe_file *file, const char **base, int64_t *changed_rows) {
    return refuse();
}

tbe_status tbe_file_verify(const tbe_file *file, int64_t table) { return refuse(); }

tbe_status tbe_file_map(const tbe_file *file, const tbe_layout_spec *spec, tbe_layout **layout,
                        tbe_buffer *weights) {
    return refuse_to_load(layout, weights);
}

tbe_status tbe_file_map_writable(const tbe_file *file, const tbe_layout_spec *spec,
                                 tbe_layout **layout, tbe_buffer *weights) {
    return refuse_to_load(layout, weights);
}

tbe_status tbe_file_load(const tbe_file *file, const tbe_layout_spec *spec, tbe_layout **layout,
                         tbe_buffer *weights, const tbe_context *context) {
    return refuse_to_load(layout, weights);
}

tbe_status tbe_file_save(const char *path, const tbe_layout *layout, tbe_buffer weights,
                         tbe_dtype dtype, const tbe_save_options *options,
                         const tbe_context *context) {
    return refuse();
}

tbe_status tbe_file_save_from(const char *path, const tbe_layout *layout, tbe_rows_fn read_rows,
                              void *user, tbe_dtype dtype, const tbe_save_options *options,
                              const tbe_context *context) {
    return refuse();
}

tbe_status tbe_file_convert(const char *path, const tbe_file *file, tbe_dtype dtype,
                            const tbe_save_options *options) {
    return refuse();
}

tbe_status tbe_file_convert_as(const char *path, const tbe_file *file, const tbe_layout_spec *spec,
                               const tbe_save_options *options) {
    return refuse();
}

tbe_status tbe_file_choose_dtypes(const tbe_file *file, const tbe_layout_spec *spec,
                                  int64_t file_bytes, const tbe_save_options *options,
                                  tbe_dtype *dtypes, int64_t num_tables) {
    return refuse();
}
/* NOLINTEND(misc-unused-parameters,readability-non-const-parameter) */
