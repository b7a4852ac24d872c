#include "io/header.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/arguments.h"
#include "io/filler.h"
#include "io/metadata.h"

static void keep_table_order(const tbe_contents *contents, tbe_header *header) {
    for (int64_t t = 0; t < contents->layout->num_tables; t++) {
        header->order[t] = t;
        header->has_fillers |= contents->dtypes[t] != contents->dtypes[0];
    }
}

/* A delta's own rows are never mapped. Larger elements first keeps them aligned with no fillers. */
static void order_by_element(const tbe_contents *contents, int64_t *order) {
    for (int64_t element = sizeof(float); element > 0; element /= 2) {
        for (int64_t t = 0; t < contents->layout->num_tables; t++) {
            if (tbe_dtype_bytes(contents->dtypes[t]) == element) {
                *order++ = t;
            }
        }
    }
}

static tbe_status add_name(const tbe_contents *contents, int64_t t, json_t *names) {
    tbe_table_number number;
    const char *name = tbe_saved_name(contents, t, &number);
    if (!tbe_is_utf8(name)) {
        return TBE_INVALID("the name of table %" PRId64 " is not UTF-8", t);
    }
    return json_array_append_new(names, json_string(name)) == 0 ? TBE_OK : tbe_no_memory();
}

/* A matrix or, with a width of 0, a vector. */
typedef struct new_tensor {
    const char *suffix; /* after its table's name */
    const char *type;
    json_int_t rows;
    json_int_t width;
    int64_t row_bytes;
} new_tensor;

static new_tensor values_of(const tbe_contents *contents, int64_t t) {
    const tbe_table_desc *table = &contents->layout->tables[t];
    const tbe_dtype dtype = contents->dtypes[t];
    return (new_tensor){contents->base ? TBE_VALUES_SUFFIX : "", tbe_type_name(dtype),
                        contents->base ? tbe_saved_or_largest(contents, t).changed_rows
                                       : table->rows,
                        tbe_tight_stride(table->width, dtype), tbe_row_size(table->width, dtype)};
}

static new_tensor gaps_of(const tbe_contents *contents, int64_t t) {
    return (new_tensor){TBE_GAPS_SUFFIX, "U8", tbe_saved_or_largest(contents, t).gap_bytes, 0, 1};
}

static new_tensor filler_of(const tbe_contents *contents, int64_t t, const tbe_header *header) {
    const int64_t bytes =
        header->has_fillers ? tbe_filler_bytes(header->data_bytes, contents->dtypes[t]) : 0;
    return (new_tensor){TBE_FILLER_SUFFIX, "U8", bytes, 0, 1};
}

static tbe_status place_tensor(new_tensor tensor, const char *key, json_t *whole,
                               tbe_header *header) {
    const json_int_t begin = header->data_bytes;
    header->data_bytes = tbe_checked_size(tensor.rows, tensor.row_bytes, begin);
    if (header->data_bytes < 0) {
        return TBE_FAIL(TBE_TOO_LARGE, "it would pass the limit of %" PRId64 " bytes",
                        TBE_MAX_BYTES);
    }
    json_t *shape = json_pack(tensor.width > 0 ? "[II]" : "[I]", tensor.rows, tensor.width);
    json_t *entry = json_pack("{sssos[II]}", "dtype", tensor.type, "shape", shape, "data_offsets",
                              begin, (json_int_t)header->data_bytes);
    return json_object_set_new(whole, key, entry) == 0 ? TBE_OK : tbe_no_memory();
}

static tbe_status refuse_name(int64_t t, const char *name, const char *key) {
    tbe_set_error("the name of table %" PRId64 ", \"%s\", is taken", t, tbe_show(name).text);
    if (strcmp(name, key) != 0) {
        tbe_extend_error(": the file needs a tensor \"%s\" for it", tbe_show(key).text);
    }
    return TBE_INVALID_ARGUMENT;
}

static tbe_status add_tensor(new_tensor tensor, int64_t t, const json_t *names, json_t *whole,
                             tbe_header *header) {
    const char *name = json_string_value(json_array_get(names, (size_t)t));
    char *key = NULL;
    if (asprintf(&key, "%s%s", name, tensor.suffix) < 0) {
        return tbe_no_memory();
    }
    const tbe_status status = json_object_get(whole, key)
                                  ? refuse_name(t, name, key)
                                  : place_tensor(tensor, key, whole, header);
    free(key);
    return status;
}

/* jansson keeps the order of keys, so the same tables give the same bytes. */
static tbe_status write_text(const tbe_contents *contents, json_t *names, json_t *whole,
                             tbe_header *header) {
    const int64_t count = contents->layout->num_tables;
    for (int64_t t = 0; t < count; t++) {
        TBE_TRY(add_name(contents, t, names));
    }
    if (json_object_set_new(whole, TBE_METADATA_KEY, tbe_write_metadata(contents, names)) != 0) {
        return tbe_no_memory();
    }
    for (const int64_t *t = header->order; t < header->order + count; t++) {
        const new_tensor filler = filler_of(contents, *t, header);
        TBE_TRY(filler.rows > 0 ? add_tensor(filler, *t, names, whole, header) : TBE_OK);
        TBE_TRY(add_tensor(values_of(contents, *t), *t, names, whole, header));
    }
    for (const int64_t *t = header->order; contents->base && t < header->order + count; t++) {
        TBE_TRY(add_tensor(gaps_of(contents, *t), *t, names, whole, header));
    }
    header->text = tbe_json_dump(whole, &header->text_bytes);
    return header->text ? TBE_OK : tbe_no_memory();
}

tbe_status tbe_make_header(const tbe_contents *contents, tbe_header *header) {
    header->order = calloc((size_t)contents->layout->num_tables, sizeof *header->order);
    if (!header->order) {
        return tbe_no_memory();
    }
    if (contents->base) {
        order_by_element(contents, header->order);
    } else {
        keep_table_order(contents, header);
    }
    json_t *names = json_array();
    json_t *whole = json_object();
    const tbe_status status = write_text(contents, names, whole, header);
    json_decref(names);
    json_decref(whole);
    TBE_TRY(status);
    const int64_t end = TBE_LENGTH_BYTES + (int64_t)header->text_bytes;
    header->data_start = tbe_ceil_div(end, TBE_DATA_ALIGNMENT) * TBE_DATA_ALIGNMENT;
    return tbe_check_count(header->data_start - TBE_LENGTH_BYTES, 0, TBE_MAX_HEADER_BYTES,
                           "the header's size");
}

void tbe_release_header(tbe_header *header) {
    free(header->text);
    free(header->order);
}
