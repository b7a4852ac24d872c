/* The API's calls that write a file. */
#include <string.h>

#include "api/arguments.h"
#include "api/buffers.h"
#include "api/context.h"
#include "core/layout.h"
#include "io/metadata.h"
#include "io/stream.h"

/* The data starts on a page, so that mapped rows are as aligned as allocated ones. */
enum { DATA_ALIGNMENT = 4096 };

typedef struct header {
    json_t *names;
    json_t *tensors;
    json_t *whole;
    char *text;
    size_t text_bytes;
} header;

static tbe_status add_tensor(const tbe_stream *stream, int64_t t, header *h) {
    const char *given = tbe_given_name(stream, t);
    if (given && !tbe_is_utf8(given)) {
        return TBE_INVALID("the name of table %" PRId64 " is not UTF-8", t);
    }
    json_t *name = given ? json_string(given) : json_sprintf("%" PRId64, t);
    if (json_array_append_new(h->names, name) != 0) {
        return tbe_no_memory();
    }
    const char *key = json_string_value(name);
    if (json_object_get(h->tensors, key) || strcmp(key, TBE_METADATA_KEY) == 0) {
        return TBE_INVALID("the name of table %" PRId64 ", \"%s\", is taken", t,
                           tbe_show(key).text);
    }
    const tbe_table_desc *table = &stream->layout->tables[t];
    const json_int_t element = tbe_dtype_bytes(stream->target_dtype);
    const json_int_t begin = table->gradient_offset * element;
    json_t *tensor = json_pack("{sss[II]s[II]}", "dtype", tbe_type_name(stream->target_dtype),
                               "shape", (json_int_t)table->rows, (json_int_t)table->width,
                               "data_offsets", begin, begin + table->rows * table->width * element);
    return json_object_set_new(h->tensors, key, tensor) == 0 ? TBE_OK : tbe_no_memory();
}

/* jansson keeps the order of keys, so the same tables give the same bytes. */
static tbe_status make_header(const tbe_stream *stream, header *h) {
    h->names = json_array();
    h->tensors = json_object();
    for (int64_t t = 0; t < stream->layout->num_tables; t++) {
        TBE_TRY(add_tensor(stream, t, h));
    }
    h->whole = json_pack("{so}", TBE_METADATA_KEY, tbe_write_metadata(stream->layout, h->names));
    if (json_object_update(h->whole, h->tensors) == 0) {
        h->text = tbe_json_dump(h->whole, &h->text_bytes);
    }
    return h->text ? TBE_OK : tbe_no_memory();
}

static tbe_status write_contents(const char *path, const tbe_stream *stream, const header *h,
                                 int64_t data_start) {
    const int64_t data_bytes =
        stream->layout->gradient_elements * tbe_dtype_bytes(stream->target_dtype);
    TBE_TRY(tbe_begin_replacement(path, data_start + data_bytes, stream->target));
    const uint64_t length = (uint64_t)data_start - TBE_LENGTH_BYTES;
    char spaces[DATA_ALIGNMENT];
    memset(spaces, ' ', sizeof spaces);
    TBE_TRY(tbe_append(stream->target, &length, sizeof length));
    TBE_TRY(tbe_append(stream->target, h->text, h->text_bytes));
    TBE_TRY(tbe_append(stream->target, spaces, length - h->text_bytes));
    TBE_TRY(tbe_stream_tables(stream));
    TBE_TRY(tbe_seal_replacement(stream->target));
    /* Only now, so that a cancellation during the wait for the disk still keeps the old file. */
    return data_bytes > 0 ? tbe_report_progress(stream, stream->layout->gradient_elements) : TBE_OK;
}

static tbe_status write_file(const char *path, tbe_stream stream, header *h) {
    TBE_TRY(make_header(&stream, h));
    const int64_t data_start =
        tbe_ceil_div(TBE_LENGTH_BYTES + (int64_t)h->text_bytes, DATA_ALIGNMENT) * DATA_ALIGNMENT;
    TBE_TRY(tbe_check_count(data_start - TBE_LENGTH_BYTES, 0, TBE_MAX_HEADER_BYTES,
                            "the header's size"));
    tbe_replacement replacement;
    stream.target = &replacement;
    return tbe_end_replacement(&replacement, write_contents(path, &stream, h, data_start));
}

static tbe_status read_options(const tbe_save_options *source, tbe_stream *stream) {
    tbe_save_options *options = &stream->options;
    TBE_TRY(TBE_READ_STRUCT(options, source, progress_user, "options"));
    TBE_TRY(tbe_check_reserved(options->reserved, "options"));
    const int64_t count = stream->layout->num_tables;
    const bool has_arrays =
        options->names || options->rounding_errors || options->non_finite_counts;
    if (has_arrays && options->num_tables != count) {
        return TBE_INVALID("options.num_tables is %" PRId64 ", and there are %" PRId64 " tables",
                           options->num_tables, count);
    }
    TBE_TRY(tbe_check_array(options->rounding_errors, options->rounding_errors ? count : 0,
                            sizeof(float), "options.rounding_errors"));
    TBE_TRY(tbe_check_array(options->non_finite_counts, options->non_finite_counts ? count : 0,
                            sizeof(int64_t), "options.non_finite_counts"));
    return tbe_check_strings(options->names, options->names ? count : 0, "options.names");
}

static tbe_status save(const char *path, tbe_stream stream, const tbe_save_options *options) {
    TBE_TRY(tbe_check_dtype(stream.target_dtype, "the file"));
    TBE_TRY(options ? read_options(options, &stream) : TBE_OK);
    header h = {0};
    const tbe_status status = write_file(path, stream, &h);
    json_decref(h.names);
    json_decref(h.tensors);
    json_decref(h.whole);
    free(h.text);
    return tbe_about_file(status, path);
}

tbe_status tbe_file_save(const char *path, const tbe_layout *layout, tbe_buffer weights,
                         tbe_dtype dtype, const tbe_save_options *options,
                         const tbe_context *context) {
    TBE_TRY(tbe_check_pointer(path, "path"));
    tbe_call call;
    TBE_TRY(tbe_read_context(layout, context, &call));
    TBE_TRY(tbe_check_weights(&call, weights, TBE_READ));
    return save(path, (tbe_stream){layout, weights, context, .target_dtype = dtype}, options);
}

static bool is_same_file(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* A file may be converted in place, unless it holds more than the chosen tables. */
static tbe_status check_nothing_is_lost(const char *path, const tbe_file *file) {
    const tbe_checkpoint *checkpoint = &file->checkpoint;
    struct stat target;
    if (stat(path, &target) != 0) {
        return TBE_OK;
    }
    bool is_input = is_same_file(&target, &checkpoint->about);
    for (int64_t s = 0; s < checkpoint->num_shards; s++) {
        is_input |= is_same_file(&target, &checkpoint->shards[s].about);
    }
    const bool is_whole = is_same_file(&checkpoint->about, &checkpoint->shards[0].about) &&
                          checkpoint->num_tensors == file->chosen.num_tables &&
                          !tbe_has_other_metadata(checkpoint->shards);
    return is_input && !is_whole
               ? TBE_INVALID("it is the input, and holds more than these tables; write a new file")
               : TBE_OK;
}

tbe_status tbe_file_convert(const char *path, const tbe_file *file, tbe_dtype dtype,
                            const tbe_save_options *options) {
    TBE_TRY(tbe_check_pointer(path, "path"));
    TBE_TRY(tbe_check_pointer(file, "file"));
    TBE_TRY(tbe_about_file(check_nothing_is_lost(path, file), path));
    return save(path, (tbe_stream){file->layout, .source = file, .target_dtype = dtype}, options);
}
