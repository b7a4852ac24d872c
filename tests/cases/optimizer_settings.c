/* Settings for each table, settings on the device, and settings at their limits. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "support/training.h"

enum { TABLES = 4, ROWS = 5 };

static training *four_tables(tbe_algorithm algorithm, tbe_dtype dtype) {
    static const int64_t widths[TABLES] = {7, 32, 1, 130};
    problem p = {.dtype = dtype, .value = random_value};
    for (int64_t table = 0; table < TABLES; table++) {
        add_table(&p, ROWS, widths[table], TBE_POOL_SUM);
    }
    training *t = begin_training(&p, algorithm);
    draw_gradient(t, 1, 1);
    return t;
}

static bool same_part(tbe_buffer a, tbe_buffer b, int64_t start, int64_t end, int64_t size) {
    return a.bytes == 0 ||
           memcmp((const char *)a.data + start * size, (const char *)b.data + start * size,
                  (size_t)((end - start) * size)) == 0;
}

static bool same_table(const training *a, const training *b, int64_t table) {
    const int64_t start = table_start_element(&a->problem, table);
    const int64_t end = table_start_element(&a->problem, table + 1);
    const tbe_optimizer *left = &a->optimizer;
    const tbe_optimizer *right = &b->optimizer;
    return same_part(a->weights, b->weights, start, end, element_bytes(a->problem.dtype)) &&
           same_part(left->momentum, right->momentum, start, end, 4) &&
           (is_rowwise(left->algorithm)
                ? same_part(left->squares, right->squares, table * ROWS, (table + 1) * ROWS, 4)
                : same_part(left->squares, right->squares, start, end, 4));
}

static void each_table_steps_as_it_would_with_its_settings_alone(void) {
    static const tbe_table_settings own[TABLES] = {{3, 0}, {0, 0.5}, {1, 0.25}, {0.5, 2}};
    FOR_EACH_ALGORITHM (algorithm) {
        for (int variant = 0; variant < 2; variant++) {
            test_note("algorithm %d, variant %d", algorithm, variant);
            training *start = four_tables(algorithm, variant ? TBE_FP16 : TBE_FP32);
            start->optimizer.flags = variant ? TBE_DECOUPLED_DECAY : 0;
            start->optimizer.weight_decay = 0.7;
            start->gradients = variant ? sparse_form(start) : start->gradients;
            EXPECT_OK(run_step(start));
            training *t = copy_training(start, start->layout);
            memcpy(add_table_settings(t), own, sizeof own);
            EXPECT_OK(run_step(t));
            EXPECT_EQUAL(steps_taken(t), 2);
            for (int64_t table = 0; table < TABLES; table++) {
                training *alone = copy_training(start, start->layout);
                alone->optimizer.learning_rate *= own[table].rate_factor;
                alone->optimizer.weight_decay = own[table].weight_decay;
                const bool is_frozen = own[table].rate_factor == 0;
                EXPECT(is_frozen || run_step(alone) == TBE_OK);
                EXPECT_THAT(same_table(t, alone, table), "table %" PRId64 " differs", table);
                EXPECT_EQUAL(same_table(t, start, table), is_frozen);
            }
            release_fixtures();
        }
    }
}

/* As in a warm-up that starts at 0. Only a table's own factor of 0 freezes its state. */
static void a_learning_rate_of_zero_still_raises_the_state(void) {
    training *t = four_tables(TBE_ADAGRAD, TBE_FP16);
    t->optimizer.learning_rate = 0;
    add_table_settings(t);
    const training *before = copy_training(t, t->layout);
    EXPECT_OK(run_step(t));
    EXPECT(memcmp(t->weights.data, before->weights.data, t->weights.bytes) == 0);
    EXPECT(*(const float *)t->optimizer.squares.data > 0);
}

static void the_rate_on_the_device_takes_the_place_of_the_hosts(void) {
    FOR_EACH_ALGORITHM (algorithm) {
        training *t = four_tables(algorithm, TBE_FP32);
        if (algorithm % 2) {
            add_table_settings(t)[1].rate_factor = 3;
        }
        training *host = copy_training(t, t->layout);
        t->optimizer.device_learning_rate = new_float(0.3F);
        host->optimizer.learning_rate = 0.3F;
        EXPECT(run_step(t) == TBE_OK && run_step(host) == TBE_OK);
        EXPECT(same_training(t, host));
    }
}

static void an_initial_accumulator_is_the_state_to_start_from(void) {
    for (tbe_algorithm algorithm = TBE_ADAGRAD; algorithm <= TBE_ROWWISE_ADAGRAD; algorithm++) {
        const problem p = small_problem(TBE_FP32, TBE_POOL_SUM);
        training *t = begin_training(&p, algorithm);
        t->optimizer.learning_rate = 5;
        for (int64_t i = 0; i < 4; i++) {
            set_element(t->optimizer.squares.data, TBE_FP32, i, 16);
            set_element(t->gradients.tables.data, TBE_FP32, i, 3);
        }
        EXPECT_OK(run_step(t));
        EXPECT_EQUAL(weight_at(t, 0, 0), -2);
    }
}

/* A row's rate is then the learning rate over epsilon, which is past the range of FP32. */
static void the_least_epsilon_leaves_rows_without_a_gradient_alone(void) {
    for (tbe_algorithm algorithm = TBE_ADAGRAD; algorithm <= TBE_ROWWISE_ADAM; algorithm++) {
        training *t = four_tables(algorithm, TBE_FP32);
        memset(t->gradients.tables.data, 0, t->gradients.tables.bytes);
        t->optimizer.epsilon = FLT_MIN;
        t->optimizer.learning_rate = 1000;
        t->optimizer.weight_decay = 0;
        const training *before = copy_training(t, t->layout);
        EXPECT_OK(run_step(t));
        EXPECT(memcmp(t->weights.data, before->weights.data, t->weights.bytes) == 0);
    }
}

static void fields_past_a_release_0_1_struct_are_not_read(void) {
    training *t = four_tables(TBE_ADAMW, TBE_FP16);
    training *old = copy_training(t, t->layout);
    old->optimizer.struct_size = offsetof(tbe_optimizer, device_learning_rate);
    old->optimizer.device_learning_rate = new_float(NAN);
    old->optimizer.skip = new_float(1);
    add_table_settings(old)[0].rate_factor = 0;
    EXPECT_OK(tbe_size_optimizer(t->layout, &old->optimizer));
    EXPECT(run_step(t) == TBE_OK && run_step(old) == TBE_OK);
    EXPECT(same_training(t, old));
}

const test_case optimizer_settings_cases[] = {
    CASE(each_table_steps_as_it_would_with_its_settings_alone),
    CASE(a_learning_rate_of_zero_still_raises_the_state),
    CASE(the_rate_on_the_device_takes_the_place_of_the_hosts),
    CASE(an_initial_accumulator_is_the_state_to_start_from),
    CASE(the_least_epsilon_leaves_rows_without_a_gradient_alone),
    CASE(fields_past_a_release_0_1_struct_are_not_read),
    {0},
};
