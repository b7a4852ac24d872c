/* Files that are damaged, or are something else. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/saved.h"

#define EXPECT_BAD(path, text) EXPECT_ERROR(try_to_open(path, NULL), TBE_BAD_FILE, text)

#define TENSOR(name, shape, offsets)                                                               \
    "'" name "':{'dtype':'F16','shape':[" shape "],'data_offsets':[" offsets "]}"
#define ONE_TABLE TENSOR("t", "1,2", "0,4")

static void a_file_cut_at_any_byte_is_truncated(void) {
    enter_scratch_folder();
    const contents whole = read_whole(VERSION_1_FILE);
    for (size_t bytes = 0; bytes < whole.bytes; bytes++) {
        test_note("%zu bytes", bytes);
        write_whole("cut", whole.data, bytes);
        EXPECT_BAD("cut", "cut: it is truncated");
    }
}

static void an_index_cut_at_any_byte_is_refused(void) {
    enter_scratch_folder();
    write_safetensors("a", "{" ONE_TABLE "}", 4);
    write_json("index", "{'weight_map': {'t': 'a'}}");
    EXPECT_OK(try_to_open("index", NULL));
    const contents whole = read_whole("index");
    for (size_t bytes = 0; bytes < whole.bytes; bytes++) {
        write_whole("cut", whole.data, bytes);
        EXPECT_BAD("cut", bytes < 8 ? "it is truncated" : "is bad JSON at byte");
    }
}

static void a_file_cut_after_opening_is_noticed(void) {
    enter_scratch_folder();
    write_safetensors("f", "{" ONE_TABLE "}", 4);
    tbe_file *file = NULL;
    model m = {0};
    EXPECT_OK(tbe_file_open("f", NULL, &file));
    EXPECT(truncate("f", (off_t)read_whole("f").bytes - 1) == 0);
    EXPECT_ERROR(tbe_file_map(file, NULL, &m.layout, &m.weights), TBE_BAD_FILE, "truncated after");
    EXPECT_ERROR(tbe_file_load(file, NULL, &m.layout, &m.weights, NULL), TBE_BAD_FILE, "truncated");
    EXPECT_ERROR(tbe_file_convert("out", file, 0, NULL), TBE_BAD_FILE, "f: it was truncated");
    EXPECT_EQUAL(files_in_folder(), 1);
    tbe_file_close(file);
}

static void an_inconsistent_header_names_its_fault(void) {
    static const struct {
        const char *header;
        size_t data_bytes;
        const char *cause;
    } cases[] = {
        {"", 0, "its header is bad JSON"},
        {"[]", 0, "not a JSON object"},
        {"{" ONE_TABLE "}x", 4, "bad JSON"},
        {"{" ONE_TABLE "," ONE_TABLE "}", 4, "duplicate"},
        {"{'__metadata__':{},'__metadata__':{}}", 0, "a duplicate key, \"__metadata__\""},
        {"{" ONE_TABLE ",}", 4, "bad JSON"},
        {"{" ONE_TABLE "]", 4, "'}' expected"},
        {"{'t'}", 0, "':' expected"},
        {"{7:{}}", 0, "a key must be a string"},
        {"{" TENSOR("\xff", "1,2", "0,4") "}", 4, "bad JSON"},
        {"{'t':3}", 0, "tensor \"t\": it has no dtype"},
        {"{'t':{'dtype':'F16\\u0000'}}", 0, "it has no dtype"},
        {"{'t':{'dtype':'F16','shape':2}}", 0, "shape is not a list"},
        {"{" TENSOR("t", "1,-2", "0,4") "}", 4, "axis 1 of its shape"},
        {"{" TENSOR("t", "1.0,2", "0,4") "}", 4, "axis 0 of its shape"},
        {"{" TENSOR("t", "1,3", "0,4") "}", 4, "3 values of F16, and its data has 4 bytes"},
        {"{" TENSOR("t", "4294967296,4294967296", "0,0") "}", 0, "too large for any file"},
        {"{" TENSOR("t", "1,18446744073709551616", "0,4") "}", 4, "too big integer"},
        {"{" TENSOR("t", "1,2", "4,0") "}", 4, "data_offsets"},
        {"{" TENSOR("t", "1,2", "-4,0") "}", 4, "data_offsets"},
        {"{" TENSOR("t", "1,2", "0,4,4") "}", 4, "data_offsets"},
        {"{" TENSOR("t", "1,2", "9223372036854775803,9223372036854775807") "}", 4, "data_offsets"},
        {"{" TENSOR("t", "1,2", "2,6") "}", 6, "a hole of 2 bytes before tensor \"t\""},
        {"{" ONE_TABLE "," TENSOR("u", "1,2", "2,6") "}", 6, "\"t\" and \"u\" overlap"},
        {"{" ONE_TABLE "}", 5, "has trailing bytes"},
        {"{'t':{'dtype':'F4','shape':[3],'data_offsets':[0,1]}}", 1, "3 values of F4"},
        {"{'__metadata__':[]," ONE_TABLE "}", 4, "__metadata__ is not an object"},
        {"{'__metadata__':{'a':1}," ONE_TABLE "}", 4, "metadata \"a\" is not a string"},
    };
    enter_scratch_folder();
    for (int64_t i = 0; i < COUNT(cases); i++) {
        write_safetensors("f", cases[i].header, cases[i].data_bytes);
        EXPECT_BAD("f", cases[i].cause);
    }
    write_safetensors("f", "{" TENSOR("t", "5,0", "0,0") "}", 0);
    EXPECT_ERROR(try_to_open("f", NULL), TBE_UNSUPPORTED, "table \"t\" has width 0");
}

/* In the two lists, ` stands for a quote inside a string. */
static void write_with_tensor(const char *path, const char *version, const char *tables,
                              const char *features, const char *tensor, size_t bytes) {
    char text[1024];
    (void)sprintf(text,
                  "{'__metadata__':{'densetbe.version':'%s','densetbe.tables':'%s',"
                  "'densetbe.features':'%s'},%s}",
                  version, tables, features, tensor);
    char header[2048];
    char *end = header;
    for (const char *at = text; *at; at++) {
        end += *at == '`' ? sprintf(end, "\\'") : sprintf(end, "%c", *at);
    }
    write_safetensors(path, header, bytes);
}

static void write_with_metadata(const char *path, const char *version, const char *tables,
                                const char *features) {
    write_with_tensor(path, version, tables, features, ONE_TABLE, 4);
}

#define TABLE "{`name`:`t`,`padding_id`:null}"
#define FEATURE "{`table`:0,`pooling`:`sum`}"

static void inconsistent_metadata_names_its_fault(void) {
    static const char *const cases[][4] = {
        {"one", "[" TABLE "]", "[" FEATURE "]", "not a version number"},
        {"0", "[" TABLE "]", "[" FEATURE "]", "not a version number"},
        {"1", "[", "[" FEATURE "]", "densetbe.tables is bad JSON"},
        {"1", "[]", "[" FEATURE "]", "densetbe.tables is not a list with entries"},
        {"1", "[{`name`:`u`,`padding_id`:0}]", "[" FEATURE "]",
         "[0]: the file has no matrix \"u\""},
        {"1", "[{`name`:`t`,`padding_id`:0.5}]", "[" FEATURE "]",
         "a padding_id that is an integer"},
        {"1", "[" TABLE "," TABLE "]", "[" FEATURE "]", "lists table \"t\" twice"},
        {"1", "[" TABLE "]", "[{`table`:1,`pooling`:`sum`}]", "features[0]: its table is not one"},
        {"2", "[" TABLE "]", "[{`table`:0,`pooling`:`min`}]", "not sum, mean, max or none"},
        {"1", "[" TABLE "]", "[{`table`:0,`pooling`:`max`}]", "format version 1 does not have"},
        {"1", "[" TABLE "]", "[" FEATURE ",{`table`:0,`pooling`:`none`}]", "cannot be mixed"},
    };
    enter_scratch_folder();
    write_with_metadata("f", "1", "[" TABLE "]", "[" FEATURE "]");
    EXPECT_OK(try_to_open("f", NULL));
    for (int64_t i = 0; i < COUNT(cases); i++) {
        write_with_metadata("f", cases[i][0], cases[i][1], cases[i][2]);
        EXPECT_BAD("f", cases[i][3]);
    }
    write_safetensors("f", "{'__metadata__':{'densetbe.version':'1'}," ONE_TABLE "}", 4);
    EXPECT_BAD("f", "densetbe.tables is missing");
    write_with_metadata("f", "3", "another form", "");
    EXPECT_ERROR(try_to_open("f", NULL), TBE_UNSUPPORTED,
                 "format version 3, from a newer densetbe");
    EXPECT_ERROR(try_to_open("f", NAMES("t")), TBE_UNSUPPORTED, "format version 3");
}

#define FORMAT(text) "[{`name`:`t`,`padding_id`:null" text "}]"
#define ONE_ROW "'t':{'dtype':'U8','shape':[1,10],'data_offsets':[0,10]}"

static void a_damaged_format_names_its_fault(void) {
    static const char *const cases[][2] = {
        {FORMAT(""), "tables[0]: its tensor is U8, and its dtype is not int8 or int4"},
        {FORMAT(",`dtype`:`fp16`,`width`:5"), "its dtype is not int8 or int4"},
        {FORMAT(",`dtype`:8,`width`:2"), "its dtype is not int8 or int4"},
        {FORMAT(",`dtype`:`int8`"), "it needs a width"},
        {FORMAT(",`dtype`:`int8`,`width`:0"), "it needs a width"},
        {FORMAT(",`dtype`:`int8`,`width`:9223372036854775807"), "it needs a width"},
        {FORMAT(",`dtype`:`int4`,`width`:2"),
         "tables[0]: an int4 row of width 2 has 5 bytes, and its tensor's rows have 10"},
    };
    enter_scratch_folder();
    for (int64_t i = 0; i < COUNT(cases); i++) {
        write_with_tensor("f", "2", cases[i][0], "[" FEATURE "]", ONE_ROW, 10);
        EXPECT_BAD("f", cases[i][1]);
    }
    static const char good[] = FORMAT(",`dtype`:`int8`,`width`:2");
    write_with_tensor("f", "2", good, "[" FEATURE "]", ONE_ROW, 10);
    EXPECT_OK(try_to_open("f", NULL));
    write_with_tensor("f", "1", good, "[" FEATURE "]", ONE_ROW, 10);
    EXPECT_ERROR(try_to_open("f", NULL), TBE_UNSUPPORTED, "table \"t\" is U8");
    write_with_metadata("f", "2", good, "[" FEATURE "]");
    EXPECT_BAD("f", "it has a dtype, and its tensor is F16 instead of U8");
}

static void oversized_and_deep_files_are_refused(void) {
    enum { DEPTH = 100000 };
    enter_scratch_folder();
    const uint64_t length = TBE_MAX_HEADER_BYTES + 1;
    write_whole("f", &length, sizeof length);
    EXPECT(truncate("f", 2 * (off_t)length) == 0);
    EXPECT_BAD("f", "100000001 bytes, past the limit of 100000000");
    write_safetensors("small", "{" ONE_TABLE "}", 4);
    write_whole("large", &(uint64_t){TBE_MAX_HEADER_BYTES}, sizeof length);
    EXPECT(truncate("large", 2 * (off_t)length) == 0);
    write_json("f", "{'weight_map':{'t':'small','u':'large'}}");
    EXPECT_BAD("f", "together they pass the limit");
    write_json("f", "{'weight_map':");
    EXPECT(truncate("f", (off_t)length) == 0);
    EXPECT_BAD("f", "oversized for an index");

    char *deep = guarded_alloc(DEPTH);
    memset(deep, '[', DEPTH);
    memcpy(deep, "{'t':", 5);
    deep[DEPTH - 1] = '\0';
    write_safetensors("f", deep, 0);
    EXPECT_BAD("f", "its header is nested too deeply");
    write_json("f", deep);
    EXPECT_BAD("f", "it is nested too deeply");

    char *end = deep + sprintf(deep, "{'weight_map':{'t':'t'");
    for (int shard = 0; shard < TBE_MAX_SHARDS; shard++) {
        end += sprintf(end, ",'%d':'%d'", shard, shard);
    }
    (void)sprintf(end, "}}");
    write_json("f", deep);
    EXPECT_ERROR(try_to_open("f", NULL), TBE_TOO_LARGE, "shards pass the limit of 4096");
}

static void a_bad_index_names_its_fault(void) {
    static const char *const cases[][2] = {
        {"{'weight_map':{'t':'../a'}}", "the shard path \"../a\" leaves its folder"},
        {"{'weight_map':{'t':'x/../../a'}}", "leaves its folder"},
        {"{'weight_map':{'t':'..\\\\a'}}", "leaves its folder"},
        {"{'weight_map':{'t':'/tmp/a'}}", "leaves its folder"},
        {"{'weight_map':{'t':'a\\u0000b'}}", "names no shard for tensor \"t\""},
        {"{'weight_map':{'t':7}}", "names no shard"},
        {"{'weight_map':{'t':'a','u':'a'}}", "tensor \"u\" in shard \"a\", which lacks it"},
        {"{'weight_map':{'t':'index'}}", "shard \"index\": it is not a safetensors file"},
        {"{'weight_map':{'t':'own','u':'other'}}", "lacks it"},
        {"{'architectures':[]}", "JSON without a weight_map"},
    };
    enter_scratch_folder();
    write_safetensors("a", "{" ONE_TABLE "}", 4);
    write_with_metadata("own", "1", "[" TABLE "]", "[" FEATURE "]");
    EXPECT(symlink(VERSION_1_FILE, "other") == 0);
    for (int64_t i = 0; i < COUNT(cases); i++) {
        write_json("index", cases[i][0]);
        EXPECT_BAD("index", cases[i][1]);
    }
    write_json("index", "{'weight_map':{'t':'own','user':'other'}}");
    EXPECT_BAD("index", "its shards describe different sets of tables");
    write_json("index", "{'weight_map':{'t':'gone'}}");
    EXPECT_ERROR(try_to_open("index", NULL), TBE_IO_ERROR, "index: shard \"gone\": cannot open it");
}

#define SLICE(row)                                                                                 \
    "{'__metadata__':{'DCP_SHARDING_INFO':'{\\'t\\':{\\'saved_offsets\\':[" row                    \
    ",0]}}'}," ONE_TABLE "}"

static void other_things_are_named_for_what_they_are(void) {
    enter_scratch_folder();
    write_whole("new.pt", "PK\3\4\0\0\10\10", 8);
    EXPECT_BAD("new.pt", "'.safetensors')\" 'new.pt'");
    write_whole("it's.pt", "\x80\2\x8a\nl\xfc\x9c\x46", 8);
    EXPECT_BAD("it's.pt", "'.safetensors')\" 'FILE'");
    write_json("pointer", "version 1 of a pointer\n");
    EXPECT_BAD("pointer", "Git LFS pointer");
    write_json("page", "<!DOCTYPE html>");
    EXPECT_BAD("page", "it starts with text");
    write_safetensors("f", SLICE("4"), 4);
    EXPECT_BAD("f", "one rank's part of a distributed checkpoint");
    write_safetensors("f", SLICE("0"), 4);
    EXPECT_OK(try_to_open("f", NULL));
    EXPECT(rename("f", "shard-00001-model") == 0);
    EXPECT_BAD("./shard-00001-model", "one rank's part");
    EXPECT_BAD(".", "it is a folder");
    EXPECT(mkfifo("pipe", 0600) == 0);
    EXPECT_BAD("pipe", "not a regular file");
    tbe_file *file = NULL;
    EXPECT_ERROR(tbe_file_open("\33gone\xff", NULL, &file), TBE_IO_ERROR,
                 "\\u001bgone\\ufffd: cannot open it: No such file");
    EXPECT_EQUAL(errno, ENOENT);
}

/* The first bytes of these lengths are those of a pickle and of an index. */
static void no_header_length_is_taken_for_another_format(void) {
    enter_scratch_folder();
    static const int lengths[] = {0x0280, '{', '{' * 256 + ' '};
    for (int64_t i = 0; i < COUNT(lengths); i++) {
        char *header = guarded_alloc(lengths[i] + 1);
        (void)sprintf(header, "%-*s", lengths[i], "{" ONE_TABLE "}");
        write_safetensors("f", header, 4);
        EXPECT_OK(try_to_open("f", NULL));
    }
}

const test_case bad_files_cases[] = {
    CASE(a_file_cut_at_any_byte_is_truncated),
    CASE(an_index_cut_at_any_byte_is_refused),
    CASE(a_file_cut_after_opening_is_noticed),
    CASE(an_inconsistent_header_names_its_fault),
    CASE(inconsistent_metadata_names_its_fault),
    CASE(a_damaged_format_names_its_fault),
    CASE(oversized_and_deep_files_are_refused),
    CASE(a_bad_index_names_its_fault),
    CASE(other_things_are_named_for_what_they_are),
    CASE(no_header_length_is_taken_for_another_format),
    {0},
};
