/* A step that cannot be taken changes nothing, and says why. */
#include <math.h>
#include <string.h>

#include "support/training.h"

/* After one good step, so that the state is not zero. */
static training *warm_training(tbe_algorithm algorithm, tbe_dtype dtype, tbe_dtype gradient_dtype) {
    problem p = {.dtype = dtype, .gradient_dtype = gradient_dtype, .value = random_value};
    add_table(&p, 3, 5, TBE_POOL_SUM);
    add_table(&p, 0, 2, TBE_POOL_SUM);
    add_table(&p, 700, 131, TBE_POOL_SUM);
    training *t = begin_training(&p, algorithm);
    t->context.pool = open_pool(3);
    draw_gradient(t, 1, 1);
    EXPECT_OK(run_step(t));
    return t;
}

#define EXPECT_REFUSED(t, status, text)                                                            \
    do {                                                                                           \
        const training *before = copy_training(t, (t)->layout);                                    \
        EXPECT_ERROR(run_step(t), status, text);                                                   \
        EXPECT(same_training(t, before));                                                          \
    } while (0)

static void set_gradient(training *t, int64_t row, int64_t column, double value) {
    set_element(t->gradients.tables.data, t->gradients.dtype, 15 + row * 131 + column, value);
}

static void a_non_finite_gradient_names_its_lowest_row(void) {
    static const double values[] = {NAN, INFINITY, -INFINITY};
    FOR_EACH_ALGORITHM (algorithm) {
        FOR_EACH_DTYPE (dtype) {
            training *t = warm_training(algorithm, dtype, dtype);
            set_gradient(t, 699, 130, values[(algorithm + dtype) % 3]);
            EXPECT_REFUSED(t, TBE_NOT_FINITE, "table 2, row 699; the step changed nothing");
            set_gradient(t, 17, 0, values[dtype]);
            t->gradients = sparse_form(t);
            EXPECT_REFUSED(t, TBE_NOT_FINITE, "table 2, row 17");
            EXPECT(t->report.table == 2 && t->report.value == 17 && t->report.feature == -1);
            release_fixtures();
        }
    }
}

static void a_gradient_whose_square_would_overflow_is_refused(void) {
    FOR_EACH_ALGORITHM (algorithm) {
        training *t = warm_training(algorithm, TBE_FP32, TBE_FP32);
        set_gradient(t, 5, 5, -0x1.fffffep47);
        EXPECT_OK(run_step(t));
        set_gradient(t, 5, 5, -0x1p48);
        if (algorithm == TBE_SGD) {
            EXPECT_OK(run_step(t));
        } else {
            EXPECT_REFUSED(t, TBE_NOT_FINITE, "row 5");
        }
    }
}

static void the_scale_counts_in_the_check_and_zero_skips(void) {
    training *t = warm_training(TBE_SGD, TBE_FP16, TBE_FP32);
    float *scale = guarded_alloc(sizeof *scale);
    t->optimizer.gradient_scale = scale;
    set_gradient(t, 9, 9, 0x1p100);
    *scale = 0x1p30F;
    EXPECT_REFUSED(t, TBE_NOT_FINITE, "row 9");
    *scale = NAN;
    EXPECT_REFUSED(t, TBE_NOT_FINITE, "table 0, row 0");
    set_gradient(t, 9, 9, NAN);
    *scale = 0;
    EXPECT_REFUSED(t, TBE_OK, "");
}

static void the_skip_flag_decides_in_place_of_the_scale(void) {
    training *t = warm_training(TBE_ADAMW, TBE_FP32, TBE_FP32);
    float *skip = new_float(0);
    t->optimizer.skip = skip;
    set_gradient(t, 9, 9, NAN);
    static const float skipping[] = {1, -3, 0x1p-149F, NAN};
    for (int64_t i = 0; i < COUNT(skipping); i++) {
        *skip = skipping[i];
        EXPECT_REFUSED(t, TBE_OK, "");
    }
    *skip = -0.0F;
    t->optimizer.gradient_scale = new_float(0);
    EXPECT_REFUSED(t, TBE_NOT_FINITE, "row 9");

    /* A scale of 0 now makes a step on a gradient of zeros, in which the momentum moves weights. */
    set_gradient(t, 9, 9, 1);
    training *on_zeros = copy_training(t, t->layout);
    on_zeros->optimizer.gradient_scale = NULL;
    on_zeros->gradients.tables.data = guarded_sparse((int64_t)t->gradients.tables.bytes);
    EXPECT(run_step(t) == TBE_OK && run_step(on_zeros) == TBE_OK);
    EXPECT(steps_taken(t) == 2 && same_training(t, on_zeros));
}

static void bad_settings_on_the_device_name_their_lowest_table(void) {
    static const double values[] = {-1, NAN, INFINITY, 1e15};
    training *t = warm_training(TBE_ADAGRAD, TBE_FP16, TBE_FP32);
    for (int64_t i = 0; i < COUNT(values); i++) {
        t->optimizer.device_learning_rate = new_float((float)values[i]);
        t->optimizer.per_table = (tbe_buffer){0};
        EXPECT_REFUSED(t, TBE_INVALID_ARGUMENT, "weight decay of table 0 is outside [0, 1e+12)");
        t->optimizer.device_learning_rate = NULL;
        tbe_table_settings *settings = add_table_settings(t);
        settings[2].rate_factor = values[i];
        EXPECT_REFUSED(t, TBE_INVALID_ARGUMENT, "table 2");
        settings[1].weight_decay = values[i];
        EXPECT_REFUSED(t, TBE_INVALID_ARGUMENT, "table 1");
        EXPECT_EQUAL(t->report.table, 1);
    }
    /* They come after a skip, and before any fault of the gradient. */
    set_gradient(t, 0, 0, NAN);
    EXPECT_REFUSED(t, TBE_INVALID_ARGUMENT, "table 1");
    t->gradients = sparse_form(t);
    ((tbe_sparse_start *)t->gradients.sparse->starts.data)[0].row = 1;
    EXPECT_REFUSED(t, TBE_INVALID_ARGUMENT, "table 1");
    t->optimizer.skip = new_float(1);
    EXPECT_REFUSED(t, TBE_OK, "");
}

static void bad_settings_reach_the_record_and_hold_back_steps(void) {
    training *t = warm_training(TBE_SGD, TBE_FP16, TBE_FP32);
    const training *before = copy_training(t, t->layout);
    const tbe_status at_once =
        device_under_test() == TBE_DEVICE_CPU ? TBE_INVALID_ARGUMENT : TBE_OK;
    t->context.fault_record = open_buffer(t->layout, TBE_FAULT_RECORD_BYTES);
    tbe_table_settings *settings = add_table_settings(t);
    settings[2].weight_decay = -1;
    EXPECT_EQUAL(run_step(t), at_once);
    settings[2].weight_decay = 0;
    EXPECT_EQUAL(run_step(t), at_once);
    EXPECT(same_training(t, before));
    EXPECT_ERROR(tbe_read_faults(t->layout, &t->context), TBE_INVALID_ARGUMENT, "decay of table 2");
    EXPECT_OK(run_step(t));
    EXPECT_EQUAL(steps_taken(t), 2);
}

static void a_frozen_tables_gradient_is_still_checked(void) {
    training *t = warm_training(TBE_SGD, TBE_FP16, TBE_FP32);
    add_table_settings(t)[2].rate_factor = 0;
    set_gradient(t, 9, 9, NAN);
    EXPECT_REFUSED(t, TBE_NOT_FINITE, "table 2, row 9");
}

static void a_bad_sparse_gradient_is_refused(void) {
    training *t = warm_training(TBE_ADAMW, TBE_FP16, TBE_FP32);
    t->gradients = sparse_form(t);
    int64_t *rows = t->gradients.sparse->rows.data;
    static const int64_t bad_rows[] = {700, -1, 3, 4, INT64_MAX, INT64_MIN};
    for (int64_t i = 0; i < COUNT(bad_rows); i++) {
        rows[8] = bad_rows[i];
        EXPECT_REFUSED(t, TBE_BAD_ID,
                       "at position 8 of the sparse gradient: table 2's rows ascend, "
                       "so it must be in [5, 700)");
    }
    rows[8] = 5;
    int64_t *numbers = t->gradients.sparse->starts.data;
    static const int64_t changes[] = {-1, 1, INT64_C(1) << 62, INT64_MIN};
    for (int64_t k = 0; k < 8; k++) {
        const int64_t right = numbers[k];
        for (int64_t i = 0; i < COUNT(changes); i++) {
            numbers[k] = right + changes[i];
            EXPECT_REFUSED(t, TBE_BAD_OFFSETS, "bad start of table");
        }
        numbers[k] = right;
    }
    EXPECT_OK(run_step(t));
}

/* On a GPU the caller learns of a bad id later, and the gradient's buffer still holds the last. */
static void a_bad_id_in_the_record_holds_back_steps_until_it_is_read(void) {
    problem p = small_problem(TBE_FP16, TBE_POOL_SUM);
    p.ids = LIST(1, 2);
    p.offsets = LIST(0, 2);
    training *t = begin_training(&p, TBE_ADAMW);
    const tbe_sparse_gradient *sparse = new_sparse_gradient(t->layout, 2);
    t->gradients = (tbe_gradients){sizeof t->gradients, .sparse = sparse};
    t->context.fault_record = open_buffer(t->layout, TBE_FAULT_RECORD_BYTES);
    EXPECT_OK(run_sparse_backward(open_fixture(&p), sparse));
    const training *before = copy_training(t, t->layout);

    p.ids = LIST(0, 4);
    fixture *bad = open_fixture(&p);
    bad->context.fault_record = t->context.fault_record;
    const bool defers = device_under_test() != TBE_DEVICE_CPU;
    EXPECT_EQUAL(run_sparse_backward(bad, sparse), defers ? TBE_OK : TBE_BAD_ID);
    EXPECT_EQUAL(((const int64_t *)sparse->rows.data)[0], 1);
    for (int i = 0; i < 2; i++) {
        EXPECT_EQUAL(run_step(t), defers ? TBE_OK : TBE_BAD_ID);
        EXPECT(same_training(t, before));
    }
    EXPECT_ERROR(tbe_read_faults(t->layout, &t->context), TBE_BAD_ID, "bad id 4 at position 1");

    /* A non-finite gradient costs its own step alone. */
    float *values = sparse->values.data;
    values[7] = NAN;
    EXPECT_EQUAL(run_step(t), defers ? TBE_OK : TBE_NOT_FINITE);
    EXPECT(same_training(t, before));
    values[7] = 1;
    EXPECT_OK(run_step(t));
    EXPECT_EQUAL(steps_taken(t), 1);
    EXPECT_ERROR(tbe_read_faults(t->layout, &t->context), TBE_NOT_FINITE, "table 0, row 2");
    EXPECT_OK(tbe_read_faults(t->layout, &t->context));
}

#define EXPECT_INVALID(algorithm, change, text)                                                    \
    do {                                                                                           \
        training t = *begin_training(&p, algorithm);                                               \
        change;                                                                                    \
        EXPECT_ERROR(run_step(&t), TBE_INVALID_ARGUMENT, text);                                    \
    } while (0)

static void bad_arguments_are_named(void) {
    const problem p = small_problem(TBE_FP16, TBE_POOL_SUM);
    EXPECT_INVALID(TBE_SGD, t.optimizer.algorithm = 5, "optimizer.algorithm is 5");
    EXPECT_INVALID(TBE_SGD, t.optimizer.rounding = -1, "optimizer.rounding is -1");
    EXPECT_INVALID(TBE_SGD, t.optimizer.learning_rate = NAN, "learning_rate is nan");
    EXPECT_INVALID(TBE_SGD, t.optimizer.learning_rate = -1, "learning_rate is -1");
    EXPECT_INVALID(TBE_SGD, t.optimizer.epsilon = 1, "TBE_SGD does not take");
    EXPECT_INVALID(TBE_ADAGRAD, t.optimizer.epsilon = 1e-50, "epsilon is 1e-50");
    EXPECT_INVALID(TBE_ADAGRAD, t.optimizer.weight_decay = -1, "weight_decay is -1");
    EXPECT_INVALID(TBE_ADAGRAD, t.optimizer.flags = TBE_HAS_BETAS, "only TBE_ADAMW and");
    EXPECT_INVALID(TBE_ROWWISE_ADAM, t.optimizer.momentum.bytes--, "has 63 bytes, and needs 64");
    EXPECT_INVALID(TBE_ROWWISE_ADAM, t.optimizer.squares.bytes--, "has 15 bytes, and needs 16");
    EXPECT_INVALID(TBE_SGD, (add_table_settings(&t), t.optimizer.per_table.bytes--),
                   "per_table has 15 bytes, and needs 16");
    EXPECT_INVALID(TBE_SGD, t.optimizer.skip = guarded_alloc(5), "optimizer.skip");
    EXPECT_INVALID(TBE_SGD, t.optimizer.device_learning_rate = guarded_alloc(5),
                   "optimizer.device_learning_rate");
    EXPECT_INVALID(TBE_ADAMW, t.optimizer.beta1 = 0.5, "lack TBE_HAS_BETAS");
    EXPECT_INVALID(TBE_ADAMW, (t.optimizer.flags = TBE_HAS_BETAS, t.optimizer.beta2 = 1),
                   "beta2 is 1");
    EXPECT_INVALID(TBE_ADAMW, t.optimizer.momentum.bytes--, "momentum has 63 bytes, and needs 64");
    EXPECT_INVALID(TBE_ROWWISE_ADAGRAD, t.optimizer.squares.bytes--, "has 15 bytes, and needs 16");
    EXPECT_INVALID(TBE_SGD, t.optimizer.steps = (tbe_buffer){0}, "optimizer.steps has no data");
    EXPECT_INVALID(TBE_SGD, t.optimizer.steps.data = guarded_alloc(9), "steps is not aligned");
    EXPECT_INVALID(TBE_SGD, t.gradients.tables.bytes--, "gradients.tables has 63 bytes");
    EXPECT_INVALID(TBE_SGD, t.gradients.sparse = sparse_form(&t).sparse, "both tables and sparse");
    EXPECT_INVALID(TBE_SGD, (t.gradients = sparse_form(&t), t.gradients.mode = TBE_ACCUMULATE),
                   "needs TBE_FP32 and TBE_OVERWRITE");
    EXPECT_INVALID(TBE_SGD, t.context.workspace = (tbe_buffer){0}, "context.workspace");
    EXPECT_INVALID(TBE_SGD, t.weights = tbe_buffer_read_only(t.weights.data, 32), "read-only");

    problem batch = p;
    fill_batch(&batch, 1, 3);
    const fixture *f = open_fixture(&batch);
    EXPECT_ERROR(run_sparse_backward(f, new_sparse_gradient(f->layout, 2)), TBE_INVALID_ARGUMENT,
                 "gradients.sparse.rows has 16 bytes, and needs 24");
}

static void sizing_checks_the_settings(void) {
    const problem p = small_problem(TBE_FP16, TBE_POOL_SUM);
    const tbe_layout *layout = begin_training(&p, TBE_SGD)->layout;
    tbe_optimizer optimizer = {sizeof optimizer, .algorithm = TBE_ADAMW, .learning_rate = -1};
    EXPECT_ERROR(tbe_size_optimizer(layout, &optimizer), TBE_INVALID_ARGUMENT,
                 "learning_rate is -1");
    EXPECT(optimizer.momentum.bytes == 0);
}

const test_case failed_steps_cases[] = {
    CASE(a_non_finite_gradient_names_its_lowest_row),
    CASE(a_gradient_whose_square_would_overflow_is_refused),
    CASE(the_scale_counts_in_the_check_and_zero_skips),
    CASE(the_skip_flag_decides_in_place_of_the_scale),
    CASE(bad_settings_on_the_device_name_their_lowest_table),
    CASE(bad_settings_reach_the_record_and_hold_back_steps),
    CASE(a_frozen_tables_gradient_is_still_checked),
    CASE(a_bad_sparse_gradient_is_refused),
    CASE(a_bad_id_in_the_record_holds_back_steps_until_it_is_read),
    CASE(bad_arguments_are_named),
    CASE(sizing_checks_the_settings),
    {0},
};
