/* Max pooling, in every pass. */
#include <math.h>
#include <string.h>

#include "support/micro_batches.h"
#include "support/random_problems.h"

/* Each column is a contest between three rows. */
enum { CONTESTS = 8 };
static const double contest_rows[3][CONTESTS] = {{1, -3, 2, -0.0, 0, 5, -INFINITY, NAN},
                                                 {2, -1, 2, 0, -0.0, NAN, -INFINITY, INFINITY},
                                                 {3, -2, 1, -1, -1, NAN, -INFINITY, NAN}};
static const int64_t contest_winners[CONTESTS] = {2, 1, 0, 0, 0, 1, 0, 0};

/* Row 3 loses everywhere, and the upstream gradient is infinite in column 0. */
static double contest_value(const problem *p, int64_t table, int64_t index) {
    (void)p;
    if (table < 0) {
        return index % CONTESTS == 0 ? INFINITY : 7;
    }
    return index / CONTESTS < 3 ? contest_rows[index / CONTESTS][index % CONTESTS] : -INFINITY;
}

static void the_first_nan_wins_and_else_the_first_of_the_largest(void) {
    FOR_EACH_DTYPE (dtype) {
        problem p = {.dtype = dtype, .output_dtype = dtype, .value = contest_value};
        add_table(&p, 5, CONTESTS, TBE_POOL_MAX);
        set_padding(&p, 0, 4);
        p.ids = LIST(4, 0, 1, 2, 0, 3, 4, 4);
        p.offsets = LIST(0, 6, 6, 8);
        p.sample_weights = (const float[]){1, -1, NAN, 0, 9, 2, 1, 1};
        const fixture *f = verify(&p);
        for (int64_t column = 0; column < CONTESTS; column++) {
            const int64_t winner = contest_winners[column];
            for (int64_t bag = 0; bag < 3; bag++) {
                EXPECT(same_number(get_element(f->output.data, dtype, bag * CONTESTS + column),
                                   bag == 0 ? contest_rows[winner][column] : 0));
            }
            for (int64_t row = 0; row < 5; row++) {
                EXPECT(same_number(
                    get_element(f->gradients.tables.data, TBE_FP32, row * CONTESTS + column),
                    row == winner ? contest_value(&p, -1, column) : 0));
            }
        }
        for (int64_t i = 0; i < p.ids.count; i++) {
            EXPECT(same_number(f->gradients.sample_weights[i], 0));
        }
    }
}

static void every_format_at_widths_around_each_vector_and_tile(void) {
    static const int64_t widths[] = {1,  3,  7,  8,  9,  15,  16,  17, 32,
                                     33, 48, 63, 64, 65, 128, 130, 300};
    FOR_EACH_FORMAT(dtype) {
        for (int64_t turn = 0; turn < 2; turn++) {
            test_note("format %d, turn %" PRId64, dtype, turn);
            problem p = {.dtype = dtype,
                         .output_dtype = (tbe_dtype)((dtype + turn) % 3),
                         .ids_32bit = turn == 1,
                         .value = turn == 0 ? extreme_value : random_value};
            for (int64_t i = 0; i < COUNT(widths); i++) {
                add_table(&p, 20, widths[i], TBE_POOL_MAX);
            }
            fill_batch(&p, 5, 4);
            verify(&p);
            release_fixtures();
        }
    }
}

/* One bag for each length. In the second feature all ids but a bag's last few are padding. */
static problem bags_of_lengths(int_list lengths, int64_t rows, int64_t width, tbe_dtype dtype) {
    problem p = {.dtype = dtype, .value = random_value};
    add_table(&p, rows, width, TBE_POOL_MAX);
    add_table(&p, rows, width, TBE_POOL_MAX);
    set_padding(&p, 1, -1);
    int64_t *offsets = guarded_sparse((2 * lengths.count + 1) * 8);
    for (int64_t bag = 0; bag < 2 * lengths.count; bag++) {
        offsets[bag + 1] = offsets[bag] + lengths.at[bag % lengths.count];
    }
    p.offsets = (int_list){offsets, 2 * lengths.count + 1};
    int64_t *ids = fill_ids(&p, offsets[2 * lengths.count]);
    for (int64_t bag = lengths.count; bag < 2 * lengths.count; bag++) {
        for (int64_t i = offsets[bag]; i < offsets[bag + 1] - bag % 3; i++) {
            ids[i] = -1;
        }
    }
    return p;
}

static void bags_of_any_length(void) {
    static const value_fn values[] = {random_value, tied_value, extreme_value};
    FOR_EACH_FORMAT(dtype) {
        test_note("format %d", dtype);
        problem p = bags_of_lengths(LIST(0, 1, 255, 256, 257, 2, 512, 513, 1100, 0, 3), 700,
                                    dtype == TBE_FP16 ? 70 : 9, dtype);
        p.value = values[dtype % COUNT(values)];
        verify(&p);
        release_fixtures();
    }
}

/* Threads share such a bag, and such a row's gradient. */
static void one_bag_or_one_row_has_most_of_the_work(void) {
    for (int64_t rows = 2; rows <= 5002; rows += 5000) {
        for (int64_t width = 5; width <= 145; width += 140) {
            test_note("%" PRId64 " rows of width %" PRId64, rows, width);
            problem p = bags_of_lengths(LIST(2, 60000 / (width + 5) + 2000, 3), rows, width,
                                        width == 5 ? TBE_FP32 : TBE_BF16);
            p.value = rows == 2 ? random_value : tied_value;
            verify(&p);
            release_fixtures();
        }
    }
}

/* A loser is a term too, so the chunks of a hot row's gradient depend on it. The table of few rows
 * would otherwise be summed first on a CPU. */
static void hot_rows_that_sum_mean_and_max_features_share(void) {
    for (int64_t rows = 3; rows <= 3003; rows += 3000) {
        problem p = {.seed = (uint64_t)rows, .mode = rows == 3 ? TBE_ACCUMULATE : TBE_OVERWRITE};
        add_table(&p, rows, 6, TBE_POOL_MEAN);
        add_feature(&p, 0, TBE_POOL_MAX);
        add_feature(&p, 0, TBE_POOL_SUM);
        add_feature(&p, 0, TBE_POOL_MAX);
        add_table(&p, 3, 4, TBE_POOL_SUM);
        fill_batch(&p, 200, 3);
        int64_t *ids = fill_ids(&p, p.ids.count);
        for (int64_t i = 0; i < p.ids.count; i += 2) {
            ids[i] = 1;
        }
        fill_sample_weights(&p);
        verify(&p);
        micro_batches m = {0};
        add_micro_batch(&m, &p);
        verify_fused_step(begin_training(&p, TBE_ADAGRAD), &m);
        p.seed++;
        add_micro_batch(&m, &p);
        verify_fused_step(begin_training(&p, TBE_ADAGRAD), &m);
        release_fixtures();
    }
}

/* An output and a gradient of 2 MiB bypass the cache, and a large table is prefetched from. */
static void large_outputs_and_gradients(void) {
    problem p = {.starts_at_page = true};
    add_table(&p, 4200, 128, TBE_POOL_MAX);
    fill_batch(&p, 4100, 2);
    verify(&p);
}

static void a_workspace_for_too_many_winners_is_refused(void) {
    problem p = {0};
    add_table(&p, 0, TBE_MAX_WIDTH, TBE_POOL_MAX);
    const tbe_layout *layout = open_layout(&p);
    size_t bytes = 0;
    EXPECT_ERROR(tbe_workspace_bytes(layout, 1, TBE_MAX_BAGS, &bytes), TBE_TOO_LARGE,
                 "max pooling");
    EXPECT_ERROR(tbe_fused_workspace_bytes(layout, 2, 1, TBE_MAX_BAGS, &bytes), TBE_TOO_LARGE,
                 "max pooling");
}

static void random_problems(void) {
    for (uint64_t seed = 0; seed < 40; seed++) {
        test_note("seed %" PRIu64, seed);
        problem p = draw_max_problem(seed);
        p.value = seed % 4 == 0 ? extreme_value : p.value;
        p = seed % 3 == 0 ? with_fixed_bags(p) : p;
        verify(&p);
        release_fixtures();
    }
}

/* At a rate of 1, a winner that was found after an update would often be another. */
static void fused_steps_and_norms_of_random_micro_batches(void) {
    for (uint64_t seed = 100; seed < 118; seed++) {
        test_note("seed %" PRIu64, seed);
        micro_batches m = {0};
        for (problem p = draw_max_problem(seed); m.count <= (int64_t)seed % 3;) {
            add_micro_batch(&m, &p);
            p = draw_other_batch(p, random_hash(p.seed));
        }
        training *t =
            begin_training(&m.each[0]->problem, (tbe_algorithm)(seed % (TBE_ROWWISE_ADAM + 1)));
        t->optimizer.learning_rate = 1;
        verify_fused_step(t, &m);
        verify_norms(&m, seed % 2 ? new_float(-0.3F) : NULL);
        release_fixtures();
    }
}

static void an_empty_micro_batch_needs_no_upstream_memory(void) {
    problem empty = small_problem(TBE_FP32, TBE_POOL_MAX);
    problem full = empty;
    fill_batch(&empty, 0, 0);
    fill_batch(&full, 3, 200); /* so that a row has many uses, of which few win */
    for (int empty_at = 0; empty_at < 2; empty_at++) {
        micro_batches m = {0};
        for (int i = 0; i < 2; i++) {
            add_micro_batch(&m, i == empty_at ? &empty : &full);
        }
        m.each[empty_at]->upstream.data = NULL;
        verify_fused_step(begin_training(&full, TBE_SGD), &m);
        verify_norms(&m, NULL);
    }
}

/* Row 2 wins every column of the first bag, and row 1 those of the second. */
static problem two_bags(void) {
    static const int64_t ids[] = {0, 2, 1, 0};
    static const int64_t offsets[] = {0, 2, 4};
    problem p = small_problem(TBE_FP32, TBE_POOL_MAX);
    p.ids = (int_list){ids, COUNT(ids)};
    p.offsets = (int_list){offsets, COUNT(offsets)};
    return p;
}

static void an_infinite_gradient_stops_a_step_and_names_the_winner(void) {
    const problem p = two_bags();
    micro_batches m = {0};
    set_upstream(add_micro_batch(&m, &p), 1, INFINITY);
    training *t = begin_training(&p, TBE_ADAGRAD);
    const training *before = copy_training(t, t->layout);
    EXPECT_ERROR(run_fused_step(t, &m), TBE_NOT_FINITE, "row 2");
    EXPECT(same_training(t, before));
}

static void a_row_that_wins_nothing_is_still_touched(void) {
    const problem p = two_bags();
    micro_batches m = {0};
    fixture *f = add_micro_batch(&m, &p);
    training *t = begin_training(&p, TBE_ADAMW);
    EXPECT_OK(run_fused_step(t, &m));
    EXPECT(weight_at(t, 0, 0) < 1); /* it decays */
    EXPECT_EQUAL(weight_at(t, 0, 12), 4);

    EXPECT_OK(run_zeroing(f));
    for (int64_t i = 0; i < 12; i++) {
        EXPECT_EQUAL(get_element(f->gradients.tables.data, TBE_FP32, i), 0);
    }
    EXPECT(is_untouched((char *)f->gradients.tables.data + 48, 16));
}

static void bad_ids_get_the_report_of_a_sum(void) {
    tbe_status (*const passes[])(fixture *) = {run_forward, run_backward, run_zeroing};
    int64_t refusals = 0;
    for (uint64_t seed = 200; seed < 216; seed++) {
        test_note("seed %" PRIu64, seed);
        uint64_t state = ~seed;
        problem p = draw_max_problem(seed);
        spoil(&p.ids, &state, 3);
        fixture *f = open_fixture(&p);
        for (int64_t feature = 0; feature < p.num_features; feature++) {
            p.features[feature].pooling = TBE_POOL_SUM;
        }
        fixture *summed = clone_fixture(f);
        use_layout(summed, open_portable_layout(&p));
        for (int64_t i = 0; i < COUNT(passes); i++) {
            EXPECT_EQUAL(passes[i](f), passes[i](summed));
            EXPECT(memcmp(&f->report, &summed->report, sizeof f->report) == 0);
        }
        if (f->report.status != TBE_OK) {
            EXPECT(memcmp(f->gradients.tables.data, f->old_gradient, f->gradients.tables.bytes) ==
                   0);
            refusals++;
        }
        release_fixtures();
    }
    EXPECT(refusals > 3);
}

static void a_gradient_without_the_weights_is_refused(void) {
    const problem p = two_bags();
    micro_batches m = {0};
    fixture *valid = add_micro_batch(&m, &p);
    valid->gradients.sample_weights = NULL;
    valid->gradients.num_sample_weights = 0;
    EXPECT_CALL_ERROR(valid, run_backward, f.weights = (tbe_buffer){0}, TBE_INVALID_ARGUMENT,
                      "weights");
    training *t = begin_training(&p, TBE_SGD);
    fit_context(t, &m);
    EXPECT_ERROR(tbe_gradient_norms(t->layout, m.list, 1, NULL, guarded_alloc(sizeof(tbe_norms)),
                                    &t->context),
                 TBE_INVALID_ARGUMENT, "tbe_gradient_norms_with_weights");
}

const test_case max_pooling_cases[] = {
    CASE(the_first_nan_wins_and_else_the_first_of_the_largest),
    CASE(every_format_at_widths_around_each_vector_and_tile),
    CASE(bags_of_any_length),
    CASE(one_bag_or_one_row_has_most_of_the_work),
    CASE(hot_rows_that_sum_mean_and_max_features_share),
    CPU_CASE(large_outputs_and_gradients),
    CPU_CASE(a_workspace_for_too_many_winners_is_refused),
    CASE(random_problems),
    CASE(fused_steps_and_norms_of_random_micro_batches),
    CASE(an_empty_micro_batch_needs_no_upstream_memory),
    CASE(an_infinite_gradient_stops_a_step_and_names_the_winner),
    CASE(a_row_that_wins_nothing_is_still_touched),
    CASE(bad_ids_get_the_report_of_a_sum),
    CASE(a_gradient_without_the_weights_is_refused),
    {0},
};
