#include "io/safetensors.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "api/arguments.h"
#include "core/formats.h"
#include "io/other_formats.h"

TBE_KNOWS_FORMATS(5);

/* The first three are in the order of tbe_dtype. */
static const struct {
    const char *name;
    int64_t bits;
} types[] = {{"F32", 32},    {"F16", 16},    {"BF16", 16}, {"F64", 64},        {"C64", 64},
             {"I64", 64},    {"U64", 64},    {"I32", 32},  {"U32", 32},        {"I16", 16},
             {"U16", 16},    {"I8", 8},      {"U8", 8},    {"BOOL", 8},        {"F8_E4M3", 8},
             {"F8_E5M2", 8}, {"F8_E8M0", 8}, {"F4", 4},    {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8},
             {"F6_E2M3", 6}, {"F6_E3M2", 6}};

static int find_type(const char *name) {
    for (int i = 0; i < (int)(sizeof types / sizeof *types); i++) {
        if (strcmp(name, types[i].name) == 0) {
            return i;
        }
    }
    return -1;
}

const char *tbe_type_name(tbe_dtype dtype) {
    return tbe_is_quantised(dtype) ? "U8" : types[dtype].name;
}

tbe_dtype tbe_tensor_dtype(const tbe_tensor *tensor) {
    const int type = find_type(tensor->type);
    return type <= TBE_BF16 ? type : -1;
}

bool tbe_holds_bytes(const tbe_tensor *tensor) { return strcmp(tensor->type, "U8") == 0; }

tbe_status tbe_read_tensor(const tbe_tensor *tensor, int64_t start, void *target, size_t bytes) {
    return tbe_read_at(tensor->shard->descriptor, tensor->begin + start, target, bytes);
}

/* `*elements` is -1 where they are too many to count. */
static tbe_status read_shape(const json_t *shape, tbe_tensor *tensor, int64_t *elements) {
    if (!json_is_array(shape)) {
        return TBE_DAMAGED("its shape is not a list");
    }
    *elements = 1;
    tensor->rank = (int64_t)json_array_size(shape);
    for (int64_t axis = 0; axis < tensor->rank; axis++) {
        const int64_t size = tbe_json_count(json_array_get(shape, (size_t)axis));
        if (size < 0) {
            return TBE_DAMAGED("axis %" PRId64 " of its shape is not a count", axis);
        }
        *elements = size == 0 ? 0 : tbe_checked_size(*elements, size, 0);
        *(axis == 0 ? &tensor->rows : &tensor->width) = size;
    }
    return TBE_OK;
}

static tbe_status read_tensor(const json_t *entry, int64_t data_start, tbe_tensor *tensor) {
    tensor->type = tbe_json_text(json_object_get(entry, "dtype"));
    if (!tensor->type) {
        return TBE_DAMAGED("it has no dtype");
    }
    int64_t elements = 0;
    TBE_TRY(read_shape(json_object_get(entry, "shape"), tensor, &elements));
    const json_t *offsets = json_object_get(entry, "data_offsets");
    tensor->begin = tbe_checked_size(tbe_json_count(json_array_get(offsets, 0)), 1, data_start);
    tensor->end = tbe_checked_size(tbe_json_count(json_array_get(offsets, 1)), 1, data_start);
    if (json_array_size(offsets) != 2 || tensor->begin < 0 || tensor->end < tensor->begin) {
        return TBE_DAMAGED("its data_offsets are not a begin and an end within a file");
    }
    /* A type from a later version of the format is no table, so its size need not be known. */
    const int type = find_type(tensor->type);
    const int64_t bytes = tbe_tensor_bytes(tensor);
    const int64_t bits = type < 0 ? 0 : tbe_checked_size(elements, types[type].bits, 0);
    if (bits < 0) {
        return TBE_DAMAGED("its shape is too large for any file");
    }
    if (type >= 0 && (bits % 8 != 0 || bits / 8 != bytes)) {
        return TBE_DAMAGED("its shape has %" PRId64 " values of %s, and its data has %" PRId64
                           " bytes",
                           elements, tensor->type, bytes);
    }
    return TBE_OK;
}

static tbe_status check_metadata(json_t *metadata) {
    if (!json_is_object(metadata) && !json_is_null(metadata)) {
        return TBE_DAMAGED("its " TBE_METADATA_KEY " is not an object");
    }
    const char *key = NULL;
    const json_t *value = NULL;
    json_object_foreach (metadata, key, value) {
        if (!json_is_string(value)) {
            return TBE_DAMAGED("its metadata \"%s\" is not a string", tbe_show(key).text);
        }
    }
    return TBE_OK;
}

typedef struct header_reader {
    tbe_shard *shard;
    int64_t data_start;
    int64_t room; /* in the shard's tensors */
} header_reader;

static tbe_status make_room(header_reader *reader) {
    tbe_shard *shard = reader->shard;
    if (shard->num_tensors < reader->room) {
        return TBE_OK;
    }
    reader->room = 2 * reader->room + 16;
    tbe_tensor *tensors = realloc(shard->tensors, (size_t)reader->room * sizeof *tensors);
    if (!tensors) {
        return tbe_no_memory();
    }
    shard->tensors = tensors;
    return TBE_OK;
}

static tbe_status refuse_duplicate(const char *name) {
    return TBE_DAMAGED("its header has a duplicate key, \"%s\"", tbe_show(name).text);
}

static tbe_status read_entry(void *user, json_t *key, json_t *entry) {
    header_reader *reader = user;
    tbe_shard *shard = reader->shard;
    const char *name = json_string_value(key);
    if (strcmp(name, TBE_METADATA_KEY) == 0) {
        if (shard->metadata) {
            return refuse_duplicate(name);
        }
        shard->metadata = json_incref(entry);
        return check_metadata(entry);
    }
    tbe_tensor tensor = {.name = name, .shard = shard};
    TBE_TRY_IN(read_tensor(entry, reader->data_start, &tensor), "tensor \"%s\"",
               tbe_show(name).text);
    if (json_array_append(shard->strings, key) != 0 ||
        json_array_append(shard->strings, json_object_get(entry, "dtype")) != 0) {
        return tbe_no_memory();
    }
    TBE_TRY(make_room(reader));
    shard->tensors[shard->num_tensors++] = tensor;
    return TBE_OK;
}

static tbe_status list_tensors(tbe_shard *shard, int64_t length) {
    header_reader reader = {.shard = shard, .data_start = TBE_LENGTH_BYTES + length};
    shard->strings = json_array();
    TBE_TRY(shard->strings ? make_room(&reader) : tbe_no_memory());
    char *text = NULL;
    tbe_status status = tbe_read_text(shard->descriptor, TBE_LENGTH_BYTES, length, &text);
    if (status == TBE_OK) {
        const tbe_json_source header = {text, length, "its header"};
        status = tbe_visit_json(&header, JSON_OBJECT, read_entry, &reader);
    }
    free(text);
    return status;
}

int tbe_compare_tensor_names(const void *a, const void *b) {
    return tbe_compare_naturally(((const tbe_tensor *)a)->name, ((const tbe_tensor *)b)->name);
}

static tbe_status check_names_differ(tbe_shard *shard) {
    tbe_tensor *tensors = shard->tensors;
    qsort(tensors, (size_t)shard->num_tensors, sizeof *tensors, tbe_compare_tensor_names);
    for (int64_t t = 1; t < shard->num_tensors; t++) {
        if (strcmp(tensors[t - 1].name, tensors[t].name) == 0) {
            return refuse_duplicate(tensors[t].name);
        }
    }
    return TBE_OK;
}

static int compare_places(const void *left, const void *right) {
    const tbe_tensor *a = left;
    const tbe_tensor *b = right;
    const int64_t order = a->begin != b->begin ? a->begin - b->begin : a->end - b->end;
    return (order > 0) - (order < 0);
}

/* The tensors cover the data exactly. */
static tbe_status check_tiling(tbe_shard *shard, int64_t data_start) {
    qsort(shard->tensors, (size_t)shard->num_tensors, sizeof *shard->tensors, compare_places);
    int64_t end = data_start;
    for (const tbe_tensor *t = shard->tensors; t < shard->tensors + shard->num_tensors; t++) {
        if (t->begin < end) {
            return TBE_DAMAGED("tensors \"%s\" and \"%s\" overlap", tbe_show(t[-1].name).text,
                               tbe_show(t->name).text);
        }
        if (t->begin > end) {
            return TBE_DAMAGED("there is a hole of %" PRId64 " bytes before tensor \"%s\"",
                               t->begin - end, tbe_show(t->name).text);
        }
        end = t->end;
    }
    const int64_t size = shard->about.st_size;
    if (size != end) {
        return TBE_DAMAGED("it %s: its tensors end at byte %" PRId64 ", and the file at %" PRId64,
                           size < end ? "is truncated" : "has trailing bytes", end, size);
    }
    return TBE_OK;
}

static tbe_status read_header_length(const tbe_shard *shard, int64_t *length) {
    const int64_t size = shard->about.st_size;
    if (size < TBE_LENGTH_BYTES) {
        return TBE_DAMAGED("it is truncated: %" PRId64 " bytes cannot hold a header", size);
    }
    uint64_t claimed = 0;
    TBE_TRY(tbe_read_at(shard->descriptor, 0, &claimed, sizeof claimed));
    if (claimed > TBE_MAX_HEADER_BYTES) {
        TBE_TRY(tbe_refuse_other_format((const unsigned char *)&claimed, shard->path));
        return TBE_DAMAGED("it is not a safetensors file, or is oversized: its header would have "
                           "%" PRIu64 " bytes, past the limit of %d",
                           claimed, TBE_MAX_HEADER_BYTES);
    }
    *length = (int64_t)claimed;
    if (TBE_LENGTH_BYTES + *length > size) {
        return TBE_DAMAGED("it is truncated: its header ends at byte %" PRId64
                           ", and the file at %" PRId64,
                           TBE_LENGTH_BYTES + *length, size);
    }
    return TBE_OK;
}

tbe_status tbe_open_shard(const char *path, tbe_shard *shard) {
    *shard = (tbe_shard){.path = strdup(path), .descriptor = -1};
    return shard->path ? tbe_open_to_read(path, &shard->descriptor, &shard->about)
                       : tbe_no_memory();
}

tbe_status tbe_read_shard(tbe_shard *shard, tbe_header_totals *totals) {
    int64_t length = 0;
    TBE_TRY(read_header_length(shard, &length));
    totals->bytes += length;
    if (totals->bytes > TBE_MAX_HEADER_BYTES) {
        return TBE_DAMAGED(
            "the shards' headers are oversized: together they pass the limit of %d bytes",
            TBE_MAX_HEADER_BYTES);
    }
    TBE_TRY(list_tensors(shard, length));
    totals->metadata_entries += (int64_t)json_object_size(shard->metadata);
    if (totals->metadata_entries > tbe_most_json_values(totals->bytes)) {
        return TBE_DAMAGED("the shards' metadata has too many JSON values for its size: %" PRId64,
                           totals->metadata_entries);
    }
    TBE_TRY(check_names_differ(shard));
    TBE_TRY(tbe_refuse_slices(shard->metadata, shard->path));
    return check_tiling(shard, TBE_LENGTH_BYTES + length);
}

void tbe_release_shard(tbe_shard *shard) {
    if (shard->descriptor >= 0) {
        (void)close(shard->descriptor);
    }
    json_decref(shard->metadata);
    json_decref(shard->strings);
    free(shard->tensors);
    free(shard->path);
}
