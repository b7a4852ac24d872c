/* This library's own files with quantised and mixed tables. */
#include <math.h>
#include <string.h>

#include "support/saved.h"

static const tbe_dtype mixed[MODEL_TABLES] = {TBE_INT4, TBE_INT8, TBE_FP16, TBE_FP32};

static tbe_dtype dtype_in(model m, int64_t table) {
    tbe_table described = {.struct_size = sizeof described};
    EXPECT_OK(tbe_describe_table(m.layout, table, &described));
    return described.dtype;
}

static contents rows_of(model m, int64_t table, tbe_dtype dtype) {
    tbe_table shape = {.struct_size = sizeof shape};
    EXPECT_OK(tbe_describe_table(m.layout, table, &shape));
    const int64_t bytes = shape.rows * bytes_of_row(dtype, shape.width);
    const tbe_matrix target = {sizeof target, dtype, guarded_alloc(bytes), (size_t)bytes, 0};
    EXPECT_OK(tbe_export_table(m.layout, m.weights, table, &target, NULL));
    return (contents){target.data, target.bytes};
}

/* `result` has these formats, and the bytes that an export of `source` gives in them. Frees it. */
static void expect_exported(model source, model result, const tbe_dtype *dtypes, int64_t count) {
    for (int64_t t = 0; t < count; t++) {
        EXPECT_EQUAL(dtype_in(result, t), dtypes[t]);
        const contents expected = rows_of(source, t, dtypes[t]);
        EXPECT_THAT(memcmp(expected.data, rows_of(result, t, dtypes[t]).data, expected.bytes) == 0,
                    "table %" PRId64 " differs", t);
    }
    free_model(result);
}

static void save_mixed(const char *path, model m, const tbe_dtype *dtypes) {
    const tbe_save_options options = {sizeof options, .num_tables = MODEL_TABLES, .dtypes = dtypes};
    EXPECT_OK(tbe_file_save(path, m.layout, m.weights, TBE_BF16, &options, NULL));
}

static bool has_version(const char *path, char digit) {
    const contents file = read_whole(path);
    char text[] = "\"densetbe.version\":\"?\"";
    *strchr(text, '?') = digit;
    return memmem(file.data, file.bytes, text, strlen(text));
}

static void quantised_formats_save_and_load_as_each_format(void) {
    static const tbe_dtype pairs[][2] = {{TBE_FP32, TBE_INT8}, {TBE_BF16, TBE_INT4},
                                         {TBE_INT8, TBE_INT4}, {TBE_INT4, TBE_INT4},
                                         {TBE_INT4, TBE_FP16}, {TBE_INT8, TBE_FP32}};
    enter_scratch_folder();
    const model floats = make_model(TBE_FP32, 1);
    for (int64_t i = 0; i < COUNT(pairs); i++) {
        const tbe_dtype other = pairs[i][1];
        const tbe_dtype dtypes[MODEL_TABLES] = {other, other, other, other};
        test_note("from %d to %d", pairs[i][0], other);
        EXPECT_OK(save_model("own", floats, pairs[i][0]));
        const model m = map_model("own", NULL);
        const model loaded = load_model("own", NULL, TBE_OWN_DTYPES);
        EXPECT_OK(save_model("other", loaded, other));
        EXPECT(has_version("other", is_quantised(other) ? '2' : '1'));
        expect_exported(m, map_model("other", NULL), dtypes, MODEL_TABLES);
        expect_exported(m, load_model("own", NULL, other), dtypes, MODEL_TABLES);

        tbe_file *file = NULL;
        const tbe_context context = {sizeof context, .pool = open_pool(3)};
        const tbe_save_options options = {sizeof options, .context = &context};
        EXPECT_OK(tbe_file_open("own", NULL, &file));
        EXPECT_OK(tbe_file_convert("converted", file, other, &options));
        expect_contents("converted", read_whole("other"));
        tbe_file_close(file);
        free_model(m), free_model(loaded);
    }
    free_model(floats);
}

static void mixed_tables_keep_their_formats_and_floats_stay_aligned(void) {
    enter_scratch_folder();
    const model m = make_model(TBE_FP32, 1);
    static const tbe_dtype odd_first[MODEL_TABLES] = {TBE_INT8, TBE_BF16, TBE_INT4, TBE_FP32};
    save_mixed("file", m, odd_first);
    const model mapped = map_model("file", NULL);
    for (int64_t t = 0; t < MODEL_TABLES; t++) {
        int64_t start = 0;
        EXPECT_OK(tbe_locate_table(mapped.layout, t, &start, NULL));
        EXPECT(is_quantised(odd_first[t]) ||
               ((uintptr_t)mapped.weights.data + (uintptr_t)start) % 64 == 0);
    }
    EXPECT_OK(save_model("again", mapped, TBE_OWN_DTYPES));
    expect_contents("again", read_whole("file"));
    expect_exported(m, load_model("file", NULL, TBE_OWN_DTYPES), odd_first, MODEL_TABLES);
    expect_exported(m, mapped, odd_first, MODEL_TABLES);
    free_model(m);
}

static void mixed_floats_keep_their_types_in_version_1(void) {
    enter_scratch_folder();
    const model m = make_model(TBE_FP32, 1);
    static const tbe_dtype floats[MODEL_TABLES] = {TBE_BF16, TBE_FP16, TBE_FP16, TBE_FP32};
    save_mixed("file", m, floats);
    EXPECT(has_version("file", '1'));
    tbe_file *file = NULL;
    model result = {0};
    EXPECT_OK(tbe_file_open("file", NULL, &file));
    EXPECT_EQUAL(spec_of_file(file)->dtype, TBE_OWN_DTYPES);
    EXPECT_OK(tbe_file_load(file, NULL, &result.layout, &result.weights, NULL));
    expect_exported(m, result, floats, MODEL_TABLES);
    EXPECT_OK(tbe_file_map(file, NULL, &result.layout, &result.weights));
    expect_exported(m, result, floats, MODEL_TABLES);
    tbe_file_close(file);
    free_model(m);
}

static void a_specs_table_overrides_its_own_format(void) {
    enter_scratch_folder();
    const model m = make_model(TBE_FP32, 1);
    save_mixed("file", m, mixed);
    const model saved = map_model("file", NULL);
    tbe_file *file = NULL;
    EXPECT_OK(tbe_file_open("file", NULL, &file));
    tbe_layout_spec spec = *spec_of_file(file);
    EXPECT(spec.dtype == TBE_OWN_DTYPES &&
           memcmp(spec.tables, model_tables, sizeof model_tables) == 0);
    tbe_table *tables = (tbe_table *)spec.tables;
    tables[0].dtype = TBE_BF16;
    EXPECT_ERROR(tbe_file_convert_as("out", file, &spec, NULL), TBE_INVALID_ARGUMENT,
                 "tables[0]: dtype is set, and flags lacks TBE_HAS_DTYPE");
    tables[0].flags |= TBE_HAS_DTYPE;
    const tbe_dtype expected[MODEL_TABLES] = {TBE_BF16, mixed[1], mixed[2], mixed[3]};
    EXPECT_OK(tbe_file_convert_as("out", file, &spec, NULL));
    expect_exported(saved, map_model("out", NULL), expected, MODEL_TABLES);
    model result = {0};
    EXPECT_ERROR(tbe_file_map(file, &spec, &result.layout, &result.weights), TBE_INVALID_ARGUMENT,
                 "is INT4, and cannot be mapped as BF16");
    spec.device = device_under_test();
    EXPECT_OK(tbe_file_load(file, &spec, &result.layout, &result.weights, NULL));
    expect_exported(saved, result, expected, MODEL_TABLES);
    tbe_file_close(file);
    free_model(m), free_model(saved);
}

static void expect_version_2_sample(const char *path) {
    static const tbe_dtype dtypes[] = {TBE_INT8, TBE_FP16, TBE_INT4, TBE_INT4};
    static const double values[][6] = {
        {-1, -0.75},
        {-0.5, -0.25, 0, 0.25, 0.5, 0.75},
        {0},
        {0x1.018p0, 0x1.018p0 + 7 * 0x1.10cp-5, 0x1.018p0 + 15 * 0x1.10cp-5}};
    tbe_file *files[2] = {0};
    EXPECT_OK(tbe_file_open(VERSION_1_FILE, NULL, &files[0]));
    EXPECT_OK(tbe_file_open(path, NULL, &files[1]));
    const tbe_layout_spec *old = spec_of_file(files[0]);
    const tbe_layout_spec *spec = spec_of_file(files[1]);
    EXPECT(spec->num_tables == 4 && spec->num_features == 4);
    EXPECT(memcmp(spec->tables, old->tables, 4 * sizeof(tbe_table)) == 0);
    EXPECT(memcmp(spec->features, old->features, 4 * sizeof(tbe_feature)) == 0);
    const model m = load_model(path, NULL, TBE_OWN_DTYPES);
    const char *names[4];
    for (int64_t t = 0; t < 4; t++) {
        tbe_dtype dtype = 0;
        EXPECT_OK(tbe_file_table(files[1], t, NULL, &names[t], &dtype));
        EXPECT_EQUAL(dtype, dtypes[t]);
        const contents floats = rows_of(m, t, TBE_FP32);
        for (int64_t i = 0; i < (int64_t)floats.bytes / 4; i++) {
            EXPECT_EQUAL(get_element(floats.data, TBE_FP32, i), values[t][i]);
        }
    }
    const tbe_save_options options = {sizeof options, .names = names, .num_tables = 4};
    EXPECT_OK(tbe_file_save("again", m.layout, m.weights, TBE_OWN_DTYPES, &options, NULL));
    expect_contents("again", read_whole(FILLER_FILE));
    free_model(m);
    tbe_file_close(files[0]), tbe_file_close(files[1]);
}

/* Never rewrite the files. Both are the version 1 sample with three tables quantised. The first has
 * its float table in front and no checksums, and the second is as a save lays them out. */
static void version_2_opens_whole_and_saves_as_it_was(void) {
    enter_scratch_folder();
    expect_version_2_sample(VERSION_2_FILE);
    expect_version_2_sample(FILLER_FILE);
}

typedef struct heard {
    int64_t calls;
    int64_t done;
    int64_t total;
} heard;

static int32_t listen(void *user, int64_t done, int64_t total) {
    heard *h = user;
    EXPECT(done > h->done && done <= total && (h->calls == 0 || total == h->total));
    *h = (heard){h->calls + 1, done, total};
    return 0;
}

static void errors_and_progress_are_those_of_the_written_file(void) {
    enter_scratch_folder();
    const model m = make_model(TBE_FP32, 1);
    float largest[MODEL_TABLES] = {9, 9, 9, 9};
    float relative[MODEL_TABLES] = {9, 9, 9, 9};
    heard h = {0};
    loop_log loops = {0};
    const tbe_context context = {sizeof context, .parallel_for = run_tasks_reversed,
                                 .parallel_for_user = &loops, .num_threads = 4};
    const tbe_save_options options = {sizeof options,
                                      .rounding_errors = largest,
                                      .num_tables = MODEL_TABLES,
                                      .progress = listen,
                                      .progress_user = &h,
                                      .dtypes = mixed,
                                      .relative_errors = relative};
    EXPECT_OK(tbe_file_save("file", m.layout, m.weights, TBE_OWN_DTYPES, &options, &context));
    EXPECT(loops.widest >= 4);
    const int64_t filler = 50; /* before the last two tables */
    EXPECT(h.calls > 2 && h.done == h.total);
    EXPECT_EQUAL(h.total, (int64_t)read_whole("file").bytes - 4096 - filler);
    const model saved = map_model("file", NULL);
    for (int64_t t = 0; t < MODEL_TABLES; t++) {
        const contents before = rows_of(m, t, TBE_FP32);
        const contents after = rows_of(saved, t, TBE_FP32);
        double most = 0;
        double errors = 0;
        double values = 0;
        for (int64_t i = 0; i < (int64_t)before.bytes / 4; i++) {
            const double value = get_element(before.data, TBE_FP32, i);
            const double error = round_to(TBE_FP32, value - get_element(after.data, TBE_FP32, i));
            most = fmax(most, fabs(error));
            errors += error * error;
            values += value * value;
        }
        const double expected = values > 0 ? sqrt(errors / values) : 0;
        EXPECT_EQUAL(largest[t], most);
        EXPECT(fabs(relative[t] - expected) <= spacing_at(TBE_FP32, expected));
    }
    free_model(m), free_model(saved);
}

static void write_at(model m, int64_t table, int64_t byte, float value) {
    int64_t start = 0;
    EXPECT_OK(tbe_locate_table(m.layout, table, &start, NULL));
    EXPECT_OK(tbe_buffer_write(m.layout, m.weights, (size_t)(start + byte), &value, 4, NULL));
}

static void a_row_that_cannot_be_quantised_is_named_and_nothing_is_written(void) {
    enter_scratch_folder();
    const model m = make_model(TBE_FP32, 1);
    const int64_t byte = (int64_t)(4000 * 129 + 17) * 4;
    write_at(m, 1, byte, -1e6F);
    EXPECT_ERROR(save_model("file", m, TBE_INT4), TBE_VALUE_OVERFLOW,
                 "file: table 1, row 4000, column 17: -1000000 is too large for the scale");
    write_at(m, 1, byte, NAN);
    EXPECT_ERROR(save_model("file", m, TBE_INT8), TBE_NOT_FINITE,
                 "file: table 1, row 4000, column 17: nan cannot be quantised");
    EXPECT_EQUAL(files_in_folder(), 0);
    free_model(m);
}

static void a_copy_counts_the_values_of_a_row_whose_bias_is_infinite(void) {
    enter_scratch_folder();
    const model m = make_model(TBE_INT8, 1);
    write_at(m, 1, 4001 * (129 + 8) - 4, INFINITY);
    int64_t counts[MODEL_TABLES] = {9, 9, 9, 9};
    const tbe_save_options options = {sizeof options, .num_tables = MODEL_TABLES,
                                      .non_finite_counts = counts};
    EXPECT_OK(tbe_file_save("file", m.layout, m.weights, TBE_INT8, &options, NULL));
    EXPECT(counts[0] == 0 && counts[1] == 129 && counts[2] == 0 && counts[3] == 0);
    free_model(m);
}

static void a_row_may_be_wider_than_a_piece(void) {
    enter_scratch_folder();
    const tbe_table tables[] = {{sizeof *tables, .rows = 70000, .width = 1},
                                {sizeof *tables, .rows = 2, .width = 300001}};
    model m = {open_layout_of(
                   (tbe_layout_spec){sizeof(tbe_layout_spec), TBE_FP16, tables, .num_tables = 2}),
               {0}};
    m.weights = open_buffer(m.layout, tbe_weights_bytes(m.layout));
    EXPECT_OK(tbe_init_normal(m.layout, m.weights, TBE_ALL_TABLES, 1, 0, 1, NULL));
    float errors[2];
    const tbe_save_options options = {sizeof options, .num_tables = 2, .relative_errors = errors};
    EXPECT_OK(tbe_file_save("file", m.layout, m.weights, TBE_INT8, &options, NULL));
    expect_exported(m, load_model("file", NULL, TBE_INT8), (tbe_dtype[]){TBE_INT8, TBE_INT8}, 2);
    EXPECT(errors[0] == 0 && errors[1] > 0.005F && errors[1] < 0.02F);
}

static void a_budget_counts_the_header_and_heeds_the_spec(void) {
    enter_scratch_folder();
    const model m = make_model(TBE_FP32, 1);
    EXPECT_OK(save_model("file", m, TBE_FP32));
    tbe_file *file = NULL;
    EXPECT_OK(tbe_file_open("file", NULL, &file));
    const int64_t filler = 50; /* before the last two tables */
    const int64_t int8_size = 4096 + 7 * 3 * 2 + 4100 * (129 + 8) + filler + 2;
    tbe_dtype dtypes[MODEL_TABLES];
    heard h = {0};
    const tbe_save_options options = {sizeof options, .progress = listen, .progress_user = &h};
    EXPECT_OK(tbe_file_choose_dtypes(file, NULL, int8_size, &options, dtypes, MODEL_TABLES));
    EXPECT(memcmp(dtypes, (tbe_dtype[]){TBE_FP16, TBE_INT8, TBE_FP16, TBE_FP16}, sizeof dtypes) ==
           0);
    EXPECT(h.done == h.total && h.total == (int64_t)m.weights.bytes);
    save_mixed("out", m, dtypes);
    EXPECT_EQUAL(read_whole("out").bytes, int8_size);

    const tbe_layout_spec *spec = spec_of_file(file);
    ((tbe_table *)spec->tables)[3].flags = TBE_HAS_DTYPE;
    EXPECT_OK(tbe_file_choose_dtypes(file, spec, int8_size, NULL, dtypes, MODEL_TABLES));
    EXPECT(dtypes[1] == TBE_INT4 && dtypes[3] == TBE_FP32);
    h.calls = 0;
    EXPECT_ERROR(tbe_file_choose_dtypes(file, NULL, 287041, &options, dtypes, MODEL_TABLES),
                 TBE_INVALID_ARGUMENT, "the smallest possible file has 287042 bytes");
    EXPECT_THAT(h.calls == 0, "it read the tables first");
    tbe_file_close(file);
    free_model(m);
}

static void bad_options_are_refused(void) {
    enter_scratch_folder();
    const model m = map_model(VERSION_2_FILE, NULL);
    tbe_dtype dtypes[] = {TBE_FP16, TBE_FP16, 5, TBE_FP16};
    tbe_save_options options = {sizeof options, .num_tables = 3, .dtypes = dtypes};
    EXPECT_ERROR(tbe_file_save("f", m.layout, m.weights, TBE_FP16, &options, NULL),
                 TBE_INVALID_ARGUMENT, "options.num_tables is 3, and there are 4");
    options.num_tables = 4;
    EXPECT_ERROR(tbe_file_save("f", m.layout, m.weights, TBE_FP16, &options, NULL),
                 TBE_INVALID_ARGUMENT, "options.dtypes[2]: the table has dtype 5");
    options = (tbe_save_options){sizeof options,
                                 .context = &(tbe_context){.struct_size = sizeof(tbe_context)}};
    EXPECT_ERROR(tbe_file_save("f", m.layout, m.weights, TBE_FP16, &options, NULL),
                 TBE_INVALID_ARGUMENT, "takes its context as an argument");
    EXPECT_ERROR(save_model("f", m, -2), TBE_INVALID_ARGUMENT, "the file has dtype -2");
    tbe_file *file = NULL;
    EXPECT_OK(tbe_file_open(VERSION_2_FILE, NULL, &file));
    EXPECT_ERROR(tbe_file_choose_dtypes(file, NULL, 9999, NULL, dtypes, 3), TBE_INVALID_ARGUMENT,
                 "num_tables is 3, and there are 4");
    EXPECT_ERROR(tbe_file_choose_dtypes(file, NULL, 9999, NULL, NULL, 4), TBE_INVALID_ARGUMENT,
                 "dtypes is NULL");
    EXPECT_EQUAL(files_in_folder(), 0);
    tbe_file_close(file);
    free_model(m);
}

const test_case quantised_files_cases[] = {
    CASE(quantised_formats_save_and_load_as_each_format),
    CASE(mixed_tables_keep_their_formats_and_floats_stay_aligned),
    CPU_CASE(mixed_floats_keep_their_types_in_version_1),
    CASE(a_specs_table_overrides_its_own_format),
    CASE(version_2_opens_whole_and_saves_as_it_was),
    CPU_CASE(errors_and_progress_are_those_of_the_written_file),
    CASE(a_row_that_cannot_be_quantised_is_named_and_nothing_is_written),
    CPU_CASE(a_copy_counts_the_values_of_a_row_whose_bias_is_infinite),
    CPU_CASE(a_row_may_be_wider_than_a_piece),
    CPU_CASE(a_budget_counts_the_header_and_heeds_the_spec),
    CPU_CASE(bad_options_are_refused),
    {0},
};
