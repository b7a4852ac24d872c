/* A saved table's checksum, and the calls that heed it. */
#include "support/saved.h"

#define DAMAGED(name) "table \"" name "\" is damaged: its values do not match its checksum"

static tbe_status convert_file(const char *path, tbe_dtype dtype) {
    tbe_file *file = NULL;
    EXPECT_OK(tbe_file_open(path, NULL, &file));
    const tbe_status status = tbe_file_convert("converted", file, dtype, NULL);
    tbe_file_close(file);
    return status;
}

static void one_flipped_bit_names_its_table_in_every_format(void) {
    enter_scratch_folder();
    const model m = make_model(TBE_FP32, 1);
    uint64_t state = 1;
    FOR_EACH_FORMAT(dtype) {
        EXPECT_OK(save_model("file", m, dtype));
        EXPECT_OK(verify_file("file", TBE_ALL_TABLES));
        const int64_t second = model_tables[0].rows * bytes_of_row(dtype, model_tables[0].width);
        const int64_t size = model_tables[1].rows * bytes_of_row(dtype, model_tables[1].width);
        const struct {
            int64_t place;
            const char *message;
        } flips[] = {{0, DAMAGED("0")},
                     {second - 1, DAMAGED("0")},
                     {second + random_below(&state, size), DAMAGED("1")},
                     {-1, DAMAGED("3")}};
        for (int64_t i = 0; i < COUNT(flips); i++) {
            const int bit = (int)random_below(&state, 8);
            test_note("format %d, byte %" PRId64 ", bit %d", dtype, flips[i].place, bit);
            flip_bit("file", flips[i].place, bit);
            EXPECT_ERROR(verify_file("file", TBE_ALL_TABLES), TBE_BAD_FILE, flips[i].message);
            EXPECT_ERROR(try_to_load("file", dtype), TBE_BAD_FILE, flips[i].message);
            EXPECT_ERROR(convert_file("file", TBE_FP32), TBE_BAD_FILE, flips[i].message);
            EXPECT_EQUAL(files_in_folder(), 1);
            flip_bit("file", flips[i].place, bit);
        }
    }
    free_model(m);
}

static void the_other_tables_still_load_and_a_mapping_checks_nothing(void) {
    enter_scratch_folder();
    const model m = make_model(TBE_FP32, 1);
    EXPECT_OK(save_model("file", m, TBE_FP16));
    flip_bit("file", 0, 0);
    EXPECT_ERROR(verify_file("file", 0), TBE_BAD_FILE, "file: " DAMAGED("0"));
    EXPECT_OK(verify_file("file", 1));
    free_model(load_model("file", NAMES("3", "1"), TBE_FP32));
    free_model(map_model("file", NULL));
    EXPECT_ERROR(verify_file("file", MODEL_TABLES), TBE_INVALID_ARGUMENT, "table is 4");
    EXPECT_ERROR(tbe_file_verify(NULL, 0), TBE_INVALID_ARGUMENT, "file is NULL");
    free_model(m);
}

/* The table takes several pieces, so the value is met before the checksum is known. */
static void damage_is_not_taken_for_a_value_that_is_too_large(void) {
    enter_scratch_folder();
    const model m = make_model(TBE_FP32, 1);
    EXPECT_OK(tbe_init_uniform(m.layout, m.weights, 1, 0, 0.5F, 0.5F, NULL));
    EXPECT_OK(save_model("file", m, TBE_FP32));
    flip_bit("file", 4 * model_tables[0].rows * model_tables[0].width + 3, 6); /* makes it 2^127 */
    EXPECT_ERROR(try_to_load("file", TBE_FP16), TBE_BAD_FILE, DAMAGED("1"));
    free_model(m);
}

static void a_file_without_checksums_loads_and_cannot_be_verified(void) {
    enter_scratch_folder();
    EXPECT_OK(try_to_load(VERSION_1_FILE, TBE_FP32));
    EXPECT_ERROR(verify_file(VERSION_1_FILE, TBE_ALL_TABLES), TBE_UNSUPPORTED,
                 "table \"user\" has no checksum");
    EXPECT_OK(convert_file(VERSION_1_FILE, TBE_OWN_DTYPES));
    expect_sample_with_checksums("converted", VERSION_1_FILE);
}

static void a_checksum_has_one_spelling(void) {
    enter_scratch_folder();
    EXPECT_OK(convert_file(VERSION_1_FILE, TBE_OWN_DTYPES));
    /* XXH3 of no bytes. */
    edit_file("converted", "2d06800538d394c2", "2d06800538d394c3");
    EXPECT_ERROR(verify_file("converted", TBE_ALL_TABLES), TBE_BAD_FILE, DAMAGED("empty"));
    edit_file("converted", "2d06800538d394c3", "2D06800538D394C2");
    EXPECT_ERROR(try_to_open("converted", NULL), TBE_BAD_FILE,
                 "densetbe.tables[2]: its checksum is not 16 hexadecimal digits");
}

const test_case checksums_cases[] = {
    CASE(one_flipped_bit_names_its_table_in_every_format),
    CASE(the_other_tables_still_load_and_a_mapping_checks_nothing),
    CASE(damage_is_not_taken_for_a_value_that_is_too_large),
    CASE(a_file_without_checksums_loads_and_cannot_be_verified),
    CPU_CASE(a_checksum_has_one_spelling),
    {0},
};
