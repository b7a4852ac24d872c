#include "io/metadata.h"

#include <string.h>

#include "core/layout.h"
#include "io/features.h"

#define VERSION_KEY "densetbe.version"
#define TABLES_KEY "densetbe.tables"
#define FEATURES_KEY "densetbe.features"

/* Every earlier version has to stay readable: tests/saved has a file of each. */
#define VERSION "1"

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

json_t *tbe_write_metadata(const tbe_layout *layout, const json_t *names) {
    json_t *tables = json_array();
    for (int64_t t = 0; t < layout->num_tables; t++) {
        const tbe_table_desc *table = &layout->tables[t];
        json_t *padding_id = table->has_padding ? json_integer(table->padding_id) : json_null();
        tables = append(tables, json_pack("{sOso}", "name", json_array_get(names, (size_t)t),
                                          "padding_id", padding_id));
    }
    json_t *features = json_array();
    for (int64_t f = 0; f < layout->num_features; f++) {
        const tbe_feature_desc *feature = &layout->features[f];
        features = append(features, json_pack("{sIss}", "table", (json_int_t)feature->table,
                                              "pooling", tbe_pooling_names[feature->pooling]));
    }
    return json_pack("{sssoso}", VERSION_KEY, VERSION, TABLES_KEY, as_string(tables), FEATURES_KEY,
                     as_string(features));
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

static tbe_status check_version(const char *version) {
    if (!version || version[0] < '1' || version[strspn(version, TBE_DIGITS)] != '\0') {
        return TBE_DAMAGED(VERSION_KEY " is not a version number");
    }
    if (strcmp(version, VERSION) != 0) {
        return TBE_FAIL(TBE_UNSUPPORTED,
                        "it has format version %s, from a newer densetbe; %s reads up to "
                        "version " VERSION,
                        tbe_show(version).text, tbe_version());
    }
    return TBE_OK;
}

static tbe_status read_table(const tbe_checkpoint *checkpoint, const json_t *entry,
                             tbe_table_set *saved) {
    const char *name = tbe_json_text(json_object_get(entry, "name"));
    const json_t *padding_id = json_object_get(entry, "padding_id");
    if (!name || !(json_is_integer(padding_id) || json_is_null(padding_id))) {
        return TBE_DAMAGED("it needs a name, and a padding_id that is an integer or null");
    }
    const int64_t tensor = tbe_find_tensor(checkpoint, name);
    if (tensor < 0 || checkpoint->tensors[tensor].rank != 2) {
        return TBE_DAMAGED("the file has no matrix \"%s\"", tbe_show(name).text);
    }
    tbe_table *table = tbe_add_table(saved, checkpoint, tensor);
    table->flags = json_is_integer(padding_id) ? TBE_HAS_PADDING_ID : 0;
    table->padding_id = json_integer_value(padding_id);
    return TBE_OK;
}

static tbe_status read_feature(const json_t *entry, tbe_table_set *saved) {
    const int64_t table = tbe_json_count(json_object_get(entry, "table"));
    if (table < 0 || table >= saved->num_tables) {
        return TBE_DAMAGED("its table is not one of the %" PRId64, saved->num_tables);
    }
    const char *name = tbe_json_text(json_object_get(entry, "pooling"));
    for (tbe_pooling pooling = TBE_POOL_SUM; name && pooling <= TBE_POOL_NONE; pooling++) {
        if (strcmp(name, tbe_pooling_names[pooling]) == 0) {
            saved->features[saved->num_features++] =
                (tbe_feature){sizeof(tbe_feature), pooling, table};
            return TBE_OK;
        }
    }
    return TBE_DAMAGED("its pooling is not sum, mean or none");
}

typedef struct list_reader {
    const tbe_checkpoint *checkpoint;
    tbe_table_set *saved;
} list_reader;

static tbe_status visit_table(void *user, json_t *key, json_t *entry) {
    (void)key;
    const list_reader *reader = user;
    TBE_TRY_IN(read_table(reader->checkpoint, entry, reader->saved), TABLES_KEY "[%" PRId64 "]",
               reader->saved->num_tables);
    return TBE_OK;
}

static tbe_status visit_feature(void *user, json_t *key, json_t *entry) {
    (void)key;
    tbe_table_set *saved = user;
    TBE_TRY_IN(read_feature(entry, saved), FEATURES_KEY "[%" PRId64 "]", saved->num_features);
    return TBE_OK;
}

static tbe_status check_has_entries(int64_t count, const char *key) {
    return count > 0 ? TBE_OK : TBE_DAMAGED("%s is not a list with entries", key);
}

/* The keys that an entry needs take more text than this, which bounds the length of a list. */
enum { FEWEST_ENTRY_BYTES = sizeof "{\"name\":,\"padding_id\":}" - 1 };

tbe_status tbe_read_metadata(const tbe_checkpoint *checkpoint, tbe_table_set *saved) {
    const json_t *metadata = NULL;
    TBE_TRY(find_metadata(checkpoint, &metadata));
    if (!metadata) {
        return TBE_OK;
    }
    TBE_TRY(check_version(tbe_json_text(json_object_get(metadata, VERSION_KEY))));
    tbe_json_source tables;
    tbe_json_source features;
    TBE_TRY(tbe_json_in_string(json_object_get(metadata, TABLES_KEY), TABLES_KEY, &tables));
    TBE_TRY(tbe_json_in_string(json_object_get(metadata, FEATURES_KEY), FEATURES_KEY, &features));
    TBE_TRY(tbe_reserve_tables(saved, tables.bytes / FEWEST_ENTRY_BYTES));
    TBE_TRY(tbe_reserve_features(saved, features.bytes / FEWEST_ENTRY_BYTES));
    TBE_TRY(tbe_visit_json(&tables, JSON_ARRAY, visit_table, &(list_reader){checkpoint, saved}));
    TBE_TRY(check_has_entries(saved->num_tables, TABLES_KEY));
    TBE_TRY(tbe_visit_json(&features, JSON_ARRAY, visit_feature, saved));
    return check_has_entries(saved->num_features, FEATURES_KEY);
}

bool tbe_is_own_key(const char *key) {
    return strcmp(key, VERSION_KEY) == 0 || strcmp(key, TABLES_KEY) == 0 ||
           strcmp(key, FEATURES_KEY) == 0;
}

bool tbe_has_other_metadata(const tbe_shard *shard) {
    static const char *const known[] = {VERSION_KEY, TABLES_KEY, FEATURES_KEY, "format"};
    const json_t *metadata = shard->metadata;
    size_t others = json_object_size(metadata);
    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        others -= json_object_get(metadata, known[i]) != NULL;
    }
    return others > 0;
}
