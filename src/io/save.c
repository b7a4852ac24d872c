/* The API's calls that write a file. */
#include "api/arguments.h"
#include "api/buffers.h"
#include "api/context.h"
#include "core/layout.h"
#include "io/filler.h"
#include "io/metadata.h"
#include "io/spec.h"
#include "io/stream.h"

static tbe_status write_contents(const tbe_stream *stream) {
    tbe_writer *writer = stream->target;
    const tbe_layout *layout = stream->source.layout;
    tbe_progress progress = {.options = &stream->options};
    for (int64_t t = 0; t < layout->num_tables; t++) {
        const tbe_table_desc *table = &layout->tables[t];
        progress.total += table->rows * tbe_row_size(table->width, writer->contents.dtypes[t]);
    }
    TBE_TRY(tbe_stream_tables(stream, &progress));
    TBE_TRY(tbe_seal_writer(writer));
    for (int64_t t = 0; stream->options.changed_rows && t < layout->num_tables; t++) {
        stream->options.changed_rows[t] =
            stream->options.base ? writer->saved[t].changed_rows : layout->tables[t].rows;
    }
    /* Only now, so that a cancellation during the wait for the disk still keeps the old file. */
    return tbe_report_progress(&progress);
}

static tbe_status write_file(const char *path, tbe_stream stream, const tbe_dtype *dtypes) {
    const tbe_contents contents = {
        stream.source.layout, tbe_saved_names(&stream.source, &stream.options), .dtypes = dtypes};
    tbe_writer writer;
    stream.target = &writer;
    const tbe_status status = tbe_open_writer(path, stream.options.base, contents, &writer);
    return tbe_close_writer(&writer, status == TBE_OK ? write_contents(&stream) : status);
}

/* Here TBE_OWN_DTYPES stands for the formats of the source's layout. */
static tbe_status save(const char *path, tbe_origin source, tbe_dtype dtype,
                       const tbe_save_options *options) {
    TBE_TRY(dtype == TBE_OWN_DTYPES ? TBE_OK : tbe_check_dtype(dtype, "the file"));
    tbe_stream stream = {.source = source};
    TBE_TRY(tbe_read_save_options(options, &stream.source, &stream.options));
    const tbe_layout *layout = source.layout;
    tbe_dtype *dtypes = calloc((size_t)layout->num_tables, sizeof *dtypes);
    for (int64_t t = 0; dtypes && t < layout->num_tables; t++) {
        dtypes[t] = stream.options.dtypes     ? stream.options.dtypes[t]
                    : dtype == TBE_OWN_DTYPES ? layout->tables[t].dtype
                                              : dtype;
    }
    const tbe_status status = dtypes ? write_file(path, stream, dtypes) : tbe_no_memory();
    free(dtypes);
    return tbe_about_file(status, path);
}

tbe_status tbe_file_save(const char *path, const tbe_layout *layout, tbe_buffer weights,
                         tbe_dtype dtype, const tbe_save_options *options,
                         const tbe_context *context) {
    TBE_TRY(tbe_check_pointer(path, "path"));
    tbe_call call;
    TBE_TRY(tbe_read_context(layout, context, &call));
    TBE_TRY(tbe_check_weights(&call, weights, TBE_READ));
    return save(path, (tbe_origin){layout, weights, .context = context}, dtype, options);
}

tbe_status tbe_file_save_from(const char *path, const tbe_layout *layout, tbe_rows_fn read_rows,
                              void *user, tbe_dtype dtype, const tbe_save_options *options,
                              const tbe_context *context) {
    TBE_TRY(tbe_check_pointer(path, "path"));
    TBE_TRY(tbe_check_pointer(layout, "layout"));
    if (!read_rows) {
        return TBE_INVALID("read_rows is NULL");
    }
    const tbe_origin source = {layout, .context = context, .read_rows = read_rows, .user = user};
    return save(path, source, dtype, options);
}

/* The chosen tables, and the fillers, scales and biases beside them. */
static tbe_status count_used_tensors(const tbe_file *file, int64_t *count) {
    for (int64_t t = 0; t < file->chosen.num_tables; t++) {
        const tbe_tensor *filler = NULL;
        TBE_TRY(tbe_find_suffixed(&file->checkpoint, file->names[t], TBE_FILLER_SUFFIX, &filler));
        *count += file->packed[t].scales ? 3 : 1;
        *count += file->chosen.is_from_saved_file && filler && filler->rank == 1 &&
                  tbe_holds_bytes(filler) && tbe_tensor_bytes(filler) < TBE_FLOAT_ALIGNMENT;
    }
    return TBE_OK;
}

static bool would_lose_part_of(const tbe_checkpoint *checkpoint, int64_t used_tensors,
                               const struct stat *target) {
    bool is_input = tbe_is_same_file(target, &checkpoint->about);
    for (int64_t s = 0; s < checkpoint->num_shards; s++) {
        is_input |= tbe_is_same_file(target, &checkpoint->shards[s].about);
    }
    const bool is_whole = tbe_is_same_file(&checkpoint->about, &checkpoint->shards[0].about) &&
                          checkpoint->num_tensors == used_tensors &&
                          !tbe_has_other_metadata(checkpoint->shards);
    return is_input && !is_whole;
}

/* A file may be converted in place, and a delta onto its base too, unless what is replaced holds
 * more than the chosen tables. */
static tbe_status check_nothing_is_lost(const char *path, const tbe_file *file) {
    struct stat target;
    if (stat(path, &target) != 0) {
        return TBE_OK;
    }
    int64_t used = 0;
    TBE_TRY(count_used_tensors(file, &used));
    const int64_t changes = 2 * file->chosen.num_tables; /* values and gaps */
    return would_lose_part_of(&file->checkpoint, used, &target) ||
                   (file->base_path && would_lose_part_of(&file->delta, changes, &target))
               ? TBE_INVALID("it is the input, and holds more than these tables; write a new file")
               : TBE_OK;
}

static tbe_status convert(const char *path, const tbe_file *file, const tbe_layout *layout,
                          tbe_dtype dtype, const tbe_save_options *options) {
    TBE_TRY(tbe_check_pointer(path, "path"));
    TBE_TRY(tbe_about_file(check_nothing_is_lost(path, file), path));
    return save(path, (tbe_origin){layout, .file = file}, dtype, options);
}

tbe_status tbe_file_convert(const char *path, const tbe_file *file, tbe_dtype dtype,
                            const tbe_save_options *options) {
    TBE_TRY(tbe_check_pointer(file, "file"));
    return convert(path, file, file->layout, dtype, options);
}

tbe_status tbe_file_convert_as(const char *path, const tbe_file *file, const tbe_layout_spec *spec,
                               const tbe_save_options *options) {
    TBE_TRY(tbe_check_pointer(file, "file"));
    tbe_layout_spec checked;
    TBE_TRY(tbe_read_host_spec(file, spec, &checked));
    tbe_layout *layout = NULL;
    tbe_status status = tbe_about_file(tbe_make_file_layout(file, checked, &layout), file->path);
    if (status == TBE_OK) {
        status = convert(path, file, layout, TBE_OWN_DTYPES, options);
    }
    tbe_layout_destroy(layout);
    return status;
}
