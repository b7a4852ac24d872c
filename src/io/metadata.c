#include "io/metadata.h"

#include <string.h>

#include "core/layout.h"
#include "io/features.h"

#define VERSION_KEY "densetbe.version"
#define TABLES_KEY "densetbe.tables"
#define FEATURES_KEY "densetbe.features"
#define BASE_KEY "densetbe.base"

/* A file gets the lowest version that can describe it, so that older releases open all they can.
 * Every version has to stay readable: tests/saved has a file of each. */
enum {
    FIRST_VERSION = 1,
    QUANTISED_VERSION = 2,
    MAX_POOLING_VERSION = 2,
    DELTA_VERSION = 2,
    NEWEST_VERSION = 2
};

static_assert(sizeof tbe_dtype_names / sizeof *tbe_dtype_names == TBE_NUM_FORMATS,
              "every format has a name in files");

/* ---- Writing. jansson passes a NULL on, so one check at the end finds any failed allocation */

static json_t *append(json_t *list, json_t *item) {
    if (json_array_append_new(list, item) != 0) {
        json_decref(list);
        return NULL;
    }
    return list;
}

/* Metadata holds strings alone, so a list goes in as its own JSON text. */
static json_t *as_string(json_t *list) {
    size_t length = 0;
    char *text = tbe_json_dump(list, &length);
    json_t *string = text ? json_stringn(text, length) : NULL;
    free(text);
    json_decref(list);
    return string;
}

static json_t *with(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) != 0) {
        json_decref(object);
        return NULL;
    }
    return object;
}

/* The checksum goes here and has no key of its own, which release 0.1 would take for a stranger's
 * notes. */
static json_t *describe_table(const tbe_contents *contents, int64_t t, json_t *name) {
    const tbe_table_desc *table = &contents->layout->tables[t];
    const tbe_dtype dtype = contents->dtypes[t];
    const tbe_saved_table saved = tbe_saved_or_largest(contents, t);
    json_t *padding_id = table->has_padding ? json_integer(table->padding_id) : json_null();
    json_t *entry = json_pack("{sOso}", "name", name, "padding_id", padding_id);
    if (tbe_is_quantised(dtype)) { /* a tensor of bytes tells neither */
        entry = with(entry, "dtype", json_string(tbe_dtype_names[dtype]));
        entry = with(entry, "width", json_integer(table->width));
    }
    entry = with(entry, "checksum", tbe_checksum_to_json(saved.checksum));
    if (contents->base) {
        entry = with(entry, "base_checksum", tbe_checksum_to_json(saved.base_checksum));
        entry = with(entry, "rows", json_integer(table->rows));
    }
    return entry;
}

static int version_needed(const tbe_contents *contents) {
    if (contents->base) {
        return DELTA_VERSION;
    }
    for (int64_t t = 0; t < contents->layout->num_tables; t++) {
        if (tbe_is_quantised(contents->dtypes[t])) {
            return QUANTISED_VERSION;
        }
    }
    return contents->layout->has_max ? MAX_POOLING_VERSION : FIRST_VERSION;
}

json_t *tbe_write_metadata(const tbe_contents *contents, const json_t *names) {
    const tbe_layout *layout = contents->layout;
    json_t *tables = json_array();
    for (int64_t t = 0; t < layout->num_tables; t++) {
        tables = append(tables, describe_table(contents, t, json_array_get(names, (size_t)t)));
    }
    json_t *features = json_array();
    for (int64_t f = 0; f < layout->num_features; f++) {
        const tbe_feature_desc *feature = &layout->features[f];
        features = append(features, json_pack("{sIss}", "table", (json_int_t)feature->table,
                                              "pooling", tbe_pooling_names[feature->pooling]));
    }
    json_t *metadata =
        json_pack("{sososo}", VERSION_KEY, json_sprintf("%d", version_needed(contents)), TABLES_KEY,
                  as_string(tables), FEATURES_KEY, as_string(features));
    return contents->base ? with(metadata, BASE_KEY, json_string(contents->base)) : metadata;
}

/* ---- Reading */

/* A tool that shards a file copies its metadata into every shard. */
static tbe_status find_metadata(const tbe_checkpoint *checkpoint, const json_t **found) {
    for (int64_t s = 0; s < checkpoint->num_shards; s++) {
        const json_t *metadata = checkpoint->shards[s].metadata;
        if (!json_object_get(metadata, VERSION_KEY) && !json_object_get(metadata, TABLES_KEY) &&
            !json_object_get(metadata, FEATURES_KEY)) {
            continue;
        }
        if (*found && !json_equal(*found, metadata)) {
            return TBE_DAMAGED(
                "its shards describe different sets of tables; open them one by one");
        }
        *found = metadata;
    }
    return TBE_OK;
}

static tbe_status read_version(const char *text, long *version) {
    if (!text || text[0] < '1' || text[strspn(text, TBE_DIGITS)] != '\0') {
        return TBE_DAMAGED(VERSION_KEY " is not a version number");
    }
    *version = strtol(text, NULL, 10);
    if (*version > NEWEST_VERSION) {
        return TBE_FAIL(TBE_UNSUPPORTED,
                        "it has format version %s, from a newer densetbe; %s reads up to "
                        "version %d",
                        tbe_show(text).text, tbe_version(), NEWEST_VERSION);
    }
    return TBE_OK;
}

/* -1 for any other name. */
static tbe_dtype find_quantised_dtype(const char *name) {
    for (tbe_dtype dtype = 0; name && dtype < TBE_NUM_FORMATS; dtype++) {
        if (tbe_is_quantised(dtype) && strcmp(name, tbe_dtype_names[dtype]) == 0) {
            return dtype;
        }
    }
    return -1;
}

static tbe_status read_format(const json_t *entry, const tbe_tensor *tensor, tbe_table *table) {
    const json_t *name = json_object_get(entry, "dtype");
    if (!tbe_holds_bytes(tensor)) {
        return name ? TBE_DAMAGED("it has a dtype, and its tensor is %s instead of U8",
                                  tbe_show(tensor->type).text)
                    : TBE_OK;
    }
    const tbe_dtype dtype = find_quantised_dtype(tbe_json_text(name));
    if (dtype < 0) {
        return TBE_DAMAGED("its tensor is U8, and its dtype is not int8 or int4");
    }
    const int64_t width = tbe_json_count(json_object_get(entry, "width"));
    if (width < 1 || width > TBE_MAX_WIDTH) {
        return TBE_DAMAGED("it needs a width in [1, %d]", TBE_MAX_WIDTH);
    }
    if (tbe_row_size(width, dtype) != tensor->width) {
        return TBE_DAMAGED("an %s row of width %" PRId64 " has %" PRId64
                           " bytes, and its tensor's rows have %" PRId64,
                           tbe_dtype_names[dtype], width, tbe_row_size(width, dtype),
                           tensor->width);
    }
    tbe_set_format(table, dtype, width);
    return TBE_OK;
}

typedef struct list_reader {
    const tbe_checkpoint *checkpoint;
    const tbe_checkpoint *base;
    long version;
    tbe_table_set *saved;
} list_reader;

/* `tensor` is the base's of that name, or NULL. */
static tbe_status read_changes(const list_reader *reader, const json_t *entry, const char *name,
                               const tbe_tensor *tensor, tbe_table_record *record) {
    tbe_changes *changes = &record->changes;
    const int64_t rows = tbe_json_count(json_object_get(entry, "rows"));
    TBE_TRY(tbe_read_checksum(entry, "base_checksum", &record->base_checksum));
    if (!record->checksum.is_known || !record->base_checksum.is_known || rows < 0) {
        return TBE_DAMAGED("in a delta it needs a checksum, a base_checksum and its rows");
    }
    TBE_TRY(tbe_find_suffixed(reader->checkpoint, name, TBE_VALUES_SUFFIX, &changes->values));
    TBE_TRY(tbe_find_suffixed(reader->checkpoint, name, TBE_GAPS_SUFFIX, &changes->gaps));
    if (!changes->values || changes->values->rank != 2 || changes->values->rows > rows ||
        !changes->gaps || changes->gaps->rank != 1 || !tbe_holds_bytes(changes->gaps)) {
        return TBE_DAMAGED("table \"%s\" needs a matrix *" TBE_VALUES_SUFFIX " of at most %" PRId64
                           " rows, and a U8 vector *" TBE_GAPS_SUFFIX,
                           tbe_show(name).text, rows);
    }
    if (!tensor || tensor->rows != rows || tensor->width != changes->values->width ||
        strcmp(tensor->type, changes->values->type) != 0) {
        return TBE_DAMAGED("its base has been replaced, and has no table \"%s\" of the delta's "
                           "shape and type",
                           tbe_show(name).text);
    }
    return TBE_OK;
}

static tbe_status read_table(const list_reader *reader, const json_t *entry) {
    const char *name = tbe_json_text(json_object_get(entry, "name"));
    const json_t *padding_id = json_object_get(entry, "padding_id");
    if (!name || !(json_is_integer(padding_id) || json_is_null(padding_id))) {
        return TBE_DAMAGED("it needs a name, and a padding_id that is an integer or null");
    }
    const tbe_checkpoint *home = reader->base ? reader->base : reader->checkpoint;
    const int64_t index = tbe_find_tensor(home, name);
    const tbe_tensor *tensor =
        index >= 0 && home->tensors[index].rank == 2 ? &home->tensors[index] : NULL;
    tbe_table_record *record = &reader->saved->records[reader->saved->num_tables];
    TBE_TRY(tbe_read_checksum(entry, "checksum", &record->checksum));
    TBE_TRY(reader->base ? read_changes(reader, entry, name, tensor, record) : TBE_OK);
    if (!tensor) {
        return TBE_DAMAGED("the file has no matrix \"%s\"", tbe_show(name).text);
    }
    tbe_table *table = tbe_add_table(reader->saved, home, index);
    table->flags |= json_is_integer(padding_id) ? TBE_HAS_PADDING_ID : 0;
    table->padding_id = json_integer_value(padding_id);
    return reader->version < QUANTISED_VERSION ? TBE_OK : read_format(entry, tensor, table);
}

/* -1 for any other name. */
static tbe_pooling find_pooling(const char *name) {
    for (tbe_pooling pooling = 0; name && pooling < TBE_NUM_POOLINGS; pooling++) {
        if (strcmp(name, tbe_pooling_names[pooling]) == 0) {
            return pooling;
        }
    }
    return -1;
}

static tbe_status read_feature(long version, const json_t *entry, tbe_table_set *saved) {
    const int64_t table = tbe_json_count(json_object_get(entry, "table"));
    if (table < 0 || table >= saved->num_tables) {
        return TBE_DAMAGED("its table is not one of the %" PRId64, saved->num_tables);
    }
    const char *name = tbe_json_text(json_object_get(entry, "pooling"));
    const tbe_pooling pooling = find_pooling(name);
    if (pooling < 0) {
        return TBE_DAMAGED("its pooling is not sum, mean, max or none");
    }
    if (pooling == TBE_POOL_MAX && version < MAX_POOLING_VERSION) {
        return TBE_DAMAGED("its pooling is max, which format version %ld does not have", version);
    }
    saved->features[saved->num_features++] = (tbe_feature){sizeof(tbe_feature), pooling, table};
    return TBE_OK;
}

static tbe_status visit_table(void *user, json_t *key, json_t *entry) {
    (void)key;
    const list_reader *reader = user;
    const int64_t index = reader->saved->num_tables;
    TBE_TRY_IN(read_table(reader, entry), TABLES_KEY "[%" PRId64 "]", index);
    return TBE_OK;
}

static tbe_status visit_feature(void *user, json_t *key, json_t *entry) {
    (void)key;
    const list_reader *reader = user;
    TBE_TRY_IN(read_feature(reader->version, entry, reader->saved), FEATURES_KEY "[%" PRId64 "]",
               reader->saved->num_features);
    return TBE_OK;
}

static tbe_status check_has_entries(int64_t count, const char *key) {
    return count > 0 ? TBE_OK : TBE_DAMAGED("%s is not a list with entries", key);
}

/* The keys that an entry needs take more text than this, which bounds the length of a list. */
enum { FEWEST_ENTRY_BYTES = sizeof "{\"name\":,\"padding_id\":}" - 1 };

tbe_status tbe_read_base_path(const tbe_checkpoint *checkpoint, const char **path) {
    const json_t *metadata = NULL;
    TBE_TRY(find_metadata(checkpoint, &metadata));
    const json_t *base = json_object_get(metadata, BASE_KEY);
    if (!base) {
        *path = NULL;
        return TBE_OK;
    }
    long version = 0;
    TBE_TRY(read_version(tbe_json_text(json_object_get(metadata, VERSION_KEY)), &version));
    if (version < DELTA_VERSION) {
        return TBE_DAMAGED("it names a base, which format version %ld does not have", version);
    }
    *path = tbe_json_text(base);
    return *path ? TBE_OK : TBE_DAMAGED("the path of its base holds a NUL character");
}

tbe_status tbe_read_metadata(const tbe_checkpoint *checkpoint, const tbe_checkpoint *base,
                             tbe_table_set *saved) {
    const json_t *metadata = NULL;
    TBE_TRY(find_metadata(checkpoint, &metadata));
    if (!metadata) {
        return TBE_OK;
    }
    list_reader reader = {checkpoint, base, .saved = saved};
    TBE_TRY(read_version(tbe_json_text(json_object_get(metadata, VERSION_KEY)), &reader.version));
    tbe_json_source tables;
    tbe_json_source features;
    TBE_TRY(tbe_json_in_string(json_object_get(metadata, TABLES_KEY), TABLES_KEY, &tables));
    TBE_TRY(tbe_json_in_string(json_object_get(metadata, FEATURES_KEY), FEATURES_KEY, &features));
    TBE_TRY(tbe_reserve_tables(saved, tables.bytes / FEWEST_ENTRY_BYTES));
    TBE_TRY(tbe_reserve_features(saved, features.bytes / FEWEST_ENTRY_BYTES));
    TBE_TRY(tbe_visit_json(&tables, JSON_ARRAY, visit_table, &reader));
    TBE_TRY(check_has_entries(saved->num_tables, TABLES_KEY));
    TBE_TRY(tbe_visit_json(&features, JSON_ARRAY, visit_feature, &reader));
    return check_has_entries(saved->num_features, FEATURES_KEY);
}

bool tbe_is_own_key(const char *key) {
    return strcmp(key, VERSION_KEY) == 0 || strcmp(key, TABLES_KEY) == 0 ||
           strcmp(key, FEATURES_KEY) == 0 || strcmp(key, BASE_KEY) == 0;
}

bool tbe_has_other_metadata(const tbe_shard *shard) {
    static const char *const known[] = {VERSION_KEY, TABLES_KEY, FEATURES_KEY, BASE_KEY, "format"};
    const json_t *metadata = shard->metadata;
    size_t others = json_object_size(metadata);
    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        others -= json_object_get(metadata, known[i]) != NULL;
    }
    return others > 0;
}
