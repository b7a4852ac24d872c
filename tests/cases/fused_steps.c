/* A fused step has the bits of a backward and a step. */
#include <pthread.h>
#include <string.h>

#include "support/failing_system.h"
#include "support/hostile_mode.h"
#include "support/micro_batches.h"
#include "support/random_problems.h"

static training *draw_training(const problem *p, uint64_t seed) {
    training *t = begin_training(p, (tbe_algorithm)(seed % (TBE_ROWWISE_ADAM + 1)));
    tbe_optimizer *o = &t->optimizer;
    uint64_t state = o->seed = ~seed;
    o->rounding = one_in(&state, 4) ? TBE_ROUND_NEAREST : TBE_ROUND_STOCHASTIC;
    o->flags = one_in(&state, 2) ? TBE_DECOUPLED_DECAY : 0;
    o->weight_decay = one_in(&state, 2) ? 0.2 : 0;
    o->gradient_scale = one_in(&state, 2) ? new_float(0.3F) : NULL;
    o->device_learning_rate = one_in(&state, 4) ? new_float(0.03F) : NULL;
    tbe_table_settings *settings = one_in(&state, 3) ? add_table_settings(t) : NULL;
    for (int64_t table = 0; settings && table < p->num_tables; table++) {
        settings[table].rate_factor = 0.7 * (double)random_below(&state, 4);
        settings[table].weight_decay = 0.1 * (double)random_below(&state, 3);
    }
    return t;
}

/* A step on a stored gradient comes first, so that the state is not zero. */
static void verify_seed(uint64_t seed, int64_t count) {
    test_note("seed %" PRIu64 ", %" PRId64 " micro-batches", seed, count);
    const micro_batches m = draw_micro_batches(seed, count);
    const training *drawn = draw_training(&m.each[0]->problem, seed);
    training *warm = copy_training(drawn, open_portable_layout(&drawn->problem));
    draw_gradient(warm, seed, 2);
    EXPECT_OK(run_step(warm));
    verify_fused_step(copy_training(warm, drawn->layout), &m);
    release_fixtures();
}

static void random_batches(void) {
    for (uint64_t seed = 0; seed < 100; seed++) {
        verify_seed(seed, 1);
    }
}

static void random_lists_of_micro_batches(void) {
    for (uint64_t seed = 100; seed < 140; seed++) {
        verify_seed(seed, 2 + (int64_t)seed % 3);
    }
    verify_seed(142, MAX_MICRO_BATCHES);
}

/* In FP32 and at a rate of 1, a last bit of a sum shows in the weights or in the state. */
static void verify_algorithm(const micro_batches *m, tbe_algorithm algorithm) {
    training *t = begin_training(&m->each[0]->problem, algorithm);
    t->optimizer.learning_rate = 1;
    verify_fused_step(t, m);
}

/* Weighted bags of up to 7 ids, in which the rows take turns until row r has had terms[r]. */
static void add_rows(micro_batches *m, problem p, int_list terms) {
    int64_t total = 0;
    for (int64_t row = 0; row < terms.count; row++) {
        total += terms.at[row];
    }
    int64_t *ids = guarded_alloc(total * 8);
    for (int64_t round = 0, next = 0; next < total; round++) {
        for (int64_t row = 0; row < terms.count; row++) {
            if (round < terms.at[row]) {
                ids[next++] = row;
            }
        }
    }
    const int64_t bags = (total + 6) / 7;
    int64_t *offsets = guarded_alloc((bags + 1) * 8);
    for (int64_t bag = 0; bag <= bags; bag++) {
        offsets[bag] = bag < bags ? bag * 7 : total;
    }
    p.ids = (int_list){ids, total};
    p.offsets = (int_list){offsets, bags + 1};
    p.seed = (uint64_t)m->count;
    fill_sample_weights(&p);
    add_micro_batch(m, &p);
}

static problem one_table(int64_t rows, int64_t width, tbe_dtype upstream_dtype) {
    problem p = {.output_dtype = upstream_dtype, .value = random_value};
    add_table(&p, rows, width, TBE_POOL_SUM);
    return p;
}

/* A GPU sums more than 32 terms beforehand, and more than 64 with several groups. The table of few
 * rows takes the CPU's sum-first route. */
static void rows_around_each_number_of_terms(void) {
    FOR_EACH_DTYPE (dtype) {
        for (int64_t rows = 12; rows <= 3000; rows += 2988) {
            test_note("upstream dtype %d, %" PRId64 " rows", dtype, rows);
            const problem p = one_table(rows, dtype == TBE_BF16 ? 7 : 12, dtype);
            micro_batches m = {0};
            add_rows(&m, p, LIST(33, 33, 1, 4, 5, 32, 64, 65, 255, 256, 257, 513));
            verify_algorithm(&m, TBE_SGD);
            /* Chunks start anew in each micro-batch, whatever the row had in the one before. */
            add_rows(&m, p, LIST(300, 0, 256, 33, 600, 1, 32, 200, 2, 256, 257, 0));
            add_rows(&m, p, LIST(0, 0, 3));
            add_rows(&m, p, LIST(257, 31, 0, 33, 255, 1, 300));
            verify_algorithm(&m, TBE_SGD);
            verify_algorithm(&m, TBE_ROWWISE_ADAM);
            release_fixtures();
        }
    }
    micro_batches fewest = {0};
    add_rows(&fewest, one_table(100, 4, TBE_FP32), LIST(33));
    verify_algorithm(&fewest, TBE_SGD);
}

static void rows_past_65536_terms(void) {
    const int64_t table_rows[] = {3, 20000};
    for (int64_t i = 0; i < COUNT(table_rows); i++) {
        const problem p = one_table(table_rows[i], 3, TBE_FP32);
        micro_batches m = {0};
        add_rows(&m, p, LIST(1, 65537 + 300, 40));
        if (i == 1 || device_under_test() == TBE_DEVICE_CPU) { /* a GPU has one route for both */
            verify_algorithm(&m, TBE_SGD);
            add_rows(&m, p, LIST(5, 300));
            verify_algorithm(&m, TBE_ROWWISE_ADAGRAD);
        }
        release_fixtures();
    }
}

/* On the CPU, the long batches sum the small table's rows first, and the short ones do not. */
static void a_small_table_beside_a_large_one(void) {
    static const int64_t lengths[] = {30, 1, 0, 40, 1};
    problem p = {.output_dtype = TBE_FP16};
    add_table(&p, 9, 16, TBE_POOL_MEAN);
    add_table(&p, 2000, 8, TBE_POOL_SUM);
    add_feature(&p, 0, TBE_POOL_SUM);
    set_padding(&p, 0, 4);
    micro_batches m = {0};
    for (int64_t i = 0; i < COUNT(lengths); i++) {
        p.seed = (uint64_t)i;
        fill_batch(&p, lengths[i] > 1 ? 50 : 3, lengths[i]);
        add_micro_batch(&m, &p);
        verify_algorithm(&m, (tbe_algorithm)i);
    }
}

static void rows_around_each_width(void) {
    static const int64_t widths[] = {1,  4,   5,   9,   17,  31,  32,   33,   64,   65,
                                     97, 127, 128, 129, 161, 300, 4096, 4097, 8192, 8197};
    for (int64_t i = 0; i < COUNT(widths); i++) {
        test_note("width %" PRId64, widths[i]);
        problem p = one_table(5, widths[i], (tbe_dtype)(i % 3));
        p.dtype = (tbe_dtype)(i % 2);
        micro_batches m = {0};
        add_rows(&m, p, LIST(1, 0, 6, widths[i] % 4096 == 5 ? 260 : 40));
        verify_algorithm(&m, TBE_ROWWISE_ADAGRAD);
        add_rows(&m, p, LIST(2, 0, 0, 1, 1));
        verify_algorithm(&m, TBE_ROWWISE_ADAM);
        verify_algorithm(&m, i % 2 ? TBE_ADAMW : TBE_ADAGRAD);
        release_fixtures();
    }
}

static void micro_batches_of_other_alignments(void) {
    FOR_EACH_DTYPE (dtype) {
        problem p = one_table(50, 16, dtype);
        p.starts_at_page = true;
        micro_batches m = {0};
        for (p.misalignment = 0; p.misalignment < 4; p.misalignment++) {
            p.stride_slack = p.misalignment == 2 ? 1 : 0;
            add_rows(&m, p, LIST(1, 9, 40, 100));
        }
        verify_algorithm(&m, TBE_SGD);
    }
}

static void empty_batches_count_a_step_and_change_no_weight(void) {
    problem p = one_table(4, 4, TBE_FP32);
    micro_batches m = {0};
    for (int64_t batch = 0; batch < 2; batch++) {
        fill_batch(&p, batch, 0);
        add_micro_batch(&m, &p);
        training *t = begin_training(&p, TBE_ADAMW);
        const training *before = copy_training(t, t->layout);
        verify_fused_step(t, &m);
        EXPECT_EQUAL(steps_taken(t), 1);
        EXPECT(memcmp(t->weights.data, before->weights.data, t->weights.bytes) == 0);
    }
    m.each[0]->upstream.data = NULL;
    add_rows(&m, p, LIST(1, 50));
    verify_algorithm(&m, TBE_SGD);
}

/* Its decay shows that the row counts as touched. */
static void a_row_whose_gradient_is_zero_is_updated(void) {
    problem p = small_problem(TBE_FP32, TBE_POOL_SUM);
    p.ids = LIST(2, 2);
    p.offsets = LIST(0, 2);
    p.sample_weights = (const float[]){1, -1};
    micro_batches m = {0};
    add_micro_batch(&m, &p);
    training *t = begin_training(&p, TBE_SGD);
    t->optimizer.learning_rate = t->optimizer.weight_decay = 0.5;
    verify_fused_step(t, &m);
    EXPECT_EQUAL(weight_at(t, 0, 4), 2);
    EXPECT_EQUAL(weight_at(t, 0, 8), 2.25);
}

static void rows_past_2_to_the_32_are_updated(void) {
    const int64_t last = INT64_C(1) << 32;
    problem p = {.dtype = TBE_FP16};
    add_table(&p, last + 1, 1, TBE_POOL_SUM);
    add_table(&p, 2, 1, TBE_POOL_SUM);
    const tbe_layout *layout = open_layout(&p);
    const tbe_batch batch = {sizeof batch, .ids64 = guarded_copy(LIST(last, 0, last, 1).at, 32),
                             .num_ids = 4, .offsets64 = guarded_copy(LIST(0, 3, 4).at, 24),
                             .num_offsets = 3};
    const tbe_const_matrix upstream = {sizeof upstream, TBE_FP32,
                                       guarded_copy((const float[]){1, 3}, 8), 8, 0};
    const tbe_micro_batch twice[] = {{&batch, &upstream}, {&batch, &upstream}};
    const tbe_buffer weights = {guarded_sparse(weights_bytes(&p)), (size_t)weights_bytes(&p), NULL};
    tbe_context context = {.struct_size = sizeof context};
    EXPECT_OK(tbe_fused_workspace_bytes(layout, 2, 8, 4, &context.workspace.bytes));
    context.workspace.data = guarded_alloc((int64_t)context.workspace.bytes);
    const tbe_optimizer sgd = {sizeof sgd, .learning_rate = 1,
                               .steps = {guarded_sparse(8), 8, NULL}};
    EXPECT_OK(tbe_fused_step(layout, weights, twice, 2, &sgd, &context));
    const int64_t elements[] = {0, last, last + 1, last + 2};
    const double expected[] = {-2, -4, 0, -6};
    for (int i = 0; i < 4; i++) {
        EXPECT_EQUAL(get_element(weights.data, TBE_FP16, elements[i]), expected[i]);
    }
}

static void a_workspace_for_larger_counts_serves_and_may_be_reused(void) {
    const micro_batches m = draw_micro_batches(7, 3);
    training *t = begin_training(&m.each[0]->problem, TBE_ROWWISE_ADAGRAD);
    training *roomy = copy_training(t, t->layout);
    fit_context(roomy, &m);
    for (micro_batches fewer = m; fewer.count > 0; fewer.count--) {
        verify_fused_step(t, &fewer);
        EXPECT_OK(tbe_fused_step(t->layout, roomy->weights, m.list, fewer.count, &roomy->optimizer,
                                 &roomy->context));
        EXPECT(same_training(t, roomy));
    }
}

static void one_micro_batch_allocates_nothing_and_ignores_flush_to_zero(void) {
    problem p = one_table(300, 9, TBE_FP32);
    p.exponent_shift = -135;
    micro_batches m = {0};
    add_rows(&m, p, LIST(1, 2, 600));
    training *expected = begin_training(&p, TBE_SGD);
    expected->optimizer.learning_rate = 1;
    training *t = copy_training(expected, expected->layout);
    tbe_norms usual;
    tbe_norms norms;
    verify_fused_step(expected, &m);
    EXPECT_OK(run_norms(expected, &m, &usual));
    fit_context(t, &m);
    t->context.pool = open_pool(2);
    fail_request(FAIL_NONE);
    enter_hostile_mode();
    const tbe_status measured = tbe_gradient_norms(t->layout, m.list, 1, NULL, &norms, &t->context);
    const tbe_status stepped =
        tbe_fused_step(t->layout, t->weights, m.list, 1, &t->optimizer, &t->context);
    leave_hostile_mode();
    EXPECT(measured == TBE_OK && stepped == TBE_OK && requests_seen() == 0);
    EXPECT(same_training(t, expected));
    EXPECT(norms.largest > 0 && norms.largest == usual.largest && norms.l2 == usual.l2);
}

#ifndef TBE_SANITIZED /* a sanitizer's frames are far larger */
typedef struct stack_probe {
    training *training;
    const micro_batches *batches;
    const char *top;
    bool has_failed;
} stack_probe;

static void *measure_and_step(void *arg) {
    stack_probe *probe = arg;
    const training *t = probe->training;
    const micro_batches *m = probe->batches;
    tbe_norms norms;
    probe->top = __builtin_frame_address(0);
    probe->has_failed =
        tbe_gradient_norms(t->layout, m->list, m->count, NULL, &norms, &t->context) ||
        tbe_fused_step(t->layout, t->weights, m->list, m->count, &t->optimizer, &t->context);
    return NULL;
}

/* A hot row's sum makes the library's deepest calls. */
static void a_hot_row_keeps_within_the_documented_stack(void) {
    enum { STACK_BYTES = 1 << 20, DOCUMENTED_BYTES = 80 * 1024, UNUSED = 0x5a };
    const problem p = one_table(3000, 300, TBE_FP16);
    micro_batches m = {0};
    add_rows(&m, p, LIST(1, 2, 600));
    stack_probe probe = {begin_training(&p, TBE_ROWWISE_ADAM), .batches = &m};
    fit_context(probe.training, &m);
    char *stack = memset(guarded_alloc(STACK_BYTES), UNUSED, STACK_BYTES);
    pthread_attr_t attributes;
    pthread_t thread;
    EXPECT(!pthread_attr_init(&attributes) &&
           !pthread_attr_setstack(&attributes, stack, STACK_BYTES) &&
           !pthread_create(&thread, &attributes, measure_and_step, &probe) &&
           !pthread_join(thread, NULL) && !pthread_attr_destroy(&attributes) && !probe.has_failed);
    while (*stack == UNUSED) {
        stack++;
    }
    EXPECT_THAT(probe.top - stack <= DOCUMENTED_BYTES, "it took %td bytes", probe.top - stack);
}
#endif

const test_case fused_steps_cases[] = {
    CASE(random_batches),
    CASE(random_lists_of_micro_batches),
    CASE(rows_around_each_number_of_terms),
    CASE(rows_past_65536_terms),
    CASE(a_small_table_beside_a_large_one),
    CASE(rows_around_each_width),
    CASE(micro_batches_of_other_alignments),
    CASE(empty_batches_count_a_step_and_change_no_weight),
    CASE(a_row_whose_gradient_is_zero_is_updated),
    CASE(rows_past_2_to_the_32_are_updated),
    CASE(a_workspace_for_larger_counts_serves_and_may_be_reused),
    CPU_CASE(one_micro_batch_allocates_nothing_and_ignores_flush_to_zero),
#ifndef TBE_SANITIZED
    CPU_CASE(a_hot_row_keeps_within_the_documented_stack),
#endif
    {0},
};
