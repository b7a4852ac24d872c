/* Fixed-length bags give the bits and the errors of the same batch with offsets. */
#include <string.h>

#include "support/failing_system.h"
#include "support/micro_batches.h"
#include "support/random_problems.h"

static void verify_and_release(const problem *p) {
    verify(p);
    release_fixtures();
}

static void the_ids_of_a_feature_are_a_matrix(void) {
    problem p = small_problem(TBE_FP32, TBE_POOL_SUM);
    add_feature(&p, 0, TBE_POOL_MEAN);
    add_feature(&p, 0, TBE_POOL_SUM);
    fill_fixed_bags(&p, 2, LIST(2, 0, 1));
    p.ids = LIST(0, 1, 2, 3, 3, 0);
    const fixture *f = verify(&p);
    static const double sums[] = {3, 0, 4, 7, 0, 1};
    for (int64_t i = 0; i < 4 * COUNT(sums); i++) {
        EXPECT_EQUAL(get_element(f->output.data, TBE_FP32, i), sums[i / 4]);
    }
}

/* The batch sizes and lengths lie on both sides of each route's limits. */
static void each_pooling_and_length_with_and_without_padding(void) {
    static const tbe_pooling poolings[] = {TBE_POOL_SUM, TBE_POOL_MEAN, TBE_POOL_NONE};
    for (int64_t turn = 0; turn < 12; turn++) {
        test_note("turn %" PRId64, turn);
        problem p = {.seed = (uint64_t)turn,
                     .dtype = (tbe_dtype)(turn % NUM_FORMATS),
                     .ids_32bit = turn % 4 == 1};
        for (int64_t t = 0; t < 6; t++) {
            add_table(&p, t % 2 ? 5 : 900, 8, poolings[turn % 3]);
            if (turn / 3 % 2) {
                set_padding(&p, t, 0);
            }
        }
        if (turn < 6) {
            fill_fixed_bags(&p, 1 + turn / 2, LIST(0, 256, 1, 257, 600, 0));
        } else {
            fill_fixed_bags(&p, 70, LIST(1, 1, 0, 40, 3, 2));
        }
        if (turn % 2) {
            fill_sample_weights(&p);
        }
        verify_and_release(&p);
    }
}

static void many_features_with_a_block_of_one_bag_each(void) {
    enum { FEATURES = 70 };
    int64_t lengths[FEATURES];
    int64_t bag_starts[FEATURES + 1] = {0};
    int64_t output_starts[FEATURES];
    problem p = {.block_bag_starts = {bag_starts, FEATURES + 1},
                 .block_output_starts = {output_starts, FEATURES}};
    for (int64_t f = 0; f < FEATURES; f++) {
        add_table(&p, 9, 16, TBE_POOL_SUM);
        lengths[f] = f % 9 == 8 ? f % 4 : 1;
        bag_starts[f + 1] = bag_starts[f] + (f % 10 != 9);
        output_starts[f] = 16 * bag_starts[f];
    }
    fill_fixed_bags(&p, 0, (int_list){lengths, FEATURES});
    verify_and_release(&p);
}

static void a_batch_may_have_no_samples_or_no_ids(void) {
    problem p = small_problem(TBE_FP32, TBE_POOL_MEAN);
    add_feature(&p, 0, TBE_POOL_SUM);
    fill_fixed_bags(&p, 0, LIST(2, 0));
    verify(&p);
    p.block_bag_starts = LIST(0, 2, 5);
    p.block_output_starts = LIST(0, 8);
    fill_fixed_bags(&p, 0, LIST(0, 0));
    verify(&p);
    p.block_bag_starts = LIST(0, 0, 0);
    fill_fixed_bags(&p, 0, LIST(3, 1));
    verify(&p);
}

static void random_problems(void) {
    for (uint64_t seed = 0; seed < 40; seed++) {
        test_note("seed %" PRIu64, seed);
        const problem p = with_fixed_bags(draw_problem(seed));
        verify_and_release(&p);
    }
}

static problem with_offsets(problem p) {
    p.bag_lengths = (int_list){0};
    return p;
}

static void bad_ids_get_the_report_that_they_get_with_offsets(void) {
    tbe_status (*const passes[])(fixture *) = {run_forward, run_backward, run_zeroing};
    int64_t refusals = 0;
    for (uint64_t seed = 100; seed < 124; seed++) {
        test_note("seed %" PRIu64, seed);
        uint64_t state = ~seed;
        problem p = with_fixed_bags(draw_problem(seed));
        spoil(&p.ids, &state, 3);
        const problem plain = with_offsets(p);
        fixture *f = open_fixture(&p);
        fixture *other = open_fixture(&plain);
        use_layout(other, open_portable_layout(&p));
        for (int64_t i = 0; i < COUNT(passes); i++) {
            EXPECT_EQUAL(passes[i](f), passes[i](other));
            EXPECT(memcmp(&f->report, &other->report, sizeof f->report) == 0);
            EXPECT(memcmp(f->gradients.tables.data, other->gradients.tables.data,
                          f->gradients.tables.bytes) == 0);
        }
        refusals += f->report.status != TBE_OK;
        release_fixtures();
    }
    EXPECT(refusals > 5);
}

/* Every third micro-batch has offsets. */
static void fused_steps_and_norms_have_the_bits_that_offsets_give(void) {
    for (uint64_t seed = 200; seed < 216; seed++) {
        test_note("seed %" PRIu64, seed);
        micro_batches fixed = {0};
        micro_batches plain = {0};
        for (problem p = draw_problem(seed); fixed.count <= (int64_t)seed % 4;) {
            p = (fixed.count + (int64_t)seed) % 3 == 2 && seed % 4 > 0 ? p : with_fixed_bags(p);
            const problem same = with_offsets(p);
            add_micro_batch(&fixed, &p);
            add_micro_batch(&plain, &same);
            p = draw_other_batch(p, random_hash(p.seed));
        }
        training *t =
            begin_training(&fixed.each[0]->problem, (tbe_algorithm)(seed % (TBE_ROWWISE_ADAM + 1)));
        training *other = copy_training(t, open_portable_layout(&t->problem));
        const tbe_norms norms = measure_norms(t, &fixed);
        const tbe_norms expected = measure_norms(other, &plain);
        EXPECT(norms.l2 == expected.l2 && norms.largest == expected.largest);
        verify_fused_step(t, &fixed);
        EXPECT_OK(run_fused_step(other, &plain));
        EXPECT(same_training(t, other));
        release_fixtures();
    }
}

/* Their id starts no longer fit on the stack. */
static void micro_batches_of_many_features(void) {
    problem p = {0};
    add_table(&p, 30, 2, TBE_POOL_SUM);
    while (p.num_features < MAX_TABLES) {
        add_feature(&p, 0, TBE_POOL_MEAN);
    }
    micro_batches m = {0};
    for (; m.count < 4; p.seed++) {
        int64_t lengths[MAX_TABLES];
        for (int64_t f = 0; f < MAX_TABLES; f++) {
            lengths[f] = (f + m.count) % 3;
        }
        fill_fixed_bags(&p, 1 + m.count % 2, (int_list){lengths, MAX_TABLES});
        add_micro_batch(&m, &p);
    }
    training *t = begin_training(&p, TBE_SGD);
    verify_fused_step(t, &m);

    const training *before = copy_training(t, t->layout);
    fail_request(1); /* the first is for the list itself */
    EXPECT_ERROR(tbe_fused_step(t->layout, t->weights, m.list, m.count, &t->optimizer, &t->context),
                 TBE_OUT_OF_MEMORY, "fixed-length bags");
    fail_request(FAIL_NONE);
    EXPECT(same_training(t, before));
}

#define EXPECT_REFUSED(change, status, text)                                                       \
    EXPECT_CALL_ERROR(valid, run_forward, change, status, text)

static void lengths_that_do_not_fit_the_batch_are_refused(void) {
    problem p = small_problem(TBE_FP32, TBE_POOL_SUM);
    add_feature(&p, 0, TBE_POOL_SUM);
    fill_fixed_bags(&p, 2, LIST(2, 1));
    const fixture *valid = verify(&p);
    const int64_t negative[] = {4, -1};
    const int64_t huge[] = {INT64_MAX, 1};
    const int64_t zeros[] = {0, 0};
    EXPECT_REFUSED(f.batch.bag_lengths = negative, TBE_INVALID_ARGUMENT, "bag_lengths[1] is -1");
    EXPECT_REFUSED(f.batch.bag_lengths = huge, TBE_TOO_LARGE, "bag_lengths[0]");
    EXPECT_REFUSED(f.batch.bag_lengths = zeros, TBE_INVALID_ARGUMENT, "all 0");
    EXPECT_REFUSED(f.batch.num_ids = 5, TBE_INVALID_ARGUMENT, "multiple of 3");
    EXPECT_REFUSED(f.batch.num_offsets = 5, TBE_INVALID_ARGUMENT, "place of the offsets");
    EXPECT_REFUSED(f.batch.offsets64 = zeros, TBE_INVALID_ARGUMENT, "place of the offsets");

    p.block_bag_starts = LIST(0, 1, 4);
    p.block_output_starts = LIST(0, 4);
    fill_fixed_bags(&p, 0, LIST(2, 1));
    valid = verify(&p);
    const int64_t descending[] = {0, 5, 4};
    const int64_t too_many[] = {0, 1, INT64_MAX};
    EXPECT_REFUSED(f.batch.num_ids = 4, TBE_INVALID_ARGUMENT, "add up to 5");
    EXPECT_REFUSED(f.batch.block_bag_starts = descending, TBE_INVALID_ARGUMENT, "must ascend");
    EXPECT_REFUSED(f.batch.block_bag_starts = too_many, TBE_TOO_LARGE, "block_bag_starts");
}

/* Each feature has one id, the last of them for row 1. */
static void the_most_features_are_taken_and_no_more(void) {
    enum { MOST = TBE_MAX_BAG_LENGTHS };
    problem p = {.value = counting_value};
    add_table(&p, 2, 1, TBE_POOL_SUM);
    fill_fixed_bags(&p, 1, LIST(1));
    fixture *f = open_forward_fixture(&p);
    tbe_feature *features = guarded_alloc((MOST + 1) * (int64_t)sizeof *features);
    int64_t *lengths = guarded_alloc((MOST + 1) * INT64_C(8));
    for (int64_t i = 0; i <= MOST; i++) {
        features[i] = p.features[0];
        lengths[i] = 1;
    }
    int64_t *ids = guarded_sparse((MOST + 1) * INT64_C(8));
    ids[MOST - 1] = 1;
    float *output = guarded_alloc((MOST + 1) * INT64_C(4));
    f->output = (tbe_matrix){sizeof f->output, TBE_FP32, output, (MOST + 1) * sizeof *output, 0};
    tbe_layout_spec spec = spec_of(&p, device_under_test());
    spec.features = features;
    spec.num_features = MOST;
    f->layout = open_layout_of(spec);
    f->batch = (tbe_batch){sizeof f->batch, .ids64 = ids, .num_ids = MOST, .bag_lengths = lengths};
    EXPECT_OK(run_forward(f));
    EXPECT(output[0] == 1 && output[MOST - 2] == 1 && output[MOST - 1] == 2);
    f->batch.num_ids = spec.num_features = MOST + 1;
    f->layout = open_layout_of(spec);
    EXPECT_ERROR(run_forward(f), TBE_TOO_LARGE, "with batch.bag_lengths");
}

const test_case fixed_bags_cases[] = {
    CASE(the_ids_of_a_feature_are_a_matrix),
    CASE(each_pooling_and_length_with_and_without_padding),
    CASE(many_features_with_a_block_of_one_bag_each),
    CASE(a_batch_may_have_no_samples_or_no_ids),
    CASE(random_problems),
    CASE(bad_ids_get_the_report_that_they_get_with_offsets),
    CASE(fused_steps_and_norms_have_the_bits_that_offsets_give),
    CPU_CASE(micro_batches_of_many_features),
    CASE(lengths_that_do_not_fit_the_batch_are_refused),
    CASE(the_most_features_are_taken_and_no_more),
    {0},
};
