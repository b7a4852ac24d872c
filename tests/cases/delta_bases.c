/* Which files can be a delta's base, and how the delta finds it again. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/saved.h"

/* Saves "base" in FP32, and gives the tables as they are after some training. */
static model prepare(void) {
    enter_scratch_folder();
    const model m = make_model(TBE_FP32, 1);
    EXPECT_OK(save_model("base", m, TBE_FP32));
    change_rows(m, 1, 2, 100);
    return m;
}

static void expect_delta(const char *path, const char *base, model m) {
    tbe_file *file = NULL;
    const char *found = NULL;
    EXPECT_OK(tbe_file_open(path, NULL, &file));
    EXPECT_OK(tbe_file_delta(file, &found, NULL));
    EXPECT_THAT(found && strcmp(found, base) == 0, "the base is %s", found ? found : "none");
    EXPECT_OK(tbe_file_verify(file, TBE_ALL_TABLES));
    tbe_file_close(file);
    const model mapped = map_model(path, NULL);
    expect_same_tables(m, mapped, TBE_FP32);
    free_model(mapped);
}

static tbe_status fold(const char *delta, const char *const *tables, const char *path) {
    tbe_file *file = NULL;
    EXPECT_OK(open_tables(delta, tables, &file));
    const tbe_status status = tbe_file_convert(path, file, TBE_OWN_DTYPES, NULL);
    tbe_file_close(file);
    return status;
}

static void a_delta_as_a_base_stands_for_its_own_base(void) {
    const model m = prepare();
    EXPECT_OK(save_delta("first", m, TBE_FP32, "base"));
    change_rows(m, 0, 0, 2);
    EXPECT_OK(save_delta("second", m, TBE_FP32, "first"));
    EXPECT(unlink("first") == 0);
    expect_delta("second", "base", m);
    change_rows(m, 3, 0, 1);
    EXPECT_OK(save_delta("second", m, TBE_FP32, "second"));
    expect_delta("second", "base", m);
    free_model(m);
}

static void a_delta_never_replaces_its_base(void) {
    const model m = prepare();
    const contents base = read_whole("base");
    EXPECT_OK(save_delta("delta", m, TBE_FP32, "base"));
    EXPECT(symlink("base", "link") == 0 && link("base", "twin") == 0);
    static const char *const pairs[][2] = {
        {"base", "base"}, {"./base", "link"}, {"link", "base"}, {"base", "delta"}};
    for (int64_t i = 0; i < COUNT(pairs); i++) {
        EXPECT_ERROR(save_delta(pairs[i][0], m, TBE_FP32, pairs[i][1]), TBE_INVALID_ARGUMENT,
                     "a delta cannot replace its own base");
    }
    EXPECT_OK(save_delta("twin", m, TBE_FP32, "base")); /* a hard link is another name */
    expect_contents("base", base);
    expect_delta("twin", "base", m);
    free_model(m);
}

static void a_base_needs_each_table_in_its_shape_and_format(void) {
    const model m = prepare();
    const tbe_status invalid = TBE_INVALID_ARGUMENT;
    EXPECT_ERROR(save_delta("delta", m, TBE_INT8, "base"), invalid,
                 "table \"0\" in int8 would be U8 [7, 11], and its base \"base\" has F32 [7, 3]");
    EXPECT_ERROR(save_delta("delta", m, TBE_FP32, VERSION_1_FILE), invalid, "has no table \"0\"");
    const model swapped = map_model("base", NAMES("1", "0"));
    EXPECT_ERROR(save_delta("delta", swapped, TBE_FP32, "base"), invalid, "F32 [4100, 129], and");
    EXPECT_ERROR(save_delta("delta", m, TBE_FP32, "gone"), TBE_BAD_FILE, "base is missing: gone");
    EXPECT_ERROR(save_delta("delta", m, TBE_FP32, "."), TBE_BAD_FILE, "not a regular file");
    EXPECT_ERROR(save_delta("delta", m, TBE_FP32, ""), invalid, "its base is empty");
    EXPECT_ERROR(save_delta("gone/delta", m, TBE_FP32, "base"), TBE_IO_ERROR, "cannot create it");
    EXPECT(rename("base", "\xff") == 0);
    EXPECT_ERROR(save_delta("delta", m, TBE_FP32, "\xff"), invalid, "is not UTF-8");
    EXPECT(rename("\xff", "base") == 0);
    flip_bit("base", -1, 0);
    EXPECT_ERROR(save_delta("delta", m, TBE_FP32, "base"), TBE_BAD_FILE,
                 "delta: its base \"base\": table \"3\" is damaged");
    EXPECT_EQUAL(files_in_folder(), 1);
    free_model(swapped), free_model(m);
}

static void a_missing_or_replaced_base_is_a_bad_file(void) {
    const model m = prepare();
    EXPECT_OK(save_delta("delta", m, TBE_FP32, "base"));
    const model mapped = map_model("delta", NULL);
    EXPECT(rename("base", "kept") == 0);
    EXPECT_ERROR(try_to_open("delta", NULL), TBE_BAD_FILE, "delta: its base is missing: base");
    EXPECT_OK(save_model("base", m, TBE_FP32));
    EXPECT_ERROR(try_to_open("delta", NAMES("0")), TBE_BAD_FILE,
                 "its base \"base\" has been replaced: table \"1\"");
    EXPECT_OK(save_model("base", m, TBE_BF16));
    EXPECT_ERROR(try_to_open("delta", NULL), TBE_BAD_FILE, "its base has been replaced");
    EXPECT_OK(save_delta("base", m, TBE_FP32, "kept"));
    EXPECT_ERROR(try_to_open("delta", NULL), TBE_BAD_FILE, "has been replaced by a delta");
    EXPECT_ERROR(save_delta("next", m, TBE_FP32, "delta"), TBE_BAD_FILE, "by another delta");
    write_json("base", "{'password' secret}");
    EXPECT_ERROR(try_to_open("delta", NULL), TBE_BAD_FILE, "has been replaced or damaged");
    EXPECT(!strstr(tbe_last_error(), "secret"));
    expect_same_tables(m, mapped, TBE_FP32);

    EXPECT_OK(fold("kept", NULL, "base")); /* a new file of the old tables will do */
    expect_delta("delta", "base", m);
    free_model(mapped), free_model(m);
}

static void a_base_without_checksums_is_known_by_its_values(void) {
    const model m = prepare();
    const contents old = without_checksums("base");
    write_whole("base", old.data, old.bytes);
    EXPECT_OK(save_delta("delta", m, TBE_FP32, "base"));
    expect_delta("delta", "base", m);
    flip_bit("base", -1, 0);
    EXPECT_ERROR(try_to_open("delta", NULL), TBE_BAD_FILE, "has been replaced: table \"3\"");
    free_model(m);
}

static void another_programs_sharded_checkpoint_is_a_base_too(void) {
    enter_scratch_folder();
    write_safetensors("a",
                      "{'bias':{'dtype':'U8','shape':[3],'data_offsets':[0,3]},"
                      "'0':{'dtype':'F32','shape':[7,3],'data_offsets':[3,87]},"
                      "'3':{'dtype':'F32','shape':[1,1],'data_offsets':[87,91]}}",
                      91);
    write_safetensors("b",
                      "{'1':{'dtype':'F32','shape':[4100,129],'data_offsets':[0,2115600]},"
                      "'2':{'dtype':'F32','shape':[0,5],'data_offsets':[2115600,2115600]}}",
                      2115600);
    write_json("index", "{'weight_map':{'bias':'a','0':'a','1':'b','2':'b','3':'a'}}");
    const model m = load_model("index", NAMES("0", "1", "2", "3"), TBE_FP32);
    change_rows(m, 0, 0, 2);
    change_rows(m, 1, 1, 1000);
    EXPECT_OK(save_delta("delta", m, TBE_FP32, "index"));
    expect_delta("delta", "index", m);
    EXPECT_ERROR(save_delta("b", m, TBE_FP32, "index"), TBE_INVALID_ARGUMENT, "its own base");
    EXPECT_ERROR(fold("delta", NULL, "a"), TBE_INVALID_ARGUMENT, "holds more than these tables");
    EXPECT(unlink("b") == 0);
    EXPECT_ERROR(try_to_open("delta", NULL), TBE_BAD_FILE, "a shard of its base is missing");
    free_model(m);
}

static void the_two_may_move_together_and_be_reached_by_links(void) {
    const model m = prepare();
    EXPECT(mkdir("old", 0777) == 0 && mkdir("old/day", 0777) == 0 && mkdir("old/days", 0777) == 0);
    EXPECT(rename("base", "old/days/base") == 0 && symlink("old/day", "today") == 0);
    EXPECT(symlink("today/delta", "latest") == 0);
    EXPECT_OK(save_delta("latest", m, TBE_FP32, "old/days/base"));
    expect_delta("latest", "today/../days/base", m);
    EXPECT(rename("old", "new") == 0);
    expect_delta("new/day/delta", "new/day/../days/base", m);
    EXPECT(chdir("new/day") == 0);
    expect_delta("delta", "../days/base", m);
    free_model(m);
}

static void a_download_cache_keeps_both_behind_links(void) {
    const model m = prepare();
    EXPECT_OK(save_delta("delta", m, TBE_FP32, "base"));
    EXPECT(mkdir("blobs", 0777) == 0);
    EXPECT(rename("base", "blobs/1") == 0 && symlink("blobs/1", "base") == 0);
    EXPECT(rename("delta", "blobs/2") == 0 && symlink("blobs/2", "delta") == 0);
    expect_delta("delta", "base", m);
    free_model(m);
}

static void folding_in_place_loses_no_table(void) {
    const model m = prepare();
    EXPECT_OK(save_model("whole", m, TBE_FP32));
    EXPECT_OK(save_delta("delta", m, TBE_FP32, "base"));
    EXPECT_OK(save_delta("other", m, TBE_FP32, "base"));
    static const char *const targets[][2] = {{"delta", "delta"}, {"other", "base"}};
    for (int64_t i = 0; i < COUNT(targets); i++) {
        EXPECT_ERROR(fold(targets[i][0], NAMES("1"), targets[i][1]), TBE_INVALID_ARGUMENT,
                     "holds more than these tables");
        EXPECT_OK(fold(targets[i][0], NULL, targets[i][1]));
        expect_contents(targets[i][1], read_whole("whole"));
    }
    free_model(m);
}

const test_case delta_bases_cases[] = {
    CASE(a_delta_as_a_base_stands_for_its_own_base),
    CASE(a_delta_never_replaces_its_base),
    CASE(a_base_needs_each_table_in_its_shape_and_format),
    CASE(a_missing_or_replaced_base_is_a_bad_file),
    CASE(a_base_without_checksums_is_known_by_its_values),
    CASE(another_programs_sharded_checkpoint_is_a_base_too),
    CASE(the_two_may_move_together_and_be_reached_by_links),
    CASE(a_download_cache_keeps_both_behind_links),
    CASE(folding_in_place_loses_no_table),
    {0},
};
