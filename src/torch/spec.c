#include "torch/spec.h"

#include <stdlib.h>
#include <string.h>

#include "torch/errors.h"
#include "torch/scanner.h"

enum { VERSION_PLAIN = 1, VERSION_WITH_FORMATS = 2 };

/* Among bytes, a float table starts on a cache line. */
enum { FLOAT_ALIGNMENT = 64 };

/* An array for the list that comes next, or NULL after a failure. */
static void *allocate_entries(const scanner *in, size_t size, int64_t *count) {
    if (!count_entries(in, count)) {
        return NULL;
    }
    void *entries = calloc((size_t)*count, size);
    return entries || OUT_OF_MEMORY() ? entries : NULL;
}

static bool read_table(scanner *in, tbe_table *table) {
    table->struct_size = sizeof *table;
    if (!expect(in, "[") || !read_count(in, &table->rows) || !expect(in, ",") ||
        !read_count(in, &table->width) || !expect(in, ",")) {
        return false;
    }
    table->flags = skip(in, "null") ? 0 : TBE_HAS_PADDING_ID;
    return (!table->flags || read_integer(in, &table->padding_id)) && expect(in, "]");
}

static bool read_tables(scanner *in, spec *s) {
    s->tables = allocate_entries(in, sizeof *s->tables, &s->num_tables);
    bool is_read = s->tables != NULL;
    for (int64_t t = 0; is_read && t < s->num_tables; t++) {
        is_read = expect(in, t == 0 ? "[" : ",") && read_table(in, &s->tables[t]);
    }
    return is_read && expect(in, "]");
}

static bool read_feature(scanner *in, tbe_feature *feature) {
    int64_t pooling = 0;
    if (!expect(in, "[") || !read_count(in, &feature->table) || !expect(in, ",") ||
        !read_count(in, &pooling) || (pooling > INT32_MAX && !refuse(in))) {
        return false;
    }
    feature->struct_size = sizeof *feature;
    feature->pooling = (tbe_pooling)pooling;
    return expect(in, "]");
}

static bool read_features(scanner *in, spec *s) {
    s->features = allocate_entries(in, sizeof *s->features, &s->num_features);
    bool is_read = s->features != NULL;
    for (int64_t f = 0; is_read && f < s->num_features; f++) {
        is_read = expect(in, f == 0 ? "[" : ",") && read_feature(in, &s->features[f]);
    }
    return is_read && expect(in, "]");
}

/* A list with one for each table. */
static bool read_strings(scanner *in, int64_t count, const char ***strings) {
    *strings = calloc((size_t)count, sizeof **strings);
    bool is_read = *strings || OUT_OF_MEMORY();
    for (int64_t t = 0; is_read && t < count; t++) {
        is_read = expect(in, t == 0 ? "[" : ",") && read_string(in, &(*strings)[t]);
    }
    return is_read && expect(in, "]");
}

static bool set_format(tbe_table *table, const char *name) {
    static const char *const names[] = {[TBE_FP32] = "fp32",
                                        [TBE_FP16] = "fp16",
                                        [TBE_BF16] = "bf16",
                                        [TBE_INT8] = "int8",
                                        [TBE_INT4] = "int4"};
    for (size_t dtype = 0; dtype < sizeof names / sizeof *names; dtype++) {
        if (strcmp(name, names[dtype]) == 0) {
            table->flags |= TBE_HAS_DTYPE | TBE_HAS_BYTE_OFFSET;
            table->dtype = (tbe_dtype)dtype;
            return true;
        }
    }
    return FAIL("spec has a format that this densetbe does not know");
}

/* The formats are the last list, so one that another follows holds the names. */
static bool read_names_and_formats(scanner *in, spec *s) {
    if (!s->has_formats) {
        return !skip(in, ",") || read_strings(in, s->num_tables, &s->names);
    }
    const char **formats = NULL;
    bool is_read = expect(in, ",") && read_strings(in, s->num_tables, &formats);
    if (is_read && skip(in, ",")) {
        s->names = formats;
        is_read = read_strings(in, s->num_tables, &formats);
    }
    for (int64_t t = 0; is_read && t < s->num_tables; t++) {
        is_read = set_format(&s->tables[t], formats[t]);
    }
    free(formats);
    return is_read;
}

/* Puts the table after those that num_weights counts, as Spec.table_starts does. */
static bool place_table(spec *s, tbe_table *table) {
    size_t row_size = (size_t)table->width;
    int64_t gap = 0;
    if (s->has_formats) {
        if (!SUCCEEDS(tbe_row_bytes(table->dtype, table->width, &row_size))) {
            return false;
        }
        const bool is_quantised = table->dtype == TBE_INT8 || table->dtype == TBE_INT4;
        gap = is_quantised ? 0 : -s->num_weights & (FLOAT_ALIGNMENT - 1);
    }
    int64_t start = 0;
    int64_t size = 0;
    if (__builtin_add_overflow(s->num_weights, gap, &start) ||
        __builtin_mul_overflow(table->rows, row_size, &size) ||
        __builtin_add_overflow(start, size, &s->num_weights)) {
        return FAIL("the tables of spec are too large for the address space");
    }
    table->byte_offset = s->has_formats ? start : 0;
    return true;
}

bool read_spec(const char *text, spec *s) {
    s->strings = malloc(strlen(text) + 1);
    if (!s->strings) {
        return OUT_OF_MEMORY();
    }
    scanner in = {.start = text, .next = text, .strings = s->strings};
    int64_t version = 0;
    if (!expect(&in, "[") || !read_count(&in, &version)) {
        return false;
    }
    if (version != VERSION_PLAIN && version != VERSION_WITH_FORMATS) {
        return FAIL("these tables were saved in format %" PRId64 ", by a newer densetbe", version);
    }
    s->has_formats = version == VERSION_WITH_FORMATS;
    bool is_read = expect(&in, ",") && read_tables(&in, s) && expect(&in, ",") &&
                   read_features(&in, s) && read_names_and_formats(&in, s) && expect(&in, "]") &&
                   (*in.next == '\0' || refuse(&in));
    for (int64_t t = 0; is_read && t < s->num_tables; t++) {
        is_read = place_table(s, &s->tables[t]);
    }
    return is_read;
}

void free_spec(const spec *s) {
    free(s->tables);
    free(s->features);
    free(s->names);
    free(s->strings);
}
