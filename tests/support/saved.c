#include "support/saved.h"

#include <string.h>

const tbe_table model_tables[MODEL_TABLES] = {
    {sizeof(tbe_table), TBE_HAS_PADDING_ID, .rows = 7, .width = 3, .padding_id = 0},
    {sizeof(tbe_table), .rows = 4100, .width = 129},
    {sizeof(tbe_table), .rows = 0, .width = 5},
    {sizeof(tbe_table), .rows = 1, .width = 1}};

static int64_t elements_of(int64_t table) {
    return model_tables[table].rows * model_tables[table].width;
}

model make_model(tbe_dtype dtype, uint64_t seed) {
    const tbe_layout_spec spec = {sizeof spec, dtype, model_tables, MODEL_TABLES,
                                  .device = device_under_test()};
    model m = {0};
    EXPECT_OK(tbe_layout_create(&spec, &m.layout));
    EXPECT_OK(tbe_buffer_alloc(m.layout, tbe_weights_bytes(m.layout), &m.weights));
    EXPECT_OK(tbe_init_uniform(m.layout, m.weights, TBE_ALL_TABLES, seed, -3, 3, NULL));
    return m;
}

void free_model(model m) {
    tbe_buffer_free(&m.weights);
    tbe_layout_destroy(m.layout);
}

tbe_status save_model(const char *path, model m, tbe_dtype dtype) {
    return tbe_file_save(path, m.layout, m.weights, dtype, NULL, NULL);
}

tbe_status save_delta(const char *path, model m, tbe_dtype dtype, const char *base) {
    const tbe_save_options options = {sizeof options, .base = base};
    return tbe_file_save(path, m.layout, m.weights, dtype, &options, NULL);
}

void change_rows(model m, int64_t table, int64_t first, int64_t step) {
    tbe_table shape = {.struct_size = sizeof shape};
    EXPECT_OK(tbe_describe_table(m.layout, table, &shape));
    const contents all = export_table(m, table, shape.rows * shape.width, TBE_FP32);
    float *values = (void *)all.data;
    for (int64_t row = first; row < shape.rows; row += step) {
        values[row * shape.width + row % shape.width] += 10; /* which shows in any format */
    }
    const tbe_const_matrix source = {sizeof source, TBE_FP32, all.data, all.bytes, 0};
    EXPECT_OK(tbe_import_table(m.layout, m.weights, table, &source, NULL));
}

static size_t data_start(contents file) {
    uint64_t length = 0;
    memcpy(&length, file.data, sizeof length);
    return sizeof length + length;
}

contents without_checksums(const char *path) {
    static const char key[] = ",\\\"checksum\\\":";
    const size_t entry = strlen(key) + strlen("\\\"0123456789abcdef\\\"");
    const contents file = read_whole(path);
    char *end = file.data + data_start(file);
    for (char *at = file.data; (at = memmem(at, (size_t)(end - at), key, strlen(key)));) {
        memmove(at, at + entry, (size_t)(end - at) - entry);
        memset(end - entry, ' ', entry);
    }
    return file;
}

void expect_sample_with_checksums(const char *path, const char *sample) {
    EXPECT_OK(verify_file(path, TBE_ALL_TABLES));
    expect_contents(sample, without_checksums(path));
}

void edit_file(const char *path, const char *old, const char *fresh) {
    const contents file = read_whole(path);
    const size_t bytes = strlen(old);
    char *at = memmem(file.data, file.bytes, old, bytes);
    EXPECT_THAT(at && strlen(fresh) == bytes, "cannot replace %s", old);
    memcpy(at, fresh, bytes);
    write_whole(path, file.data, file.bytes);
}

void flip_bit(const char *path, int64_t place, int bit) {
    const contents file = read_whole(path);
    unsigned char *from = (unsigned char *)file.data + (place < 0 ? file.bytes : data_start(file));
    from[place] ^= (unsigned char)(1U << bit);
    write_whole(path, file.data, file.bytes);
}

tbe_status open_tables(const char *path, const char *const *tables, tbe_file **file) {
    tbe_open_options options = {sizeof options, .tables = tables};
    while (tables && tables[options.num_tables]) {
        options.num_tables++;
    }
    return tbe_file_open(path, &options, file);
}

tbe_status try_to_open(const char *path, const char *const *tables) {
    tbe_file *file = NULL;
    const tbe_status status = open_tables(path, tables, &file);
    EXPECT((status == TBE_OK) == (file != NULL));
    tbe_file_close(file);
    return status;
}

tbe_status verify_file(const char *path, int64_t table) {
    tbe_file *file = NULL;
    EXPECT_OK(tbe_file_open(path, NULL, &file));
    const tbe_status status = tbe_file_verify(file, table);
    tbe_file_close(file);
    return status;
}

tbe_status try_to_load(const char *path, tbe_dtype dtype) {
    tbe_file *file = NULL;
    EXPECT_OK(tbe_file_open(path, NULL, &file));
    const tbe_layout_spec spec = {sizeof spec, dtype, .device = device_under_test()};
    model m = {0};
    const tbe_status status = tbe_file_load(file, &spec, &m.layout, &m.weights, NULL);
    EXPECT((status == TBE_OK) == (m.layout != NULL));
    free_model(m);
    tbe_file_close(file);
    return status;
}

const tbe_layout_spec *spec_of_file(const tbe_file *file) {
    tbe_layout_spec spec = {.struct_size = sizeof spec};
    EXPECT_OK(tbe_file_summary(file, &spec.num_tables, &spec.num_features, &spec.dtype));
    tbe_table *tables = guarded_alloc(spec.num_tables * (int64_t)sizeof *tables);
    tbe_feature *features = guarded_alloc(spec.num_features * (int64_t)sizeof *features);
    for (int64_t t = 0; t < spec.num_tables; t++) {
        tables[t].struct_size = sizeof *tables;
        EXPECT_OK(tbe_file_table(file, t, &tables[t], NULL, NULL));
    }
    for (int64_t f = 0; f < spec.num_features; f++) {
        features[f].struct_size = sizeof *features;
        EXPECT_OK(tbe_file_feature(file, f, &features[f]));
    }
    spec.tables = tables;
    spec.features = features;
    return guarded_copy(&spec, sizeof spec);
}

model map_model(const char *path, const char *const *tables) {
    tbe_file *file = NULL;
    model m = {0};
    EXPECT_OK(open_tables(path, tables, &file));
    EXPECT_OK(tbe_file_map(file, NULL, &m.layout, &m.weights));
    tbe_file_close(file);
    return m;
}

model load_model(const char *path, const char *const *tables, tbe_dtype dtype) {
    tbe_file *file = NULL;
    EXPECT_OK(open_tables(path, tables, &file));
    const tbe_layout_spec spec = {sizeof spec, dtype, .device = device_under_test()};
    model m = {0};
    EXPECT_OK(tbe_file_load(file, &spec, &m.layout, &m.weights, NULL));
    EXPECT_EQUAL(tbe_layout_device(m.layout), spec.device);
    tbe_file_close(file);
    return m;
}

contents export_table(model m, int64_t table, int64_t elements, tbe_dtype dtype) {
    const int64_t bytes = elements * element_bytes(dtype);
    const tbe_matrix target = {sizeof target, dtype, guarded_alloc(bytes), (size_t)bytes, 0};
    EXPECT_OK(tbe_export_table(m.layout, m.weights, table, &target, NULL));
    return (contents){target.data, target.bytes};
}

void expect_same_tables(model a, model b, tbe_dtype dtype) {
    for (int64_t t = 0; t < MODEL_TABLES; t++) {
        const contents left = export_table(a, t, elements_of(t), dtype);
        const contents right = export_table(b, t, elements_of(t), dtype);
        EXPECT_THAT(memcmp(left.data, right.data, left.bytes) == 0, "table %" PRId64 " differs", t);
    }
}
