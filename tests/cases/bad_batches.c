/* Bad ids and offsets: what is reported, and that nothing is lost. */
#include <stdio.h>
#include <string.h>

#include "support/fixture.h"

/* Every pass fails alike at every thread count, and no gradient is written. */
static fixture *expect_refused(const problem *p, tbe_status status, int64_t position,
                               const char *text) {
    tbe_status (*const passes[])(fixture *) = {run_forward, run_backward, run_zeroing};
    static const int64_t thread_counts[] = {1, 2, 7};
    fixture *f = open_fixture(p);
    const void *weight_gradient = guarded_copy(f->gradients.sample_weights, p->ids.count * 4);
    for (int64_t i = 0; i < COUNT(passes) * COUNT(thread_counts); i++) {
        f->context.pool = open_pool(thread_counts[i / COUNT(passes)]);
        EXPECT_ERROR(passes[i % COUNT(passes)](f), status, text);
        EXPECT_EQUAL(f->report.status, status);
        EXPECT_EQUAL(f->report.position, position);
    }
    EXPECT(memcmp(f->gradients.tables.data, f->old_gradient, f->gradients.tables.bytes) == 0);
    EXPECT(memcmp(f->gradients.sample_weights, weight_gradient, (size_t)p->ids.count * 4) == 0);
    return f;
}

static void bad_offsets_name_their_position(void) {
    for (int variant = 0; variant < 12; variant++) {
        problem p = small_problem(TBE_FP16, variant % 3);
        p.offsets_32bit = variant / 3 % 2;
        p.on_bad_id = variant / 6;
        p.ids = LIST(0, 1, 2);
        p.offsets = LIST(0, 2, 1, 3);
        expect_refused(&p, TBE_BAD_OFFSETS, 2, "bad offset 1 at position 2: it must be in [2, 3]");
        p.offsets = LIST(-1, 2);
        expect_refused(&p, TBE_BAD_OFFSETS, 0, "bad offset -1 at position 0");
        p.offsets = LIST(0, 1, 4);
        expect_refused(&p, TBE_BAD_OFFSETS, 2, "bad offset 4 at position 2");
        p.offsets = LIST(0, 9, 3);
        expect_refused(&p, TBE_BAD_OFFSETS, 1, "bad offset 9 at position 1");
        p.offsets = LIST(4);
        expect_refused(&p, TBE_BAD_OFFSETS, 0, "bad offset 4 at position 0");
        release_fixtures();
    }
}

static void extreme_offsets_do_not_wrap(void) {
    problem p = small_problem(TBE_FP16, TBE_POOL_SUM);
    p.ids = LIST(0, 1, 2);
    p.offsets = LIST(0, INT64_MAX, INT64_MIN, -1, 3);
    expect_refused(&p, TBE_BAD_OFFSETS, 1, "bad offset 9223372036854775807");
    p.offsets = LIST(1, INT64_MIN, 3);
    expect_refused(&p, TBE_BAD_OFFSETS, 1, "bad offset -9223372036854775808");

    /* Valid in their low 32 bits: first, last, and inside a run of bags that a GPU lane shares. */
    const int64_t high = INT64_C(1) << 32;
    p.offsets = LIST(high, 1);
    expect_refused(&p, TBE_BAD_OFFSETS, 0, "bad offset 4294967296");
    p.offsets = LIST(0, high + 1);
    expect_refused(&p, TBE_BAD_OFFSETS, 1, "bad offset 4294967297");
    fill_batch(&p, 20000, 1);
    ((int64_t *)p.offsets.at)[3] += high;
    expect_refused(&p, TBE_BAD_OFFSETS, 3, "bad offset 4294967299");
}

static void lowest_bad_offset_is_named_in_a_large_batch(void) {
    problem p = small_problem(TBE_FP16, TBE_POOL_SUM);
    fill_batch(&p, 65536, 1);
    int64_t *offsets = guarded_copy(p.offsets.at, p.offsets.count * 8);
    p.offsets.at = offsets;
    offsets[60000] = 0;
    expect_refused(&p, TBE_BAD_OFFSETS, 60000, "position 60000");
    offsets[60000] = 60000;
    for (int64_t position = 32767; position <= 32769; position++) { /* where two tasks meet */
        offsets[position] = position - 2;
        expect_refused(&p, TBE_BAD_OFFSETS, position, "bad offset");
        offsets[position] = position;
    }
}

static void bad_id_never_reads_the_next_table(void) {
    static const int64_t bad_ids[] = {4, -1, INT64_C(1) << 32, INT64_MIN, INT64_MAX};
    for (int64_t i = 0; i < COUNT(bad_ids) * 6; i++) {
        const int64_t id = bad_ids[i / 6];
        problem p = small_problem(TBE_FP16, (tbe_pooling)(i % 3));
        add_table(&p, 8, 4, (tbe_pooling)(i % 3));
        p.mode = (tbe_gradient_mode)(i % 2);
        p.ids_32bit = i % 2 && id == (int32_t)id;
        p.ids = LIST(0, 1, id, 7, 7);
        p.offsets = LIST(0, 1, 3, 4, 5);
        char text[128];
        (void)snprintf(
            text, sizeof text,
            "bad id %" PRId64 " at position 2 (feature 0, sample 1): table 0 has rows [0, 4)", id);
        EXPECT(expect_refused(&p, TBE_BAD_ID, 2, text)->report.value == id);
        release_fixtures();
    }
}

static void report_locates_a_bad_id_in_a_variable_batch(void) {
    problem p = small_problem(TBE_FP16, TBE_POOL_SUM);
    add_table(&p, 8, 2, TBE_POOL_SUM);
    p.features[0].table = 1;
    p.features[1].table = 0;
    p.ids = LIST(7, 7, 0, 0, 0, 5);
    p.offsets = LIST(0, 1, 2, 3, 4, 6);
    p.block_bag_starts = LIST(0, 1, 2, 4, 5);
    p.block_output_starts = LIST(0, 10, 2, 12);
    const tbe_report report = expect_refused(&p, TBE_BAD_ID, 5, "bad id 5")->report;
    EXPECT_EQUAL(report.feature, 1);
    EXPECT_EQUAL(report.table, 0);
    EXPECT_EQUAL(report.sample, 2);
    EXPECT_EQUAL(report.valid_min, 0);
    EXPECT_EQUAL(report.valid_max, 3);
}

/* Short bags, long bags, and one bag that all threads share, each wider than a panel. */
static void several_bad_ids_are_counted_or_the_lowest_named(void) {
    static const int64_t lengths[] = {3, 300, 6000};
    for (int64_t i = 0; i < COUNT(lengths); i++) {
        problem p = {.dtype = TBE_FP16, .mode = TBE_ACCUMULATE};
        add_table(&p, 50, 130, TBE_POOL_MEAN);
        set_padding(&p, 0, 7);
        fill_batch(&p, 6000 / lengths[i], lengths[i]);
        int64_t *ids = fill_ids(&p, 6000);
        ids[1234] = 50;
        ids[3000] = -1;
        ids[5999] = 51;
        expect_refused(&p, TBE_BAD_ID, 1234, "bad id 50 at position 1234");
        p.on_bad_id = TBE_SKIP_BAD_IDS;
        EXPECT_EQUAL(verify(&p)->report.skipped_ids, 3);
        release_fixtures();
    }
}

/* More blocks than one CUDA launch holds, with some empty. Feature 1 starts at bag 200. */
static void lowest_fault_is_named_across_many_blocks(void) {
    enum { BLOCKS = 600, BAGS = 400 };
    problem p = small_problem(TBE_FP16, TBE_POOL_SUM);
    add_feature(&p, 0, TBE_POOL_MEAN);
    fill_batch(&p, BAGS / 2, 1);
    int64_t *bag_starts = guarded_alloc((int64_t)(BLOCKS + 1) * 8);
    int64_t *output_starts = guarded_alloc((int64_t)(BLOCKS + 1) * 8);
    for (int64_t k = 0; k <= BLOCKS; k++) {
        bag_starts[k] = k * BAGS / BLOCKS;
        output_starts[k] = bag_starts[k] * 4;
    }
    p.block_bag_starts = (int_list){bag_starts, BLOCKS + 1};
    p.block_output_starts = (int_list){output_starts, BLOCKS};
    int64_t *ids = fill_ids(&p, BAGS);
    ids[399] = ids[301] = ids[300] = 4;
    expect_refused(&p, TBE_BAD_ID, 300, "position 300 (feature 1, sample 100)");
    ids[5] = -1;
    expect_refused(&p, TBE_BAD_ID, 5, "position 5 (feature 0, sample 5)");
    int64_t *offsets = guarded_copy(p.offsets.at, p.offsets.count * 8);
    offsets[390] = 0;
    p.offsets.at = offsets;
    expect_refused(&p, TBE_BAD_OFFSETS, 390, "position 390");
    offsets[128] = INT64_MIN / 2; /* where the second launch starts */
    expect_refused(&p, TBE_BAD_OFFSETS, 128, "position 128");
}

/* Every other bag looks valid by itself, and holds all the ids. */
static void offsets_that_jump_to_and_fro_are_refused(void) {
    enum { BAGS = 40000 };
    problem p = small_problem(TBE_FP16, TBE_POOL_SUM);
    fill_batch(&p, BAGS, 10);
    int64_t *offsets = guarded_alloc((int64_t)(BAGS + 1) * 8);
    for (int64_t i = 0; i <= BAGS; i++) {
        offsets[i] = i % 2 * p.ids.count;
    }
    p.offsets.at = offsets;
    expect_refused(&p, TBE_BAD_OFFSETS, 2, "bad offset 0 at position 2");
}

static void next_valid_call_works(void) {
    problem p = small_problem(TBE_FP16, TBE_POOL_SUM);
    p.mode = TBE_ACCUMULATE;
    p.ids = LIST(0, 3);
    p.offsets = LIST(0, 2);
    const fixture *good = verify(&p);
    p.ids = LIST(0, 4);
    fixture *f = expect_refused(&p, TBE_BAD_ID, 1, "bad id 4");
    f->batch = good->batch;
    run_both(f);
    expect_same_results(f, good);
    EXPECT_EQUAL(f->report.status, TBE_OK);
    EXPECT_EQUAL(f->report.position, -1);
}

const test_case bad_batches_cases[] = {
    CASE(bad_offsets_name_their_position),
    CASE(extreme_offsets_do_not_wrap),
    CASE(lowest_bad_offset_is_named_in_a_large_batch),
    CASE(bad_id_never_reads_the_next_table),
    CASE(report_locates_a_bad_id_in_a_variable_batch),
    CASE(several_bad_ids_are_counted_or_the_lowest_named),
    CASE(lowest_fault_is_named_across_many_blocks),
    CASE(offsets_that_jump_to_and_fro_are_refused),
    CASE(next_valid_call_works),
    {0},
};
