/* A delta holds the changed rows, and opens as the whole file of the same tables would. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "support/saved.h"

static int64_t changed_rows_in(const char *path, const char *const *tables) {
    tbe_file *file = NULL;
    int64_t count = -1;
    EXPECT_OK(open_tables(path, tables, &file));
    EXPECT_OK(tbe_file_delta(file, NULL, &count));
    tbe_file_close(file);
    return count;
}

/* Saving is deterministic, so equal files show equal tables, features and padding ids. */
static void expect_to_save_as(model m, contents expected) {
    EXPECT_OK(save_model("again", m, TBE_OWN_DTYPES));
    expect_contents("again", expected);
    free_model(m);
}

static void expect_delta_to_be(const char *whole) {
    const contents expected = read_whole(whole);
    EXPECT_OK(verify_file("delta", TBE_ALL_TABLES));
    expect_to_save_as(map_model("delta", NULL), expected);
    expect_to_save_as(load_model("delta", NULL, TBE_OWN_DTYPES), expected);
    tbe_file *file = NULL;
    EXPECT_OK(tbe_file_open("delta", NULL, &file));
    EXPECT_OK(tbe_file_convert("folded", file, TBE_OWN_DTYPES, NULL));
    tbe_file_close(file);
    expect_contents("folded", expected);
}

static void each_format_holds_just_the_changed_rows(void) {
    enter_scratch_folder();
    const model old = make_model(TBE_FP32, 1);
    const model m = make_model(TBE_FP32, 1);
    change_rows(m, 0, 6, 1);
    change_rows(m, 1, 0, 2032); /* these rows straddle the pieces of a load */
    change_rows(m, 1, 4099, 1);
    FOR_EACH_FORMAT(dtype) {
        test_note("format %d", dtype);
        EXPECT_OK(save_model("base", old, dtype));
        const contents base = read_whole("base");
        int64_t counts[MODEL_TABLES] = {9, 9, 9, 9};
        const tbe_save_options options = {sizeof options, .num_tables = MODEL_TABLES,
                                          .base = "base", .changed_rows = counts};
        EXPECT_OK(tbe_file_save("delta", m.layout, m.weights, dtype, &options, NULL));
        EXPECT(counts[0] == 1 && counts[1] == 4 && counts[2] == 0 && counts[3] == 0);
        const int64_t gaps = 1 + (1 + 2 + 2 + 1);
        EXPECT_EQUAL(read_whole("delta").bytes,
                     4096 + bytes_of_row(dtype, 3) + 4 * bytes_of_row(dtype, 129) + gaps);
        EXPECT_OK(save_model("whole", m, dtype));
        expect_delta_to_be("whole");
        expect_contents("base", base);
    }
    free_model(old), free_model(m);
}

static void mixed_formats_with_none_some_or_all_of_the_rows_changed(void) {
    static const tbe_dtype mixed[MODEL_TABLES] = {TBE_INT4, TBE_FP16, TBE_INT8, TBE_FP32};
    static const int64_t steps[] = {0, 1, 2, 128, 129};
    enter_scratch_folder();
    for (int64_t i = 0; i < COUNT(steps); i++) {
        test_note("a step of %" PRId64, steps[i]);
        const model m = make_model(TBE_FP32, 1);
        tbe_save_options options = {sizeof options, .num_tables = MODEL_TABLES, .dtypes = mixed};
        EXPECT_OK(tbe_file_save("base", m.layout, m.weights, TBE_FP32, &options, NULL));
        int64_t expected = 0;
        for (int64_t t = 0; steps[i] > 0 && t < MODEL_TABLES; t++) {
            change_rows(m, t, 0, steps[i]);
            expected += (model_tables[t].rows + steps[i] - 1) / steps[i];
        }
        EXPECT_OK(tbe_file_save("whole", m.layout, m.weights, TBE_FP32, &options, NULL));
        options.base = "base";
        EXPECT_OK(tbe_file_save("delta", m.layout, m.weights, TBE_FP32, &options, NULL));
        EXPECT_EQUAL(changed_rows_in("delta", NULL), expected);
        expect_delta_to_be("whole");
        free_model(m);
    }
}

static void it_loads_converted_and_in_part(void) {
    enter_scratch_folder();
    const model m = make_model(TBE_FP32, 1);
    EXPECT_OK(save_model("base", m, TBE_FP32));
    change_rows(m, 0, 0, 3);
    change_rows(m, 1, 5, 100);
    change_rows(m, 3, 0, 1);
    EXPECT_OK(save_delta("delta", m, TBE_FP32, "base"));
    EXPECT_OK(save_model("whole", m, TBE_FP32));
    FOR_EACH_FORMAT(dtype) {
        EXPECT_OK(save_model("expected", m, dtype));
        expect_to_save_as(load_model("delta", NULL, dtype), read_whole("expected"));
    }
    const model part = map_model("whole", NAMES("3", "0"));
    EXPECT_OK(save_model("expected", part, TBE_FP32));
    expect_to_save_as(map_model("delta", NAMES("3", "0")), read_whole("expected"));
    expect_to_save_as(load_model("delta", NAMES("3", "0"), TBE_FP32), read_whole("expected"));
    EXPECT_EQUAL(changed_rows_in("delta", NAMES("3", "0")), 1 + 3);
    EXPECT_EQUAL(changed_rows_in("whole", NULL), 0);
    free_model(part), free_model(m);
}

/* Rows of 8 bytes, so that the cost of locating them shows. */
static void one_percent_of_the_rows_takes_under_1_2_percent(void) {
    enter_scratch_folder();
    const tbe_table table = {sizeof table, .rows = 2000000, .width = 4};
    const tbe_layout_spec spec = {sizeof spec, TBE_FP16, .tables = &table, .num_tables = 1};
    model m = {0};
    EXPECT_OK(tbe_layout_create(&spec, &m.layout));
    EXPECT_OK(tbe_buffer_alloc(m.layout, tbe_weights_bytes(m.layout), &m.weights));
    EXPECT_OK(save_model("base", m, TBE_FP16));
    uint64_t state = 1;
    uint64_t *rows = m.weights.data;
    for (int64_t changed = 0; changed < table.rows / 100;) {
        changed += rows[random_below(&state, table.rows)]++ == 0;
    }
    EXPECT_OK(save_delta("delta", m, TBE_FP16, "base"));
    EXPECT(read_whole("delta").bytes * 1000 <= m.weights.bytes * 12);
    const model mapped = map_model("delta", NULL);
    EXPECT(memcmp(mapped.weights.data, rows, m.weights.bytes) == 0);
    free_model(mapped), free_model(m);
}

static void overwrite_byte(const char *path, int64_t place, char value) {
    const int file = open(path, O_WRONLY);
    EXPECT(pwrite(file, &value, 1, place) == 1 && close(file) == 0);
}

static void a_mapping_shares_the_unchanged_pages_and_is_read_only(void) {
    enter_scratch_folder();
    const model m = make_model(TBE_FP32, 1);
    EXPECT_OK(save_model("base", m, TBE_FP32));
    change_rows(m, 0, 1, 100);
    EXPECT_OK(save_delta("delta", m, TBE_FP32, "base"));
    const model mapped = map_model("delta", NULL);
    const volatile char *data = mapped.weights.data;
    EXPECT_ERROR(tbe_init_uniform(mapped.layout, mapped.weights, 0, 0, 0, 1, NULL),
                 TBE_INVALID_ARGUMENT, "read-only");
    const int source = open("base", O_RDONLY);
    EXPECT_THAT(read(source, mapped.weights.data, 1) < 0 && close(source) == 0, "it is writable");

    const int64_t far = 1 << 20;
    const char flipped[] = {(char)~data[0], (char)~data[far]};
    overwrite_byte("base", 4096, flipped[0]);
    overwrite_byte("base", 4096 + far, flipped[1]);
    EXPECT_THAT(data[0] != flipped[0], "a page with a changed row is the base's");
    EXPECT_THAT(data[far] == flipped[1], "a page with no changed row is a copy");
    free_model(mapped), free_model(m);
}

/* Never rewrite the two files. */
static void the_sample_opens_whole_and_saves_as_it_was(void) {
    static const char *const names[] = {"user", "item", "same"};
    static const float items[] = {0, 1, 2, 255, 255, 2, 1, 0, 0, 1, 2, 255};
    enter_scratch_folder();
    const model m = load_model(DELTA_FILE, NULL, TBE_OWN_DTYPES);
    const contents users = export_table(m, 0, 600, TBE_FP32);
    int64_t changed = 0;
    for (int64_t i = 0; i < 600; i++) {
        const bool is_changed = i / 2 == 0 || i / 2 == 200 || i / 2 == 299;
        changed += is_changed;
        EXPECT_EQUAL(get_element(users.data, TBE_FP32, i), is_changed ? -changed : i);
    }
    const contents loaded_items = export_table(m, 1, COUNT(items), TBE_FP32);
    for (int64_t i = 0; i < COUNT(items); i++) {
        EXPECT_EQUAL(get_element(loaded_items.data, TBE_FP32, i), items[i]);
    }
    const contents base = read_whole(DELTA_BASE_FILE);
    const tbe_save_options options = {sizeof options, .names = names, .num_tables = COUNT(names),
                                      .base = "delta_base_v2.safetensors"};
    write_whole(options.base, base.data, base.bytes);
    EXPECT_OK(tbe_file_save("again", m.layout, m.weights, TBE_OWN_DTYPES, &options, NULL));
    expect_contents("again", read_whole(DELTA_FILE));
    free_model(m);
}

const test_case deltas_cases[] = {
    CASE(each_format_holds_just_the_changed_rows),
    CASE(mixed_formats_with_none_some_or_all_of_the_rows_changed),
    CASE(it_loads_converted_and_in_part),
    CPU_CASE(one_percent_of_the_rows_takes_under_1_2_percent),
    CPU_CASE(a_mapping_shares_the_unchanged_pages_and_is_read_only),
    CASE(the_sample_opens_whole_and_saves_as_it_was),
    {0},
};
