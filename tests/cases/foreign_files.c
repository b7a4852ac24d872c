/* Finding and loading the tables of other people's files. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/checkpoints.h"

static void known_names_are_found_in_numeric_order(void) {
    enter_scratch_folder();
    write_matrices("f", NAMES("bot_l.0.weight", "emb_l.1.weight", "emb_l.2.weight",
                              "emb_l.0.weight", "emb_l.0.weight.momentum", "my_emb_l.1.weight"));
    expect_tables("f", NULL, NAMES("emb_l.0.weight", "emb_l.1.weight", "emb_l.2.weight"));
    write_matrices("f", NAMES("m.ebc.embedding_bags.t_10.weight", "m.ebc.embedding_bags.t_9.weight",
                              "m.ebc.embedding_bags.t_09.weight", "m.top.weight"));
    expect_tables("f", NULL,
                  NAMES("m.ebc.embedding_bags.t_09.weight", "m.ebc.embedding_bags.t_9.weight",
                        "m.ebc.embedding_bags.t_10.weight"));
    write_matrices("f", NAMES("ec.embeddings.user.weight", "embeddings.weight"));
    expect_tables("f", NULL, NAMES("ec.embeddings.user.weight"));
    write_matrices("f", NAMES("the only one"));
    expect_tables("f", NULL, NAMES("the only one"));
}

static void patterns_and_lists_choose(void) {
    enter_scratch_folder();
    write_matrices("f", NAMES("e.10", "e.9", "top", "x[0]", "x0"));
    expect_tables("f", NAMES("e.*"), NAMES("e.9", "e.10"));
    expect_tables("f", NAMES("top", "e.10", "e.9"), NAMES("top", "e.10", "e.9"));
    expect_tables("f", NAMES("e.10", "[et]*"), NAMES("e.10", "e.9", "top"));
    expect_tables("f", NAMES("x[0]"), NAMES("x[0]"));
    EXPECT_ERROR(try_to_open("f", NAMES("top", "top")), TBE_INVALID_ARGUMENT, "chosen twice");
    EXPECT_ERROR(try_to_open("f", NAMES("top", "y*")), TBE_INVALID_ARGUMENT,
                 "no table matches \"y*\". The candidates are:\n  e.9  (1 x 1)\n  e.10");
}

static void an_ambiguous_file_lists_the_candidates(void) {
    enter_scratch_folder();
    write_matrices("f", NAMES("a.embedding_bags.x.weight", "a.embedding_bags.y.weight",
                              "ema.embedding_bags.x.weight"));
    EXPECT_ERROR(try_to_open("f", NULL), TBE_AMBIGUOUS_FILE,
                 "2 collections of tables, so choose the tables by name or pattern. The candidates "
                 "are:\n  a.embedding_bags.*.weight\n  ema.embedding_bags.*.weight");
    write_matrices("f", NAMES("user", "\\u001b[2J\\u009b\\u202e\\n\xc3\xa9"));
    EXPECT_ERROR(try_to_open("f", NULL), TBE_AMBIGUOUS_FILE,
                 ":\n  \\u001b[2J\\u009b\\u202e\\u000a\xc3\xa9  (1 x 1)\n  user  (1 x 1)");

    write_matrices("f", NAMES("emb_l.0.weight", "emb_l.1.weight_q", "emb_l.2.weight"));
    EXPECT_ERROR(try_to_open("f", NULL), TBE_AMBIGUOUS_FILE,
                 "\"emb_l.1.weight_q\" lies among the tables");
    write_matrices("f", NAMES("emb.weights_offsets", "head.weight"));
    EXPECT_ERROR(try_to_open("f", NULL), TBE_BAD_FILE, "the flat state dict of a DenseTBE");

    static char texts[500][8];
    const char *many[501] = {0};
    for (int i = 0; i < 500; i++) {
        (void)sprintf(texts[i], "t%d", i);
        many[i] = texts[i];
    }
    write_matrices("f", many);
    EXPECT_ERROR(try_to_open("f", NULL), TBE_AMBIGUOUS_FILE, " more");
    write_safetensors("f", "{'weights':{'dtype':'F16','shape':[2],'data_offsets':[0,4]}}", 4);
    EXPECT_ERROR(try_to_open("f", NULL), TBE_BAD_FILE, "it holds no matrix");
    EXPECT_ERROR(try_to_open("f", NAMES("*")), TBE_INVALID_ARGUMENT, "It holds no matrix");
    EXPECT_ERROR(try_to_open("f", NAMES("weights")), TBE_INVALID_ARGUMENT, "is not a table");
}

static void the_largest_candidates_come_first(void) {
    enter_scratch_folder();
    static char texts[500][24];
    const char *many[504] = {"wpe.weight:F16:4,3", "wte.weight:F16:50,3", "wide:F16:1,20"};
    for (int i = 0; i < 500; i++) {
        (void)sprintf(texts[i], "h.%d.weight", i);
        many[3 + i] = texts[i];
    }
    write_matrices("f", many);
    static const char list[] = ":\n  wte.weight  (50 x 3)\n  wide  (1 x 20)\n  wpe.weight  (4 x 3)"
                               "\n  h.0.weight  (1 x 1)\n  h.1.weight  (1 x 1)\n";
    EXPECT_ERROR(try_to_open("f", NULL), TBE_AMBIGUOUS_FILE, list);
    EXPECT_ERROR(try_to_open("f", NAMES("emb*")), TBE_INVALID_ARGUMENT, list);
    many[3] = "a.emb_l.0.weight";
    many[4] = "b.emb_l.0.weight";
    write_matrices("f", many);
    EXPECT_ERROR(try_to_open("f", NULL), TBE_AMBIGUOUS_FILE,
                 "b.emb_l.*.weight\nIts largest matrices are:\n  wte.weight  (50 x 3)");
}

/* write_safetensors put these bytes at `first` of the data. */
static void expect_bytes(model m, int64_t table, int64_t elements, tbe_dtype dtype, int first) {
    const contents values = export_table(m, table, elements, dtype);
    for (size_t i = 0; i < values.bytes; i++) {
        EXPECT_EQUAL(values.data[i], (i + (size_t)first) % 60);
    }
}

static void tables_lie_anywhere_among_tensors_of_any_type(void) {
    enter_scratch_folder();
    for (int padding = 0; padding < 4; padding++) {
        char header[1024];
        (void)sprintf(header,
                      "{'emb_l.0.weight':{'dtype':'F32','shape':[2,3],'data_offsets':[8203,8227]},"
                      "'flag':{'dtype':'BOOL','shape':[],'data_offsets':[0,1],'more':{'a':[1]}},"
                      "'emb_l.1.weight':{'dtype':'F32','shape':[1,2],'data_offsets':[1,9]},"
                      "'none':{'dtype':'F64','shape':[4611686018427387904,0],'data_offsets':[9,9]},"
                      "'tiny':{'dtype':'F4','shape':[2,2],'data_offsets':[9,11]},"
                      "'new':{'dtype':'F3_LATER','shape':[5],'data_offsets':[11,8203]},"
                      "'positions':{'dtype':'I64','shape':[1,1],'data_offsets':[8227,8235]},"
                      "'__metadata__':{'format':'pt','nul':'\\u0000'}}%*s",
                      padding, "");
        write_safetensors("f", header, 8235);
        const model results[] = {map_model("f", NULL), load_model("f", NULL, TBE_FP32)};
        for (int64_t i = 0; i < COUNT(results); i++) {
            EXPECT_EQUAL(tbe_output_width(results[i].layout), 5);
            expect_bytes(results[i], 0, 6, TBE_FP32, 8203);
            expect_bytes(results[i], 1, 2, TBE_FP32, 1);
            free_model(results[i]);
        }
    }
    EXPECT_ERROR(try_to_open("f", NAMES("t*")), TBE_UNSUPPORTED,
                 "table \"tiny\" is F4, and must be");
}

static void write_shards(void) {
    EXPECT(mkdir("model", 0777) == 0 && mkdir("model/part", 0777) == 0);
    write_safetensors("model/a",
                      "{'emb_l.2.weight':{'dtype':'F16','shape':[1,3],'data_offsets':[0,6]},"
                      "'emb_l.0.weight':{'dtype':'F16','shape':[900,4],'data_offsets':[6,7206]},"
                      "'emb_l.1.weight':{'dtype':'F16','shape':[9,9],'data_offsets':[7206,7368]}}",
                      7368);
    write_safetensors("blob",
                      "{'top':{'dtype':'BF16','shape':[1,1],'data_offsets':[0,2]},"
                      "'emb_l.1.weight':{'dtype':'F16','shape':[2,1],'data_offsets':[2,6]}}",
                      6);
    EXPECT(symlink("../../blob", "model/part/b..c") == 0); /* as download caches have them */
    write_json("model/index",
               "\xef\xbb\xbf\r\n{'metadata':{'total_size':1},'weight_map':{'top':'part/b..c',"
               "'emb_l.0.weight':'a','emb_l.1.weight':'part/b..c','emb_l.2.weight':'./a'}}\n");
}

static void shards_load_and_map_as_one(void) {
    enter_scratch_folder();
    write_shards();
    const model results[] = {map_model("model/index", NULL),
                             load_model("model/index", NULL, TBE_FP16)};
    for (int64_t i = 0; i < COUNT(results); i++) {
        EXPECT_EQUAL(tbe_output_width(results[i].layout), 4 + 1 + 3);
        expect_bytes(results[i], 0, 3600, TBE_FP16, 6);
        expect_bytes(results[i], 1, 2, TBE_FP16, 2);
        expect_bytes(results[i], 2, 3, TBE_FP16, 0);
        free_model(results[i]);
    }
}

static void tables_of_two_types_load_and_do_not_map(void) {
    enter_scratch_folder();
    write_shards();
    tbe_file *file = NULL;
    model m = {0};
    EXPECT_OK(open_tables("blob", NAMES("emb_l.1.weight", "top"), &file));
    EXPECT_EQUAL(spec_of_file(file)->dtype, TBE_FP32);
    EXPECT_ERROR(tbe_file_map(file, NULL, &m.layout, &m.weights), TBE_INVALID_ARGUMENT,
                 "is FP16, and cannot be mapped as FP32");
    EXPECT_OK(tbe_file_load(file, NULL, &m.layout, &m.weights, NULL));
    expect_bytes(m, 0, 2, TBE_FP16, 2);
    expect_bytes(m, 1, 1, TBE_BF16, 0);
    free_model(m);
    tbe_file_close(file);
}

static void converting_in_place_loses_no_tensor(void) {
    enter_scratch_folder();
    write_shards();
    tbe_file *file = NULL;
    EXPECT_OK(open_tables("model/index", NAMES("*"), &file));
    EXPECT_ERROR(tbe_file_convert("model/index", file, 0, NULL), TBE_INVALID_ARGUMENT, "the input");
    EXPECT_ERROR(tbe_file_convert("blob", file, 0, NULL), TBE_INVALID_ARGUMENT, "the input");
    tbe_file_close(file);
    EXPECT_OK(open_tables("blob", NAMES("top"), &file));
    EXPECT_ERROR(tbe_file_convert("blob", file, 0, NULL), TBE_INVALID_ARGUMENT, "the input");
    tbe_file_close(file);
    EXPECT_OK(open_tables("blob", NAMES("top", "emb_l.1.weight"), &file));
    EXPECT_OK(tbe_file_convert("blob", file, TBE_FP32, NULL));
    tbe_file_close(file);
    expect_tables("blob", NULL, NAMES("top", "emb_l.1.weight"));
    write_safetensors(
        "f", "{'__metadata__':{'notes':''},'t':{'dtype':'F16','shape':[1,1],'data_offsets':[0,2]}}",
        2);
    EXPECT_OK(open_tables("f", NULL, &file));
    EXPECT_ERROR(tbe_file_convert("f", file, 0, NULL), TBE_INVALID_ARGUMENT, "the input");
    tbe_file_close(file);
}

static void expect_features(const char *path, const char *const *wanted, int_list pairs) {
    tbe_file *file = NULL;
    EXPECT_OK(open_tables(path, wanted, &file));
    const tbe_layout_spec *spec = spec_of_file(file);
    EXPECT_EQUAL(spec->num_features * 2, pairs.count);
    for (int64_t f = 0; 2 * f + 1 < pairs.count; f++) {
        EXPECT_EQUAL(spec->features[f].table, pairs.at[2 * f]);
        EXPECT_EQUAL(spec->features[f].pooling, pairs.at[2 * f + 1]);
    }
    tbe_file_close(file);
}

static void some_of_the_saved_tables_keep_their_features(void) {
    enter_scratch_folder();
    expect_features(VERSION_1_FILE, NAMES("user", "item*"),
                    LIST(1, TBE_POOL_MEAN, 0, TBE_POOL_SUM, 1, TBE_POOL_SUM));
    expect_features(VERSION_1_FILE, NAMES("empty"), LIST(0, TBE_POOL_SUM));
    problem p = small_problem(TBE_FP16, TBE_POOL_SUM);
    add_table(&p, 1, 1, TBE_POOL_MEAN);
    const fixture *f = open_forward_fixture(&p);
    EXPECT_OK(tbe_file_save("f", f->layout, f->weights, TBE_FP16, NULL, NULL));
    expect_features("f", NAMES("1", "0"), LIST(0, TBE_POOL_MEAN, 1, TBE_POOL_SUM));
}

static void a_conversion_takes_a_specs_features_and_padding_ids(void) {
    enter_scratch_folder();
    write_matrices("f", NAMES("emb_l.0.weight:F16:3,2", "emb_l.1.weight"));
    tbe_file *file = NULL;
    EXPECT_OK(open_tables("f", NULL, &file));
    tbe_table tables[] = {{sizeof *tables, TBE_HAS_PADDING_ID, 3, 2, .padding_id = 2},
                          {sizeof *tables, .rows = 1, .width = 1}};
    const tbe_feature feature = {sizeof feature, TBE_POOL_MEAN, 1};
    const tbe_layout_spec spec = {
        sizeof spec, TBE_FP32, tables, 2, &feature, 1, .device = TBE_DEVICE_CUDA};
    EXPECT_OK(tbe_file_convert_as("out", file, &spec, NULL));
    EXPECT_OK(tbe_file_convert_as("same", file, NULL, NULL));
    EXPECT_OK(tbe_file_convert("plain", file, TBE_FP16, NULL));
    expect_contents("same", read_whole("plain"));
    tables[1].width = 2;
    EXPECT_ERROR(tbe_file_convert_as("out", file, &spec, NULL), TBE_INVALID_ARGUMENT,
                 "table \"emb_l.1.weight\" is 1 x 1");
    EXPECT_ERROR(tbe_file_convert_as(NULL, file, NULL, NULL), TBE_INVALID_ARGUMENT, "path");
    EXPECT_ERROR(tbe_file_convert_as("out", NULL, NULL, NULL), TBE_INVALID_ARGUMENT, "file");
    tbe_file_close(file);

    expect_features("out", NULL, LIST(1, TBE_POOL_MEAN));
    EXPECT_OK(open_tables("out", NULL, &file));
    const tbe_layout_spec *saved = spec_of_file(file);
    EXPECT_EQUAL(saved->dtype, TBE_FP32);
    EXPECT_EQUAL(saved->tables[0].padding_id, 2);
    EXPECT_EQUAL(saved->tables[1].flags, 0);
    tbe_file_close(file);
    const model m = map_model("out", NULL);
    expect_bytes(m, 0, 6, TBE_FP16, 0);
    free_model(m);
}

const test_case foreign_files_cases[] = {
    CASE(known_names_are_found_in_numeric_order),
    CASE(patterns_and_lists_choose),
    CASE(an_ambiguous_file_lists_the_candidates),
    CASE(the_largest_candidates_come_first),
    CASE(tables_lie_anywhere_among_tensors_of_any_type),
    CASE(shards_load_and_map_as_one),
    CASE(tables_of_two_types_load_and_do_not_map),
    CASE(converting_in_place_loses_no_tensor),
    CASE(some_of_the_saved_tables_keep_their_features),
    CASE(a_conversion_takes_a_specs_features_and_padding_ids),
    {0},
};
