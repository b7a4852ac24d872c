/* A table that is tied, in another shard or missing never moves the later ones down. */
#include <stdio.h>
#include <string.h>

#include "support/checkpoints.h"

#define EMB(k) "emb_l." #k ".weight"
#define BAG(name) "ebc.embedding_bags." #name ".weight"
#define SHARD(k) "model-0000" #k "-of-00002.safetensors"

#define EXPECT_REFUSED(path, wanted, text)                                                         \
    EXPECT_ERROR(try_to_open(path, wanted), TBE_AMBIGUOUS_FILE, text)

static void expect_feature_tables(const char *path, const char *const *wanted, int_list tables) {
    tbe_file *file = NULL;
    EXPECT_OK(open_tables(path, wanted, &file));
    const tbe_layout_spec *spec = spec_of_file(file);
    EXPECT_EQUAL(spec->num_features, tables.count);
    for (int64_t f = 0; f < tables.count; f++) {
        EXPECT_EQUAL(spec->features[f].table, tables.at[f]);
    }
    tbe_file_close(file);
}

static void tied_names_are_features_of_one_table(void) {
    enter_scratch_folder();
    write_matrices("f", NAMES(EMB(0) ":F16:2,3", EMB(1) "=" EMB(0), EMB(2)));
    expect_tables("f", NULL, NAMES(EMB(0), EMB(2)));
    expect_feature_tables("f", NULL, LIST(0, 0, 1));
    expect_feature_tables("f", NAMES("emb_l.*"), LIST(0, 0, 1));
    expect_feature_tables("f", NAMES(EMB(1), EMB(2), EMB(0)), LIST(0, 1, 0));
    expect_tables("f", NAMES(EMB(1)), NAMES(EMB(1)));

    const model kept = load_model("f", NAMES(EMB(0)), TBE_FP16);
    const model tied = map_model("f", NAMES(EMB(1)));
    EXPECT(memcmp(export_table(kept, 0, 6, TBE_FP16).data, export_table(tied, 0, 6, TBE_FP16).data,
                  12) == 0);
    free_model(kept);
    free_model(tied);
}

static void the_kept_name_may_be_later_or_no_table(void) {
    enter_scratch_folder();
    write_matrices("f", NAMES(EMB(0) "=" EMB(2), EMB(1), EMB(2), EMB(3) "=" EMB(2)));
    expect_feature_tables("f", NULL, LIST(0, 1, 0, 0));
    write_matrices("f", NAMES("decoder.weight", EMB(0) "=decoder.weight", EMB(1)));
    expect_tables("f", NULL, NAMES(EMB(0), EMB(1)));
    write_matrices("f", NAMES(BAG(a), BAG(b) "=" BAG(a), BAG(c), "head.weight=" BAG(c)));
    expect_feature_tables("f", NULL, LIST(0, 0, 1));
}

static void ties_cross_shards(void) {
    enter_scratch_folder();
    write_matrices("a", NAMES(EMB(0), EMB(3) "=" EMB(2)));
    write_matrices("b", NAMES(EMB(2), EMB(3) "=" EMB(2)));
    write_json("index", "{'metadata':{'total_size':4,'emb_l.1.weight':'emb_l.0.weight'},"
                        "'weight_map':{'emb_l.0.weight':'a','emb_l.2.weight':'b'}}");
    expect_feature_tables("index", NULL, LIST(0, 0, 1, 1));
    write_matrices("b", NAMES(EMB(2), EMB(3) "=" EMB(0)));
    EXPECT_REFUSED("index", NULL, "\"emb_l.3.weight\" is missing");
}

static void a_note_in_the_metadata_is_no_table(void) {
    enter_scratch_folder();
    write_matrices("f", NAMES("emb.weight", "source=emb.weight", "modelspec.title=words"));
    expect_feature_tables("f", NULL, LIST(0));
    expect_feature_tables("f", NAMES("*.weight"), LIST(0));
    EXPECT_REFUSED("f", NAMES("*"), "may be a tied table or a note");
    write_matrices("f", NAMES("user", "item", "source=user"));
    EXPECT_REFUSED("f", NAMES("*"), "\"source\": \"user\" may be a tied table or a note");
    expect_feature_tables("f", NAMES("user", "item", "source"), LIST(0, 1, 0));
}

static void a_lone_shard_is_known_by_its_name(void) {
    enter_scratch_folder();
    write_matrices(SHARD(1), NAMES(EMB(0), EMB(1)));
    write_matrices(SHARD(2), NAMES(BAG(user), BAG(item)));
    EXPECT_REFUSED(SHARD(1), NULL, "the index, \"model.safetensors.index.json\"");
    EXPECT_REFUSED("./" SHARD(2), NULL, "the index, \"model.safetensors.index.json\"");
    EXPECT_REFUSED(SHARD(2), NAMES(BAG(user), "ebc.*"), "one shard of a checkpoint");
    expect_tables(SHARD(2), NAMES(BAG(user), BAG(item)), NAMES(BAG(user), BAG(item)));

    write_json("index", "{'weight_map':{'emb_l.0.weight':'" SHARD(1) "'}}");
    EXPECT_REFUSED("index", NULL, "is one of 2 shards, and the index lists 1");
}

static void a_fold_or_an_epoch_is_no_shard(void) {
    static const char *const whole[] = {"model-00001-of-00001.safetensors", "dlrm_fold1of5",
                                        "run-3-of-5.safetensors", "epoch_01_of_10.safetensors"};
    static const char *const shards[] = {"dlrm-00001-of-00002", "model-1-of-2", "dlrm.part1of2"};
    enter_scratch_folder();
    for (int64_t i = 0; i < COUNT(whole); i++) {
        write_matrices(whole[i], NAMES(EMB(0)));
        EXPECT_OK(try_to_open(whole[i], NULL));
    }
    for (int64_t i = 0; i < COUNT(shards); i++) {
        write_matrices(shards[i], NAMES(EMB(0)));
        EXPECT_REFUSED(shards[i], NULL, "one shard of a checkpoint");
        EXPECT_REFUSED(shards[i], NULL, "candidates are:\n  " EMB(0));
    }
}

static void a_lone_shard_is_known_by_the_index_beside_it(void) {
    enter_scratch_folder();
    write_matrices("first", NAMES(EMB(0)));
    write_matrices("unrelated", NAMES(EMB(0)));
    write_json("broken.index.json", "{'weight_map':");
    write_json("dlrm.index.json",
               "{'weight_map':{'emb_l.0.weight':'./first','emb_l.1.weight':'second'}}");
    EXPECT_REFUSED("first", NULL, "the index, \"dlrm.index.json\"");
    EXPECT_OK(try_to_open("unrelated", NULL));
}

static void a_missing_number_is_named(void) {
    static const struct {
        const char *entries[5];
        const char *cause;
    } cases[] = {
        {{EMB(0), EMB(2)}, "\"emb_l.1.weight\" is missing"},
        {{EMB(1), EMB(2)}, "\"emb_l.0.weight\" is missing"},
        {{EMB(25)}, "\"emb_l.0.weight\" is missing"},
        {{EMB(0), EMB(1), EMB(1000)}, "\"emb_l.2.weight\" is missing"},
        {{EMB(0), EMB(1) ":I16:1,1", EMB(2)}, "\"emb_l.1.weight\" is I16"},
        {{EMB(0), EMB(1) ":I16:1,1"}, "\"emb_l.1.weight\" is I16"},
        {{EMB(0) ":F16:2", EMB(1)}, "\"emb_l.0.weight\" has rank 1"},
        {{EMB(0), EMB(1) ":F16:1,1,1", EMB(2)}, "\"emb_l.1.weight\" has rank 3"},
        {{EMB(0), EMB(1) "=gone.weight"}, "\"emb_l.1.weight\" is missing, though the metadata"},
        {{BAG(t_0), BAG(t_1), BAG(t_3)}, "t_2.weight\" is missing"},
        {{BAG(C2), BAG(C3)}, "C1.weight\" is missing"},
        {{BAG(t_0), BAG(t_9)}, "t_1.weight\" is missing"},
        {{BAG(t_100), BAG(t_101), BAG(t_103)}, "t_102.weight\" is missing"},
        {{BAG(t01), BAG(t03)}, "t02.weight\" is missing"},
        {{BAG(a), BAG(b) ":I16:1,1", BAG(c)}, "b.weight\" is I16"},
    };
    enter_scratch_folder();
    for (int64_t i = 0; i < COUNT(cases); i++) {
        test_note("case %d", (int)i);
        write_matrices("f", cases[i].entries);
        EXPECT_REFUSED("f", NULL, cases[i].cause);
        EXPECT_REFUSED("f", NAMES("*.weight"), cases[i].cause);
        EXPECT_REFUSED("f", NULL, "The candidates are:");
        EXPECT_REFUSED("f", NAMES("*.weight"), "The candidates are:");
    }
    write_matrices("f", NAMES(BAG(a), "ebc.embedding_bags.b.packed:I16:4", BAG(c)));
    EXPECT_REFUSED("f", NULL, "b.packed\" lies among the tables");
    write_matrices("f", NAMES("e.0", "e.1:I16:1,1", "e.2", "t0", "t1", "t2:F16:3"));
    EXPECT_REFUSED("f", NAMES("e.*"), "\"e.1\" is I16");
    EXPECT_REFUSED("f", NAMES("t*"), "\"t2\" has rank 1");
}

static void a_table_that_the_index_leaves_out_is_named(void) {
    enter_scratch_folder();
    write_matrices("a", NAMES(BAG(a), BAG(b)));
    write_json("index", "{'weight_map':{'" BAG(b) "':'a'}}");
    EXPECT_REFUSED("index", NULL, "a.weight\" is missing, though the metadata or a shard names it");
}

static void a_gap_may_be_chosen(void) {
    enter_scratch_folder();
    write_matrices("f", NAMES(EMB(0), EMB(2), EMB(3)));
    expect_tables("f", NAMES(EMB(0), EMB(2)), NAMES(EMB(0), EMB(2)));
    expect_tables("f", NAMES("emb_l.[03].weight"), NAMES(EMB(0), EMB(3)));
}

static void numbers_that_count_nothing_leave_no_gap(void) {
    static const char *const cases[][4] = {
        {BAG(C1), BAG(C2), BAG(C3)},
        {BAG(emb_64), BAG(emb_128)},
        {BAG(clicks_1d), BAG(clicks_7d)},
        {BAG(item), BAG(zip5)},
        {BAG(age), BAG(zip3), BAG(zip5)},
        {BAG(clicks_1), BAG(clicks_7), BAG(clicks_30)},
        {BAG(t_2023), BAG(t_2025)},
        {BAG(C1), BAG(C14), BAG(C15)},
        {"towers.2.emb_l.0.weight", "towers.2.emb_l.1.weight"},
    };
    enter_scratch_folder();
    for (int64_t i = 0; i < COUNT(cases); i++) {
        test_note("case %d", (int)i);
        write_matrices("f", cases[i]);
        expect_tables("f", NULL, cases[i]);
        expect_tables("f", NAMES("*"), cases[i]);
    }
    write_matrices("f", NAMES("embeddings.LayerNorm.weight:F16:2", "embeddings.word.weight"));
    expect_tables("f", NULL, NAMES("embeddings.word.weight"));
    write_matrices("f", NAMES("bot_l.0.weight", "bot_l.0.bias:F16:1", "bot_l.2.weight"));
    expect_tables("f", NAMES("*"), NAMES("bot_l.0.weight", "bot_l.2.weight"));
}

static void a_saved_file_opens_whole_whatever_its_names(void) {
    enter_scratch_folder();
    write_matrices("f", NAMES(EMB(1), EMB(2) "=" EMB(1), EMB(5)));
    tbe_file *file = NULL;
    EXPECT_OK(open_tables("f", NAMES(EMB(1), EMB(2), EMB(5)), &file));
    EXPECT_OK(tbe_file_convert(SHARD(2), file, TBE_FP16, NULL));
    tbe_file_close(file);
    expect_tables(SHARD(2), NULL, NAMES(EMB(1), EMB(5)));
    expect_feature_tables(SHARD(2), NULL, LIST(0, 0, 1));
    expect_feature_tables(SHARD(2), NAMES("emb_l.*"), LIST(0, 0, 1));
}

const test_case missing_tables_cases[] = {
    CASE(tied_names_are_features_of_one_table),
    CASE(the_kept_name_may_be_later_or_no_table),
    CASE(ties_cross_shards),
    CASE(a_note_in_the_metadata_is_no_table),
    CASE(a_lone_shard_is_known_by_its_name),
    CASE(a_fold_or_an_epoch_is_no_shard),
    CASE(a_lone_shard_is_known_by_the_index_beside_it),
    CASE(a_missing_number_is_named),
    CASE(a_table_that_the_index_leaves_out_is_named),
    CASE(a_gap_may_be_chosen),
    CASE(numbers_that_count_nothing_leave_no_gap),
    CASE(a_saved_file_opens_whole_whatever_its_names),
    {0},
};
