/* Saving and loading this library's own files. */
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/failing_system.h"
#include "support/saved.h"

static void each_type_saves_and_loads_as_each_type(void) {
    enter_scratch_folder();
    FOR_EACH_DTYPE (own) {
        const model m = make_model(own, 1);
        EXPECT_OK(save_model("own", m, own));
        FOR_EACH_DTYPE (other) {
            test_note("from %d to %d", own, other);
            EXPECT_OK(save_model("other", m, other));
            const model results[] = {map_model("other", NULL), load_model("own", NULL, other)};
            for (int64_t i = 0; i < COUNT(results); i++) {
                EXPECT_EQUAL(tbe_weights_bytes(results[i].layout) * (size_t)element_bytes(own),
                             tbe_weights_bytes(m.layout) * (size_t)element_bytes(other));
                expect_same_tables(m, results[i], other);
                free_model(results[i]);
            }
            tbe_file *file = NULL;
            EXPECT_OK(tbe_file_open("own", NULL, &file));
            EXPECT_OK(tbe_file_convert("converted", file, other, NULL));
            tbe_file_close(file);
            expect_contents("converted", read_whole("other"));
        }
        free_model(m);
    }
}

static const char *const version_1_names[] = {"user", "item \"\xc3\xa9\"", "empty", "a.10"};

/* Never rewrite the file: a later format version gets a file and a test of its own. */
static void version_1_opens_whole(void) {
    static const tbe_table tables[] = {
        {sizeof(tbe_table), 0, 2, 1, 0, .byte_offset = 0},
        {sizeof(tbe_table), TBE_HAS_PADDING_ID, 3, 2, 0, .byte_offset = 0},
        {sizeof(tbe_table), TBE_HAS_PADDING_ID, 0, 4, INT64_MAX, .byte_offset = 0},
        {sizeof(tbe_table), TBE_HAS_PADDING_ID, 1, 3, -1, .byte_offset = 0}};
    static const tbe_feature features[] = {{sizeof(tbe_feature), TBE_POOL_MEAN, 1},
                                           {sizeof(tbe_feature), TBE_POOL_SUM, 0},
                                           {sizeof(tbe_feature), TBE_POOL_SUM, 3},
                                           {sizeof(tbe_feature), TBE_POOL_SUM, 1}};
    tbe_file *file = NULL;
    EXPECT_OK(tbe_file_open(VERSION_1_FILE, NULL, &file));
    const tbe_layout_spec *spec = spec_of_file(file);
    EXPECT(spec->dtype == TBE_FP16 && spec->num_tables == 4 && spec->num_features == 4);
    EXPECT(memcmp(spec->tables, tables, sizeof tables) == 0);
    EXPECT(memcmp(spec->features, features, sizeof features) == 0);
    const model m = load_model(VERSION_1_FILE, NULL, TBE_FP16);
    int64_t element = 0;
    for (int64_t t = 0; t < COUNT(tables); t++) {
        const char *name = NULL;
        EXPECT_OK(tbe_file_table(file, t, NULL, &name, NULL));
        EXPECT(strcmp(name, version_1_names[t]) == 0);
        const contents values = export_table(m, t, tables[t].rows * tables[t].width, TBE_FP32);
        for (int64_t i = 0; i < tables[t].rows * tables[t].width; i++) {
            EXPECT_EQUAL(get_element(values.data, TBE_FP32, i), (double)element++ / 4 - 1);
        }
    }
    free_model(m);
    tbe_file_close(file);
}

static void same_tables_give_the_same_bytes_wherever_they_lie(void) {
    enter_scratch_folder();
    tbe_file *file = NULL;
    EXPECT_OK(tbe_file_open(VERSION_1_FILE, NULL, &file));
    tbe_layout_spec spec = *spec_of_file(file);
    tbe_table scattered[4];
    for (int64_t t = 0; t < COUNT(scattered); t++) {
        scattered[t] = spec.tables[t];
        scattered[t].flags |= TBE_HAS_BYTE_OFFSET;
        scattered[t].byte_offset = 101 * (4 - t);
    }
    spec.tables = scattered;
    spec.device = device_under_test();
    model m = {0};
    EXPECT_OK(tbe_file_load(file, &spec, &m.layout, &m.weights, NULL));
    const tbe_save_options options = {sizeof options, .names = version_1_names, .num_tables = 4};
    EXPECT_OK(tbe_file_save("again", m.layout, m.weights, TBE_FP16, &options, NULL));
    expect_sample_with_checksums("again", VERSION_1_FILE);
    free_model(m);
    tbe_file_close(file);
}

/* The sample has version 1's tables, and so differs from it by its features and its version. */
static void max_pooling_takes_version_2(void) {
    static const tbe_feature features[] = {{sizeof(tbe_feature), TBE_POOL_MAX, 1},
                                           {sizeof(tbe_feature), TBE_POOL_MEAN, 0},
                                           {sizeof(tbe_feature), TBE_POOL_SUM, 3},
                                           {sizeof(tbe_feature), TBE_POOL_MAX, 1}};
    enter_scratch_folder();
    tbe_file *file = NULL;
    EXPECT_OK(tbe_file_open(MAX_POOLING_FILE, NULL, &file));
    EXPECT_EQUAL(spec_of_file(file)->num_features, COUNT(features));
    EXPECT(memcmp(spec_of_file(file)->features, features, sizeof features) == 0);
    tbe_file_close(file);

    EXPECT_OK(tbe_file_open(VERSION_1_FILE, NULL, &file));
    tbe_layout_spec spec = *spec_of_file(file);
    spec.features = features;
    spec.device = device_under_test();
    model m = {0};
    EXPECT_OK(tbe_file_load(file, &spec, &m.layout, &m.weights, NULL));
    const tbe_save_options options = {sizeof options, .names = version_1_names, .num_tables = 4};
    EXPECT_OK(tbe_file_save("max", m.layout, m.weights, TBE_FP16, &options, NULL));
    expect_sample_with_checksums("max", MAX_POOLING_FILE);
    EXPECT(strstr(read_whole("max").data + 8, "\"densetbe.version\":\"2\""));
    free_model(m);
    tbe_file_close(file);
}

static void mapping_is_the_files_own_pages_and_read_only(void) {
    enter_scratch_folder();
    const model m = make_model(TBE_FP16, 1);
    EXPECT_OK(save_model("file", m, TBE_FP16));
    const model mapped = map_model("file", NULL);
    char *data = mapped.weights.data;
    EXPECT_EQUAL((uintptr_t)data % 4096, 0);
    EXPECT(memcmp(data, m.weights.data, m.weights.bytes) == 0);
    EXPECT_ERROR(tbe_init_uniform(mapped.layout, mapped.weights, 0, 0, 0, 1, NULL),
                 TBE_INVALID_ARGUMENT, "read-only");

    const char changed = (char)~data[0];
    FILE *file = fopen("file", "r+b");
    EXPECT(file && fseek(file, 4096, SEEK_SET) == 0 && fputc(changed, file) != EOF);
    EXPECT(fclose(file) == 0);
    EXPECT_THAT(*(volatile char *)data == changed, "the mapping is a copy");
    free_model(mapped);
    EXPECT_THAT(msync(data, 1, MS_ASYNC) != 0, "the file is still mapped");
    free_model(m);
}

static void a_writable_mapping_never_writes_to_the_file(void) {
    enter_scratch_folder();
    const model m = make_model(TBE_FP32, 1);
    EXPECT_OK(save_model("file", m, TBE_FP32));
    const contents before = read_whole("file");
    tbe_file *file = NULL;
    model mapped = {0};
    EXPECT_OK(tbe_file_open("file", NULL, &file));
    EXPECT_OK(tbe_file_map_writable(file, NULL, &mapped.layout, &mapped.weights));
    tbe_file_close(file);
    change_rows(m, 1, 3, 50);
    change_rows(mapped, 1, 3, 50);
    expect_same_tables(m, mapped, TBE_FP32);
    free_model(mapped);
    expect_contents("file", before);
    free_model(m);
}

static void loaded_weights_are_on_huge_pages(void) {
    enter_scratch_folder();
    const model m = make_model(TBE_FP16, 1);
    EXPECT_OK(save_model("file", m, TBE_FP16));
    const model loaded = load_model("file", NULL, TBE_FP32);
    EXPECT(was_advised(loaded.weights.data, MADV_HUGEPAGE));
    free_model(loaded);
    free_model(m);
}

static void saving_over_a_mapped_file_leaves_the_mapping_alone(void) {
    enter_scratch_folder();
    const model first = make_model(TBE_FP32, 1);
    const model second = make_model(TBE_FP32, 2);
    EXPECT_OK(save_model("file", first, TBE_FP32));
    const model old = map_model("file", NULL);
    EXPECT_OK(save_model("file", old, TBE_FP16)); /* from its own mapping */
    EXPECT_OK(save_model("file", second, TBE_BF16));
    const model fresh = map_model("file", NULL);
    EXPECT(unlink("file") == 0);
    expect_same_tables(first, old, TBE_FP32);
    expect_same_tables(second, fresh, TBE_BF16);
    free_model(first), free_model(second), free_model(old), free_model(fresh);
}

static void set_value(model m, int64_t element, float value) {
    int64_t start = 0;
    EXPECT_OK(tbe_locate_table(m.layout, 1, &start, NULL));
    EXPECT_OK(
        tbe_buffer_write(m.layout, m.weights, (size_t)(start + element * 4), &value, 4, NULL));
}

static void rounding_errors_are_each_tables_largest(void) {
    enter_scratch_folder();
    const model m = make_model(TBE_FP32, 1);
    set_value(m, 5, INFINITY);
    set_value(m, 6, NAN);
    set_value(m, 300000, -1000.2F);
    FOR_EACH_DTYPE (dtype) {
        float errors[MODEL_TABLES] = {9, 9, 9, 9};
        int64_t counts[MODEL_TABLES] = {9, 9, 9, 9};
        const tbe_save_options options = {sizeof options, .rounding_errors = errors,
                                          .num_tables = MODEL_TABLES, .non_finite_counts = counts};
        EXPECT_OK(tbe_file_save("file", m.layout, m.weights, dtype, &options, NULL));
        for (int64_t t = 0; t < MODEL_TABLES; t++) {
            const int64_t elements = model_tables[t].rows * model_tables[t].width;
            const contents values = export_table(m, t, elements, TBE_FP32);
            double largest = 0;
            int64_t non_finite = 0;
            for (int64_t i = 0; i < elements; i++) {
                const double value = get_element(values.data, TBE_FP32, i);
                largest = fmax(largest, fabs(value - round_to(dtype, value)));
                non_finite += !isfinite(value);
            }
            EXPECT_EQUAL(errors[t], largest);
            EXPECT_EQUAL(counts[t], non_finite);
        }
    }
    free_model(m);
}

static void overflow_names_table_row_and_column(void) {
    enter_scratch_folder();
    const model m = make_model(TBE_FP32, 1);
    set_value(m, 4000 * 129 + 17, 65520);
    EXPECT_OK(save_model("file", m, TBE_FP32));
    const contents before = read_whole("file");
    EXPECT_ERROR(save_model("file", m, TBE_FP16), TBE_VALUE_OVERFLOW,
                 "file: table 1, row 4000, column 17: 65520 is too large for FP16");
    expect_contents("file", before);
    EXPECT_EQUAL(files_in_folder(), 1);

    tbe_file *file = NULL;
    EXPECT_OK(tbe_file_open("file", NULL, &file));
    tbe_layout_spec spec = *spec_of_file(file);
    spec.dtype = TBE_FP16;
    spec.device = device_under_test();
    model loaded = m;
    EXPECT_ERROR(tbe_file_load(file, &spec, &loaded.layout, &loaded.weights, NULL),
                 TBE_VALUE_OVERFLOW, "table 1, row 4000, column 17");
    EXPECT(!loaded.layout && !loaded.weights.data);
    tbe_file_close(file);
    free_model(m);
}

static void tables_of_no_rows_round_trip(void) {
    enter_scratch_folder();
    const tbe_table table = {sizeof table, .width = 3};
    const tbe_layout_spec spec = {sizeof spec, .tables = &table, .num_tables = 1};
    EXPECT_OK(save_model("file", (model){.layout = open_layout_of(spec)}, TBE_FP16));
    const model results[] = {map_model("file", NULL), load_model("file", NULL, TBE_FP32)};
    for (int64_t i = 0; i < COUNT(results); i++) {
        EXPECT(tbe_weights_bytes(results[i].layout) == 0 &&
               tbe_output_width(results[i].layout) == 3);
        free_model(results[i]);
    }
}

static void a_spec_has_to_fit_the_file(void) {
    tbe_file *file = NULL;
    EXPECT_OK(open_tables(VERSION_1_FILE, NAMES("user"), &file));
    const tbe_layout_spec own = *spec_of_file(file);
    tbe_layout_spec spec = own;
    model m = {0};
    spec.dtype = TBE_BF16;
    EXPECT_ERROR(tbe_file_map(file, &spec, &m.layout, &m.weights), TBE_INVALID_ARGUMENT,
                 "table \"user\" is FP16, and cannot be mapped as BF16");
    spec.device = TBE_DEVICE_AUTO;
    EXPECT_ERROR(tbe_file_map(file, &spec, &m.layout, &m.weights), TBE_INVALID_ARGUMENT,
                 "a mapping is for TBE_DEVICE_CPU");
    spec = own;
    spec.tables = model_tables;
    EXPECT_ERROR(tbe_file_load(file, &spec, &m.layout, &m.weights, NULL), TBE_INVALID_ARGUMENT,
                 "table \"user\" is 2 x 1, and the spec's table 0 is 7 x 3");
    spec.num_tables = 2;
    EXPECT_ERROR(tbe_file_map(file, &spec, &m.layout, &m.weights), TBE_INVALID_ARGUMENT,
                 "it has 1 tables, and the spec has 2");
    tbe_table newer[2] = {{.struct_size = sizeof newer}, {.rows = 9}};
    EXPECT_OK(tbe_file_table(file, 0, newer, NULL, NULL));
    EXPECT(newer[0].struct_size == sizeof newer && newer[0].rows == 2 && newer[1].rows == 9);
    EXPECT_ERROR(tbe_file_table(file, 0, &newer[1], NULL, NULL), TBE_INVALID_ARGUMENT,
                 "struct_size is 0");
    EXPECT_ERROR(tbe_file_table(file, 1, NULL, NULL, NULL), TBE_INVALID_ARGUMENT, "index is 1");
    EXPECT_ERROR(tbe_file_map(NULL, NULL, &m.layout, &m.weights), TBE_INVALID_ARGUMENT,
                 "file is NULL");
    tbe_file_close(file);
    tbe_file_close(NULL);
}

/* Gives a model's rows to tbe_file_save_from, and checks how they are asked for. */
typedef struct row_source {
    contents tables[MODEL_TABLES];
    size_t value_bytes;
    int64_t next_row[MODEL_TABLES];
    int64_t calls_left;
} row_source;

static int32_t give_rows(void *user, int64_t table, int64_t first_row, int64_t num_rows, void *rows,
                         size_t bytes) {
    row_source *source = user;
    const size_t row_bytes = (size_t)model_tables[table].width * source->value_bytes;
    EXPECT_EQUAL(first_row, source->next_row[table]);
    EXPECT(num_rows > 0 && bytes == (size_t)num_rows * row_bytes);
    memcpy(rows, (const char *)source->tables[table].data + (size_t)first_row * row_bytes, bytes);
    source->next_row[table] += num_rows;
    return source->calls_left-- == 0;
}

static row_source source_of(model m, tbe_dtype dtype, int64_t calls) {
    row_source source = {.value_bytes = dtype == TBE_FP32 ? 4 : 2, .calls_left = calls};
    for (int64_t t = 0; t < MODEL_TABLES; t++) {
        source.tables[t] = export_table(m, t, model_tables[t].rows * model_tables[t].width, dtype);
    }
    return source;
}

static void rows_from_a_callback_save_as_the_weights_do(void) {
    enter_scratch_folder();
    const tbe_dtype formats[] = {TBE_OWN_DTYPES, TBE_BF16, TBE_INT8};
    FOR_EACH_DTYPE (own) {
        const model m = make_model(own, 1);
        for (int64_t i = 0; i < COUNT(formats); i++) {
            test_note("from %d to %d", own, formats[i]);
            row_source source = source_of(m, own, INT64_MAX);
            EXPECT_OK(
                tbe_file_save_from("given", m.layout, give_rows, &source, formats[i], NULL, NULL));
            EXPECT_OK(tbe_file_save("held", m.layout, m.weights, formats[i], NULL, NULL));
            expect_contents("given", read_whole("held"));
        }
        free_model(m);
    }
}

static void a_callback_that_fails_keeps_the_old_file(void) {
    enter_scratch_folder();
    const model m = make_model(TBE_FP32, 1);
    EXPECT_OK(save_model("file", m, TBE_FP16));
    const contents old = read_whole("file");
    row_source source = source_of(m, TBE_FP32, 2);
    EXPECT_ERROR(tbe_file_save_from("file", m.layout, give_rows, &source, TBE_FP32, NULL, NULL),
                 TBE_CANCELLED, "read_rows cancelled");
    EXPECT_EQUAL(source.calls_left, -1);
    EXPECT_ERROR(tbe_file_save_from("file", m.layout, NULL, NULL, TBE_FP32, NULL, NULL),
                 TBE_INVALID_ARGUMENT, "read_rows is NULL");
    EXPECT_ERROR(tbe_file_save_from("file", NULL, give_rows, &source, TBE_FP32, NULL, NULL),
                 TBE_INVALID_ARGUMENT, "layout is NULL");
    expect_contents("file", old);
    EXPECT_EQUAL(files_in_folder(), 1);
    free_model(m);
}

const test_case files_cases[] = {
    CASE(each_type_saves_and_loads_as_each_type),
    CASE(version_1_opens_whole),
    CASE(same_tables_give_the_same_bytes_wherever_they_lie),
    CASE(max_pooling_takes_version_2),
    CPU_CASE(mapping_is_the_files_own_pages_and_read_only),
    CPU_CASE(a_writable_mapping_never_writes_to_the_file),
    CPU_CASE(loaded_weights_are_on_huge_pages),
    CPU_CASE(saving_over_a_mapped_file_leaves_the_mapping_alone),
    CASE(rounding_errors_are_each_tables_largest),
    CASE(overflow_names_table_row_and_column),
    CASE(tables_of_no_rows_round_trip),
    CPU_CASE(a_spec_has_to_fit_the_file),
    CASE(rows_from_a_callback_save_as_the_weights_do),
    CASE(a_callback_that_fails_keeps_the_old_file),
    {0},
};
