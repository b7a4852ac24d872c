/* A damaged delta names its fault, and never leads outside its table. */
#include <sys/stat.h>

#include "support/saved.h"

#define BASE "delta_base_v2.safetensors"

/* Copies of the sample and its base. */
static void prepare(void) {
    enter_scratch_folder();
    const contents base = read_whole(DELTA_BASE_FILE);
    const contents delta = read_whole(DELTA_FILE);
    write_whole(BASE, base.data, base.bytes);
    write_whole("delta", delta.data, delta.bytes);
}

static void an_inconsistent_header_names_its_fault(void) {
    static const char *const edits[][3] = {
        {"version\":\"2", "version\":\"1", "it names a base, which format version 1 does not have"},
        {BASE, "/elta_base_v2.safetensors", "is not relative"},
        {BASE "\"", "\"                         ", "is not relative"},
        {BASE, "\\u0000base_v2.safetensors", "holds a NUL character"},
        {BASE "\"", "delta\"                    ", "has been replaced by a delta"},
        {BASE "\"", "pipe\"                     ",
         "its base \"pipe\" has been replaced or damaged"},
        {BASE "\"", "delta/x\"                  ", "its base is missing"},
        {"densetbe.base", "densetbe.case", "the file has no matrix \"user\""},
        {"base_checksum", "base_checksun", "it needs a checksum, a base_checksum and its rows"},
        {"\"checksum", "\"checksun", "it needs a checksum, a base_checksum and its rows"},
        {"rows\\\":300", "rows\\\":-30", "it needs a checksum, a base_checksum and its rows"},
        {"rows\\\":300", "rows\\\":  2", "of at most 2 rows"},
        {"rows\\\":300", "rows\\\":301", "no table \"user\" of the delta's shape and type"},
        {"\"shape\":[3,2]", "\"shape\":[2,3]", "no table \"user\" of the delta's shape and type"},
        {"\"F16\"", "\"I16\"", "no table \"user\" of the delta's shape and type"},
        {"user.changed_values", "user.changed_valuez", "needs a matrix *.changed_values"},
        {"item.changed_gaps", "item.changed_gapz", "and a U8 vector *.changed_gaps"},
        {"width\\\":4", "width\\\":5", "an int8 row of width 5 has 13 bytes"}};
    for (int64_t i = 0; i < COUNT(edits); i++) {
        test_note("%s", edits[i][1]);
        prepare();
        EXPECT(mkfifo("pipe", 0600) == 0);
        edit_file("delta", edits[i][0], edits[i][1]);
        EXPECT_ERROR(try_to_open("delta", NULL), TBE_BAD_FILE, edits[i][2]);
    }
}

/* The sample ends with the gaps 0, 199 in two bytes and 98, and then the other table's 1. */
static void bad_gaps_are_refused_by_a_mapping_too(void) {
    static const struct {
        int64_t place;
        int bit;
        const char *cause;
    } flips[] = {
        {-2, 0, "\"user\" is damaged: the gaps between its changed rows lead past its end"},
        {-1, 1, "\"item\" is damaged: the gaps between its changed rows lead past its end"},
        {-2, 7, "are fewer than those rows"},
        {-4, 7, "are more than those rows"}};
    for (int64_t i = 0; i < COUNT(flips); i++) {
        prepare();
        flip_bit("delta", flips[i].place, flips[i].bit);
        tbe_file *file = NULL;
        model m = {0};
        EXPECT_OK(tbe_file_open("delta", NULL, &file));
        EXPECT_ERROR(tbe_file_map(file, NULL, &m.layout, &m.weights), TBE_BAD_FILE, flips[i].cause);
        tbe_file_close(file);
        EXPECT_ERROR(try_to_load("delta", TBE_FP32), TBE_BAD_FILE, flips[i].cause);
    }
}

static void any_flipped_bit_of_the_changes_is_found(void) {
    prepare();
    const int64_t bytes = (int64_t)read_whole("delta").bytes - 4096;
    for (int64_t i = 0; i < 8 * bytes; i++) {
        test_note("bit %" PRId64, i);
        flip_bit("delta", i / 8, (int)(i % 8));
        EXPECT_ERROR(verify_file("delta", TBE_ALL_TABLES), TBE_BAD_FILE, "\" is damaged: ");
        flip_bit("delta", i / 8, (int)(i % 8));
    }
}

static void damage_in_the_base_is_blamed_on_the_base(void) {
    prepare();
    flip_bit(BASE, -1, 0);
    const char *message = "delta: table \"item\" is damaged in the base, \"" BASE "\"";
    EXPECT_ERROR(verify_file("delta", TBE_ALL_TABLES), TBE_BAD_FILE, message);
    EXPECT_ERROR(try_to_load("delta", TBE_OWN_DTYPES), TBE_BAD_FILE, message);
}

const test_case bad_deltas_cases[] = {
    CASE(an_inconsistent_header_names_its_fault),
    CASE(bad_gaps_are_refused_by_a_mapping_too),
    CASE(any_flipped_bit_of_the_changes_is_found),
    CASE(damage_in_the_base_is_blamed_on_the_base),
    {0},
};
