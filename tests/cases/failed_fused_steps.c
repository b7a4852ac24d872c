/* A fused step that cannot be taken changes nothing, and says why. */
#include <math.h>
#include <string.h>

#include "support/failing_system.h"
#include "support/micro_batches.h"
#include "support/random_problems.h"

enum { SMALL_WIDTH = 5, LARGE_WIDTH = 131, STRIDE = SMALL_WIDTH + LARGE_WIDTH + 1 };

/* Sample 1 has an empty bag in table 0 and a bag of padding in table 2. */
static problem three_tables(tbe_dtype upstream_dtype) {
    static const int64_t ids[] = {2, 1, 0, 600, 17, 17, 9, 699, 17};
    static const int64_t offsets[] = {0, 2, 2, 3, 6, 7, 9};
    problem p = {.dtype = TBE_FP16,
                 .output_dtype = upstream_dtype,
                 .ids = {ids, COUNT(ids)},
                 .offsets = {offsets, COUNT(offsets)},
                 .stride_slack = 1,
                 .value = random_value};
    add_table(&p, 3, SMALL_WIDTH, TBE_POOL_MEAN);
    add_table(&p, 0, 2, TBE_POOL_SUM);
    add_table(&p, 700, LARGE_WIDTH, TBE_POOL_SUM);
    p.num_features = 1;
    add_feature(&p, 2, TBE_POOL_SUM);
    set_padding(&p, 2, 9);
    return p;
}

static micro_batches repeated(const problem *p, int64_t count) {
    micro_batches m = {0};
    while (m.count < count) {
        add_micro_batch(&m, p);
    }
    return m;
}

/* After one good step, so that the state is not zero. */
static training *warm_training(const micro_batches *m, tbe_algorithm algorithm) {
    training *t = begin_training(&m->each[0]->problem, algorithm);
    t->context.pool = open_pool(3);
    EXPECT_OK(run_fused_step(t, m));
    return t;
}

#define EXPECT_REFUSED(t, m, status, text)                                                         \
    do {                                                                                           \
        const training *before = copy_training(t, (t)->layout);                                    \
        EXPECT_ERROR(run_fused_step(t, m), status, text);                                          \
        EXPECT(same_training(t, before));                                                          \
    } while (0)

static const int64_t *changed(int_list list, int64_t index, int64_t value) {
    int64_t *values = guarded_copy(list.at, list.count * 8);
    values[index] = value;
    return values;
}

static void set_large_upstream(fixture *f, int64_t sample, int64_t column, double value) {
    set_upstream(f, sample * STRIDE + SMALL_WIDTH + column, value);
}

static void the_first_bad_micro_batch_is_reported(void) {
    const problem p = three_tables(TBE_FP32);
    const micro_batches m = repeated(&p, 3);
    training *t = warm_training(&m, TBE_ADAMW);
    m.each[2]->batch.ids64 = changed(p.ids, 3, 700);
    EXPECT_REFUSED(t, &m, TBE_BAD_ID, "bad id 700 at position 3 (feature 1, sample 0)");
    m.each[2]->batch.offsets64 = changed(p.offsets, 6, 10);
    EXPECT_REFUSED(t, &m, TBE_BAD_OFFSETS, "bad offset 10 at position 6");
    m.each[1]->batch.ids64 = changed(p.ids, 8, -1);
    EXPECT_REFUSED(t, &m, TBE_BAD_ID, "bad id -1 at position 8 (feature 1, sample 2)");

    /* Whatever else would stop the step. */
    set_large_upstream(m.each[0], 0, 0, NAN);
    add_table_settings(t)[0].weight_decay = -1;
    EXPECT_REFUSED(t, &m, TBE_BAD_ID, "bad id -1");
    t->optimizer.gradient_scale = new_float(0);
    EXPECT_REFUSED(t, &m, TBE_BAD_ID, "bad id -1");
}

/* Whatever lies in ids and offsets, the report is that of the first backward to fail. */
static void spoiled_micro_batches_get_the_backwards_report(void) {
    int64_t seen[TBE_BAD_OFFSETS + 1] = {0};
    for (uint64_t seed = 0; seed < 40; seed++) {
        test_note("seed %" PRIu64, seed);
        uint64_t state = ~seed;
        micro_batches m = {0};
        tbe_report expected = {0};
        for (uint64_t i = 0; i <= seed % 3; i++) {
            problem p = draw_other_batch(draw_problem(seed), seed + i);
            spoil(&p.ids, &state, random_below(&state, 2));
            spoil(&p.offsets, &state, one_in(&state, 4));
            fixture *portable = add_micro_batch(&m, &p);
            use_layout(portable, open_portable_layout(&p));
            if (expected.status == TBE_OK && run_backward(portable) != TBE_OK) {
                expected = portable->report;
            }
        }
        training *t = begin_training(&m.each[0]->problem, TBE_ROWWISE_ADAGRAD);
        if (expected.status == TBE_OK) {
            verify_fused_step(t, &m);
        } else {
            EXPECT_REFUSED(t, &m, expected.status, "bad");
            EXPECT(memcmp(&t->report, &expected, sizeof expected) == 0);
        }
        seen[expected.status]++;
        release_fixtures();
    }
    EXPECT(seen[TBE_OK] > 4 && seen[TBE_BAD_ID] > 4 && seen[TBE_BAD_OFFSETS] > 4);
}

static void a_non_finite_upstream_value_names_its_lowest_row(void) {
    static const double values[] = {NAN, INFINITY, -INFINITY};
    FOR_EACH_ALGORITHM (algorithm) {
        const problem p = three_tables((tbe_dtype)(algorithm % 3));
        const micro_batches m = repeated(&p, 1 + algorithm % 2);
        fixture *last = m.each[m.count - 1];
        training *t = warm_training(&m, algorithm);
        add_table_settings(t)[2].rate_factor = algorithm == TBE_ADAGRAD ? 0 : 1;
        set_large_upstream(last, 0, LARGE_WIDTH - 1, values[algorithm % 3]);
        EXPECT_REFUSED(t, &m, TBE_NOT_FINITE, "table 2, row 17; the step changed nothing");
        EXPECT(t->report.table == 2 && t->report.value == 17 && t->report.feature == -1);
        set_upstream(last, 0, NAN);
        EXPECT_REFUSED(t, &m, TBE_NOT_FINITE, "table 0, row 1");
        release_fixtures();
    }
}

/* Wherever it lies, the value must defeat the bound that spares the exact check. */
static void no_used_upstream_value_escapes_the_check(void) {
    for (uint64_t seed = 0; seed < 40; seed++) {
        test_note("seed %" PRIu64, seed);
        uint64_t state = ~seed;
        const micro_batches m = draw_micro_batches(seed, 1 + (int64_t)seed % 2);
        fixture *f = m.each[random_below(&state, m.count)];
        const int64_t elements = output_elements(&f->problem);
        if (elements > 0) {
            set_upstream(f, seed % 4 == 0 ? elements - 1 : random_below(&state, elements), NAN);
        }
        training *t = begin_training(&f->problem, TBE_SGD);
        training *stored = copy_training(t, open_portable_layout(&f->problem));
        stored->gradients = stored_gradient(stored, &m, &(int64_t){0});
        EXPECT_EQUAL(run_fused_step(t, &m), run_step(stored));
        EXPECT(t->report.table == stored->report.table && t->report.value == stored->report.value);
        EXPECT(same_training(t, stored));
        release_fixtures();
    }
}

static void values_that_no_id_uses_may_be_anything(void) {
    problem p = three_tables(TBE_FP16);
    p.sample_weights = (const float[]){1, 2, 3, 4, 5, 6, NAN, 8, 9};
    const micro_batches m = repeated(&p, 1);
    set_upstream(m.each[0], STRIDE - 1, NAN); /* between the rows */
    set_upstream(m.each[0], STRIDE, INFINITY);
    set_large_upstream(m.each[0], 1, 0, NAN);
    verify_fused_step(begin_training(&p, TBE_ADAGRAD), &m);
}

static void a_non_finite_sample_weight_or_scale_is_refused(void) {
    problem p = three_tables(TBE_FP32);
    micro_batches m = repeated(&p, 1);
    training *t = warm_training(&m, TBE_SGD);
    t->optimizer.gradient_scale = new_float(NAN);
    EXPECT_REFUSED(t, &m, TBE_NOT_FINITE, "table 0, row 0");
    t->optimizer.gradient_scale = NULL;
    const float weights[] = {NAN, -INFINITY};
    for (int i = 0; i < 2; i++) {
        p.sample_weights = (const float[]){1, 1, 1, 1, 1, 1, 1, weights[i], 1};
        m.count = 1;
        add_micro_batch(&m, &p);
        EXPECT_REFUSED(t, &m, TBE_NOT_FINITE, "table 2, row 699");
    }
}

/* Row 17 takes sample 0 twice, and row 600 once. */
static void a_sum_of_finite_terms_may_overflow(void) {
    const problem p = three_tables(TBE_FP32);
    micro_batches m = repeated(&p, 2);
    training *t = warm_training(&m, TBE_SGD);
    t->optimizer.gradient_scale = new_float(0x1p-126F);
    set_large_upstream(m.each[0], 0, 7, 0x1p126);
    verify_fused_step(t, &m);
    set_large_upstream(m.each[1], 0, 7, -0x1p126);
    verify_fused_step(t, &m);
    set_large_upstream(m.each[1], 0, 7, 0x1p126);
    EXPECT_REFUSED(t, &m, TBE_NOT_FINITE, "table 2, row 17");
    m.count = 1;
    set_large_upstream(m.each[0], 0, 7, 0x1p127);
    EXPECT_REFUSED(t, &m, TBE_NOT_FINITE, "table 2, row 17");
}

static double ones(const problem *p, int64_t table, int64_t index) {
    (void)p, (void)table, (void)index;
    return 1;
}

/* The sum is 2^48, of 1,024 terms that are each far below it, in a small table and in a large one.
 */
static void a_hot_rows_huge_gradient_is_refused(void) {
    enum { TERMS = 512 };
    float *weights = guarded_alloc(TERMS * 4L);
    for (int64_t i = 0; i < TERMS; i++) {
        weights[i] = -0x1p30F;
    }
    for (int64_t rows = 1; rows <= 1000; rows *= 1000) {
        problem p = {.ids = {guarded_sparse(TERMS * 8L), TERMS},
                     .offsets = LIST(0, 100, TERMS),
                     .sample_weights = weights,
                     .value = ones};
        add_table(&p, rows, 6, TBE_POOL_SUM);
        const micro_batches m = repeated(&p, 2);
        FOR_EACH_ALGORITHM (algorithm) {
            training *t = begin_training(&p, algorithm);
            t->optimizer.gradient_scale = new_float(0x1.fffffep7F);
            verify_fused_step(t, &m);
            t->optimizer.gradient_scale = new_float(0x1p8F);
            if (algorithm == TBE_SGD) {
                verify_fused_step(t, &m);
            } else {
                EXPECT_REFUSED(t, &m, TBE_NOT_FINITE, "table 0, row 0");
            }
        }
    }
}

static void a_skip_comes_before_bad_settings_and_those_before_the_gradient(void) {
    const problem p = three_tables(TBE_FP32);
    const micro_batches m = repeated(&p, 1);
    training *t = warm_training(&m, TBE_ROWWISE_ADAM);
    set_upstream(m.each[0], 0, NAN);
    add_table_settings(t)[2].rate_factor = -1;
    EXPECT_REFUSED(t, &m, TBE_INVALID_ARGUMENT, "weight decay of table 2");
    t->optimizer.gradient_scale = new_float(0);
    EXPECT_REFUSED(t, &m, TBE_OK, "");
    t->optimizer.gradient_scale = NULL;
    t->optimizer.skip = new_float(1);
    EXPECT_REFUSED(t, &m, TBE_OK, "");
}

static void a_bad_id_in_the_record_holds_back_steps_until_it_is_read(void) {
    const problem p = three_tables(TBE_FP32);
    const micro_batches good = repeated(&p, 1);
    const micro_batches bad = repeated(&p, 2);
    bad.each[1]->batch.ids64 = changed(p.ids, 1, 3);
    training *t = warm_training(&good, TBE_ADAGRAD);
    t->context.fault_record = open_buffer(t->layout, TBE_FAULT_RECORD_BYTES);
    const tbe_status at_once = device_under_test() == TBE_DEVICE_CPU ? TBE_BAD_ID : TBE_OK;
    EXPECT_REFUSED(t, &bad, at_once, "");
    EXPECT_REFUSED(t, &good, at_once, "");
    EXPECT_ERROR(tbe_read_faults(t->layout, &t->context), TBE_BAD_ID, "bad id 3 at position 1");
    EXPECT_OK(run_fused_step(t, &good));
    EXPECT_EQUAL(steps_taken(t), 2);
}

#define EXPECT_INVALID(change, status, text)                                                       \
    do {                                                                                           \
        micro_batches m = repeated(&p, 2);                                                         \
        const tbe_micro_batch *list = m.list;                                                      \
        training t = *valid;                                                                       \
        change;                                                                                    \
        EXPECT_ERROR(tbe_fused_step(t.layout, t.weights, list, m.count, &t.optimizer, &t.context), \
                     status, text);                                                                \
        EXPECT_ERROR(tbe_gradient_norms(t.layout, list, m.count, NULL, norms, &t.context), status, \
                     text);                                                                        \
    } while (0)

static void bad_arguments_are_named(void) {
    const problem p = three_tables(TBE_FP32);
    const micro_batches two = repeated(&p, 2);
    training *valid = warm_training(&two, TBE_SGD);
    const training *before = copy_training(valid, valid->layout);
    tbe_norms *norms = guarded_alloc(sizeof *norms);
    const tbe_status invalid = TBE_INVALID_ARGUMENT;
    EXPECT_INVALID(m.count = 0, invalid, "num_micro_batches");
    EXPECT_INVALID(m.count = TBE_MAX_MICRO_BATCHES + 1, TBE_TOO_LARGE, "num_micro_batches");
    EXPECT_INVALID(list = NULL, invalid, "micro_batches");
    EXPECT_INVALID(m.list[1].batch = NULL, invalid, "(in micro-batch 1)");
    EXPECT_INVALID(m.list[0].upstream = NULL, invalid, "(in micro-batch 0)");
    EXPECT_INVALID(m.each[1]->upstream.bytes--, invalid, "upstream");
    EXPECT_INVALID(m.each[1]->upstream.dtype = TBE_FP16, invalid, "the first micro-batch's is");
    EXPECT_INVALID(t.context.workspace.bytes--, invalid, "context.workspace");

    const tbe_layout *layout = valid->layout;
    const tbe_buffer read_only = tbe_buffer_read_only(valid->weights.data, valid->weights.bytes);
    EXPECT_ERROR(tbe_fused_step(layout, read_only, two.list, 2, &valid->optimizer, &valid->context),
                 invalid, "read-only");
    valid->optimizer.learning_rate = -1;
    EXPECT_ERROR(run_fused_step(valid, &two), invalid, "learning_rate is -1");
    EXPECT_ERROR(run_norms(valid, &two, NULL), invalid, "norms");
    EXPECT(same_training(valid, before));

    size_t bytes = 0;
    EXPECT_ERROR(tbe_fused_workspace_bytes(layout, 0, 1, 1, &bytes), invalid, "num_micro_batches");
    EXPECT_ERROR(tbe_fused_workspace_bytes(layout, 1, -1, 1, &bytes), invalid, "number of ids");
    EXPECT_ERROR(tbe_fused_workspace_bytes(layout, 1, 1, INT64_C(1) << 31, &bytes), TBE_TOO_LARGE,
                 "number of bags");
    EXPECT_ERROR(tbe_fused_workspace_bytes(layout, 1, 1, 1, NULL), invalid, "bytes");
}

static void a_list_that_cannot_be_allocated_is_reported(void) {
    const problem p = three_tables(TBE_FP32);
    const micro_batches m = repeated(&p, 2);
    training *t = warm_training(&m, TBE_SGD);
    const training *before = copy_training(t, t->layout);
    fail_request(0);
    EXPECT_ERROR(tbe_fused_step(t->layout, t->weights, m.list, 2, &t->optimizer, &t->context),
                 TBE_OUT_OF_MEMORY, "2 micro-batches");
    EXPECT(same_training(t, before));
}

const test_case failed_fused_steps_cases[] = {
    CASE(the_first_bad_micro_batch_is_reported),
    CASE(spoiled_micro_batches_get_the_backwards_report),
    CASE(a_non_finite_upstream_value_names_its_lowest_row),
    CASE(no_used_upstream_value_escapes_the_check),
    CASE(values_that_no_id_uses_may_be_anything),
    CASE(a_non_finite_sample_weight_or_scale_is_refused),
    CASE(a_sum_of_finite_terms_may_overflow),
    CASE(a_hot_rows_huge_gradient_is_refused),
    CASE(a_skip_comes_before_bad_settings_and_those_before_the_gradient),
    CASE(a_bad_id_in_the_record_holds_back_steps_until_it_is_read),
    CASE(bad_arguments_are_named),
    CPU_CASE(a_list_that_cannot_be_allocated_is_reported),
    {0},
};
