/* What an optimizer step computes. */
#include <math.h>
#include <string.h>

#include "support/failing_system.h"
#include "support/hostile_mode.h"
#include "support/training.h"

/* Widths round each vector, group and tile size, and tables at odd bytes. */
static problem mixed_tables(tbe_dtype dtype, tbe_dtype gradient_dtype, int64_t rows) {
    static const int64_t widths[] = {1, 3, 8, 13, 65, 127, 128, 129, 300};
    problem p = {.dtype = dtype, .gradient_dtype = gradient_dtype, .value = random_value};
    for (int64_t t = 0; t < COUNT(widths); t++) {
        add_table(&p, t == 2 ? 0 : rows, widths[t], TBE_POOL_SUM);
    }
    p.tables[4].flags = TBE_HAS_BYTE_OFFSET;
    p.tables[4].byte_offset = 100 * rows + 1;
    return p;
}

typedef struct exact_weight {
    double value;
    double mean;
    double square;
} exact_weight;

/* The documented formulas in FP64, for one row. */
static void exact_step(const tbe_optimizer *o, int step, const float *gradient, exact_weight *w,
                       int64_t width) {
    const bool decouples = is_adam(o->algorithm) || (o->flags & TBE_DECOUPLED_DECAY);
    const double penalty = decouples ? 0 : o->weight_decay;
    double mean_square = 0;
    for (int64_t i = 0; i < width; i++) {
        mean_square += pow(gradient[i] + penalty * w[i].value, 2) / (double)width;
    }
    for (int64_t i = 0; i < width; i++, w++) {
        const double g = gradient[i] + penalty * w->value;
        const double square = is_rowwise(o->algorithm) ? mean_square : g * g;
        w->value *= decouples ? 1 - o->learning_rate * o->weight_decay : 1;
        if (o->algorithm == TBE_SGD) {
            w->value -= o->learning_rate * g;
        } else if (!is_adam(o->algorithm)) {
            w->square += square;
            w->value -= o->learning_rate * g / (sqrt(w->square) + 1e-10);
        } else {
            w->mean = 0.9 * w->mean + 0.1 * g;
            w->square = 0.999 * w->square + 0.001 * square;
            w->value -= o->learning_rate * w->mean / (1 - pow(0.9, step)) /
                        (sqrt(w->square / (1 - pow(0.999, step))) + 1e-8);
        }
    }
}

typedef enum decay_kind { USUAL_DECAY, L2_DECAY, DECOUPLED_DECAY } decay_kind;

static void set_decay(training *t, decay_kind kind) {
    if (kind != USUAL_DECAY) {
        t->optimizer.weight_decay = 0.3;
        t->optimizer.flags |= kind == DECOUPLED_DECAY ? TBE_DECOUPLED_DECAY : 0;
    }
}

static void follow_the_formulas(tbe_algorithm algorithm, decay_kind decay, bool is_sparse,
                                int steps) {
    const problem p = mixed_tables(TBE_FP32, TBE_FP32, 3);
    training *t = begin_training(&p, algorithm);
    set_decay(t, decay);
    const tbe_gradients dense = t->gradients;
    const float *g = dense.tables.data;
    exact_weight *exact =
        guarded_sparse(table_start_element(&p, p.num_tables) * (int64_t)sizeof *exact);
    for (int step = 1; step <= steps; step++) {
        draw_gradient(t, (uint64_t)step, 2);
        t->gradients = is_sparse ? sparse_form(t) : dense;
        for (int64_t table = 0, at = 0; table < p.num_tables; table++) {
            const int64_t width = p.tables[table].width;
            for (int64_t row = 0; row < p.tables[table].rows; row++, at += width) {
                for (int64_t i = 0; i < width && step == 1; i++) {
                    exact[at + i].value = weight_at(t, table, row * width + i);
                }
                if (!is_sparse || g[at] != 0) {
                    exact_step(&t->optimizer, step, g + at, exact + at, width);
                }
            }
        }
        EXPECT_OK(run_step(t));
        t->gradients = dense;
    }
    EXPECT_EQUAL(steps_taken(t), steps);
    for (int64_t table = 0; table < p.num_tables; table++) {
        for (int64_t i = 0; i < p.tables[table].rows * p.tables[table].width; i++, exact++) {
            /* A step rounds a weight up to three times, and each update is below 1. */
            const double bound = 3 * steps * spacing_at(TBE_FP32, fabs(exact->value) + 1) / 2;
            EXPECT_THAT(fabs(weight_at(t, table, i) - exact->value) <= bound, "%.9g is not %.9g",
                        weight_at(t, table, i), exact->value);
        }
    }
}

static void a_hundred_steps_follow_the_formulas_in_fp64(void) {
    FOR_EACH_ALGORITHM (algorithm) {
        for (int is_sparse = 0; is_sparse < 2; is_sparse++) {
            test_note("algorithm %d, sparse %d", algorithm, is_sparse);
            follow_the_formulas(algorithm, USUAL_DECAY, is_sparse, 100);
            release_fixtures();
        }
    }
}

static void both_kinds_of_decay_follow_the_formulas_in_fp64(void) {
    for (tbe_algorithm algorithm = TBE_SGD; algorithm <= TBE_ROWWISE_ADAGRAD; algorithm++) {
        for (int variant = 0; variant < 4; variant++) {
            test_note("algorithm %d, variant %d", algorithm, variant);
            follow_the_formulas(algorithm, variant / 2 ? DECOUPLED_DECAY : L2_DECAY, variant % 2,
                                10);
            release_fixtures();
        }
    }
}

/* Each step starts the others from a copy, as a resumed run would. */
static void expect_same_on_every_path(const problem *p, tbe_algorithm algorithm, uint64_t seed) {
    training *t = begin_training(p, algorithm);
    t->optimizer.seed = seed;
    t->optimizer.rounding = seed % 3 == 0 ? TBE_ROUND_NEAREST : TBE_ROUND_STOCHASTIC;
    t->optimizer.gradient_scale = new_float(0.3F);
    set_decay(t, (decay_kind)(seed / 4 % 3));
    const tbe_gradients dense = t->gradients;
    for (uint64_t step = 0; step < 3; step++) {
        draw_gradient(t, seed + step, 2);
        t->gradients = step == 1 ? sparse_form(t) : dense;
        training *portable = copy_training(t, open_portable_layout(p));
        portable->context.pool = open_pool(step == 0 ? 2 : 7);
        EXPECT(same_training(t, portable));
        EXPECT_OK(run_step(portable));
        EXPECT(!same_training(t, portable));
        EXPECT_OK(run_step(t));
        EXPECT(same_training(t, portable));
        t->gradients = dense;
    }
    release_fixtures();
}

static void every_path_and_thread_count_gives_the_same_bits(void) {
    uint64_t seed = 0;
    FOR_EACH_ALGORITHM (algorithm) {
        FOR_EACH_DTYPE (dtype) {
            for (int variant = 0; variant < 4; variant++, seed++) {
                test_note("algorithm %d, dtype %d, variant %d", algorithm, dtype, variant);
                problem p = mixed_tables(dtype, variant % 2 ? dtype : TBE_FP32, variant ? 9 : 200);
                p.exponent_shift = variant == 2 ? -16 : 0; /* FP16 subnormals */
                expect_same_on_every_path(&p, algorithm, seed);
            }
        }
    }
    /* The widest table decides how many lanes a GPU gives each row. */
    for (int64_t width = 1; width <= 70; width += 1 + width / 8) {
        problem p = {.dtype = TBE_FP16, .value = random_value};
        add_table(&p, 70, width, TBE_POOL_SUM);
        add_table(&p, 5, (width + 1) / 2, TBE_POOL_SUM);
        expect_same_on_every_path(&p, TBE_ROWWISE_ADAGRAD, 1);
    }
}

static void a_sparse_step_is_a_dense_one_but_for_the_adams_other_rows(void) {
    FOR_EACH_ALGORITHM (algorithm) {
        const problem p = mixed_tables(TBE_FP16, TBE_FP32, 6);
        training *dense = begin_training(&p, algorithm);
        draw_gradient(dense, 1, 1);
        EXPECT_OK(run_step(dense));
        draw_gradient(dense, 2, 3);
        const training *before = copy_training(dense, dense->layout);
        training *sparse = copy_training(dense, dense->layout);
        sparse->gradients = sparse_form(dense);
        EXPECT_OK(run_step(dense));
        EXPECT_OK(run_step(sparse));
        EXPECT_EQUAL(same_training(dense, sparse), !is_adam(algorithm));
        for (int64_t table = 0, at = 0, row = -1; is_adam(algorithm) && table < p.num_tables;
             table++) {
            for (int64_t i = 0; i < p.tables[table].rows * p.tables[table].width; i++, at++) {
                const int64_t row_start = at - i % p.tables[table].width;
                row += at == row_start;
                const int64_t square = is_rowwise(algorithm) ? row : at;
                const bool is_touched =
                    get_element(dense->gradients.tables.data, TBE_FP32, row_start) != 0;
                const training *like = is_touched ? dense : before;
                EXPECT_EQUAL(weight_at(sparse, table, i), weight_at(like, table, i));
                EXPECT_EQUAL(get_element(sparse->optimizer.momentum.data, TBE_FP32, at),
                             get_element(like->optimizer.momentum.data, TBE_FP32, at));
                EXPECT_EQUAL(get_element(sparse->optimizer.squares.data, TBE_FP32, square),
                             get_element(like->optimizer.squares.data, TBE_FP32, square));
            }
        }
    }
}

/* SGD at a rate of 1, with each weight of one row at `weight`. */
static training *constant_training(tbe_dtype dtype, int64_t width, double weight, double gradient) {
    problem p = {.dtype = dtype, .value = counting_value};
    add_table(&p, 1, width, TBE_POOL_SUM);
    training *t = begin_training(&p, TBE_SGD);
    t->optimizer.learning_rate = 1;
    for (int64_t i = 0; i < width; i++) {
        set_element(t->weights.data, dtype, i, weight);
        set_element(t->gradients.tables.data, TBE_FP32, i, gradient);
    }
    return t;
}

static void expect_small_updates_to_add_up(tbe_dtype dtype, double start, int steps,
                                           int64_t width) {
    const double spacing = spacing_at(dtype, start);
    training *t = constant_training(dtype, width, start, -spacing / 100);
    for (int step = 0; step < steps; step++) {
        EXPECT_OK(run_step(t));
    }
    double sum = 0;
    double squares = 0;
    for (int64_t i = 0; i < width; i++) {
        const double moved = (weight_at(t, 0, i) - start) / spacing;
        sum += moved;
        squares += moved * moved;
    }
    const double mean = sum / (double)width;
    EXPECT_THAT(fabs(mean / (steps * 0.01) - 1) < 0.02, "from %g they moved %g steps", start, mean);
    /* As independent draws would: noise that repeats across elements or steps fails this. */
    const double variance = (squares / (double)width - mean * mean) / (steps * 0.01 * 0.99);
    EXPECT_THAT(fabs(variance - 1) < 0.25, "the variance is %g of a binomial's", variance);
}

static void ten_thousand_hundredths_of_a_step_add_up(void) {
    expect_small_updates_to_add_up(TBE_FP16, 1, 10000, 512);
    expect_small_updates_to_add_up(TBE_FP16, 0x1p-24, 10000, 512);
}

static void rounding_is_unbiased_in_every_range(void) {
    static const struct {
        tbe_dtype dtype;
        double start;
    } cases[] = {{TBE_FP16, 1}, {TBE_FP16, -1.5},     {TBE_FP16, 60000},
                 {TBE_FP16, 0}, {TBE_FP16, -0x1p-23}, {TBE_FP16, 0x1p-14 - 0x1p-24},
                 {TBE_BF16, 1}, {TBE_BF16, -3},       {TBE_BF16, 0x1p-130}};
    for (int64_t i = 0; i < COUNT(cases); i++) {
        expect_small_updates_to_add_up(cases[i].dtype, cases[i].start, 50, 1 << 17);
        release_fixtures();
    }
}

static void noise_follows_the_seed_and_nearest_has_none(void) {
    training *t = constant_training(TBE_FP16, 256, 1, -0x1p-12);
    training *other = copy_training(t, t->layout);
    training *nearest = copy_training(t, t->layout);
    other->optimizer.seed = UINT64_C(1) << 40;
    nearest->optimizer.rounding = TBE_ROUND_NEAREST;
    EXPECT(run_step(t) == TBE_OK && run_step(other) == TBE_OK && run_step(nearest) == TBE_OK);
    EXPECT(!same_training(t, other));
    for (int64_t i = 0; i < 256; i++) {
        EXPECT(weight_at(t, 0, i) == 1 || weight_at(t, 0, i) == 1 + 0x1p-10);
        EXPECT_EQUAL(weight_at(nearest, 0, i), 1);
    }
}

/* Each weight lies halfway, so it is a coin. A pair at a given distance should agree half the time.
 */
static void neighbours_noise_is_uncorrelated(void) {
    enum { PAIRS = 1 << 14, FARTHEST = 256 };
    static const int64_t distances[] = {1, 2, 3, 4, 8, 16, 32, 50, 64, 128, FARTHEST};
    const training *start = constant_training(TBE_FP16, PAIRS + FARTHEST, 1, -0x1p-11);
    for (uint64_t seed = 0; seed < 32; seed++) {
        training *t = copy_training(start, start->layout);
        t->optimizer.seed = seed;
        EXPECT_OK(run_step(t));
        const uint16_t *bits = t->weights.data;
        for (int64_t k = 0; k < COUNT(distances); k++) {
            int agreements = 0;
            for (int64_t i = 0; i < PAIRS; i++) {
                agreements += bits[i] == bits[i + distances[k]];
            }
            const double correlation = 2.0 * agreements / PAIRS - 1;
            EXPECT_THAT(fabs(correlation) < 5 / sqrt(PAIRS),
                        "with seed %" PRIu64 ", the correlation at distance %" PRId64 " is %g",
                        seed, distances[k], correlation);
        }
    }
}

/* So the distances above are also those between rows. */
static void noise_goes_by_the_index_among_all_elements(void) {
    training *one_row = constant_training(TBE_FP16, 1000, 1, -0x1p-11);
    problem p = {.dtype = TBE_FP16, .value = counting_value};
    add_table(&p, 10, 50, TBE_POOL_SUM);
    add_table(&p, 100, 5, TBE_POOL_SUM);
    training *tables = copy_training(one_row, open_layout(&p));
    EXPECT(run_step(one_row) == TBE_OK && run_step(tables) == TBE_OK);
    EXPECT(same_training(one_row, tables));
}

static void a_zero_update_keeps_every_16_bit_value(void) {
    for (tbe_dtype dtype = TBE_FP16; dtype <= TBE_BF16; dtype++) {
        training *t = constant_training(dtype, 1 << 16, 0, 0);
        for (int64_t i = 0; i < 1 << 16; i++) {
            ((uint16_t *)t->weights.data)[i] = (uint16_t)i;
        }
        const training *before = copy_training(t, t->layout);
        EXPECT_OK(run_step(t));
        for (int64_t i = 0; i < 1 << 16; i++) {
            EXPECT(same_number(weight_at(t, 0, i), weight_at(before, 0, i)));
        }
    }
}

static void a_finite_weight_stays_finite(void) {
    for (tbe_dtype dtype = TBE_FP16; dtype <= TBE_BF16; dtype++) {
        for (tbe_rounding rounding = 0; rounding <= TBE_ROUND_NEAREST; rounding++) {
            const double largest = largest_finite(dtype);
            training *t = constant_training(dtype, 64, -largest, 0.9 * spacing_at(dtype, largest));
            t->optimizer.rounding = rounding;
            EXPECT_OK(run_step(t));
            for (int64_t i = 0; i < 64; i++) {
                EXPECT_EQUAL(weight_at(t, 0, i), -largest);
            }
        }
    }
}

static void idle_moments_reach_zero_and_never_a_subnormal(void) {
    const problem p = small_problem(TBE_FP32, TBE_POOL_SUM);
    training *t = begin_training(&p, TBE_ADAMW);
    float *mean = t->optimizer.momentum.data;
    *mean = 0x1p-105F;
    for (int step = 0; step < 40; step++) {
        EXPECT_OK(run_step(t));
        EXPECT(*mean == 0 || *mean >= 0x1p-110F);
    }
    EXPECT_EQUAL(*mean, 0);
}

static void rows_past_2_to_the_32_are_listed_and_updated(void) {
    const int64_t last = INT64_C(1) << 32;
    problem p = {.dtype = TBE_FP16};
    add_table(&p, last + 1, 1, TBE_POOL_SUM);
    add_table(&p, 2, 1, TBE_POOL_SUM);
    tbe_layout *layout = open_layout(&p);
    const int64_t ids[] = {last, 0, last, 1};
    const int64_t offsets[] = {0, 3, 4};
    const float ones[] = {1, 1};
    fixture f = {p,
                 layout,
                 .weights = {guarded_sparse(weights_bytes(&p)), (size_t)weights_bytes(&p), NULL},
                 .batch = {sizeof f.batch, .ids64 = guarded_copy(ids, sizeof ids), .num_ids = 4,
                           .offsets64 = guarded_copy(offsets, sizeof offsets), .num_offsets = 3},
                 .upstream = {sizeof f.upstream, TBE_FP32, guarded_copy(ones, 8), 8, 0},
                 .context = {.struct_size = sizeof f.context}};
    EXPECT_OK(tbe_workspace_bytes(layout, 4, 2, &f.context.workspace.bytes));
    f.context.workspace.data = guarded_alloc((int64_t)f.context.workspace.bytes);
    const tbe_gradients gradients = {sizeof gradients, .sparse = new_sparse_gradient(layout, 4)};
    EXPECT_OK(run_sparse_backward(&f, gradients.sparse));
    const tbe_optimizer sgd = {sizeof sgd, .learning_rate = 1,
                               .steps = {guarded_sparse(8), 8, NULL}};
    EXPECT_OK(tbe_step(layout, f.weights, &gradients, &sgd, &f.context));
    const int64_t elements[] = {0, last, last + 1, last + 2};
    const double expected[] = {-1, -2, 0, -1};
    for (int i = 0; i < 4; i++) {
        EXPECT_EQUAL(get_element(f.weights.data, TBE_FP16, elements[i]), expected[i]);
    }
}

static void a_step_allocates_nothing_and_ignores_flush_to_zero(void) {
    training *t = constant_training(TBE_FP32, 9, 0x1p-140, 0x1p-141);
    fail_request(FAIL_NONE);
    enter_hostile_mode();
    const tbe_status status = run_step(t);
    leave_hostile_mode();
    EXPECT(status == TBE_OK && requests_seen() == 0);
    EXPECT_EQUAL(weight_at(t, 0, 8), 0x1p-141);
}

const test_case optimizers_cases[] = {
    CASE(a_hundred_steps_follow_the_formulas_in_fp64),
    CASE(both_kinds_of_decay_follow_the_formulas_in_fp64),
    CASE(every_path_and_thread_count_gives_the_same_bits),
    CASE(a_sparse_step_is_a_dense_one_but_for_the_adams_other_rows),
    CPU_CASE(ten_thousand_hundredths_of_a_step_add_up),
    CPU_CASE(rounding_is_unbiased_in_every_range),
    CASE(noise_follows_the_seed_and_nearest_has_none),
    CASE(neighbours_noise_is_uncorrelated),
    CASE(noise_goes_by_the_index_among_all_elements),
    CASE(a_zero_update_keeps_every_16_bit_value),
    CASE(a_finite_weight_stays_finite),
    CASE(idle_moments_reach_zero_and_never_a_subnormal),
    CASE(rows_past_2_to_the_32_are_listed_and_updated),
    CPU_CASE(a_step_allocates_nothing_and_ignores_flush_to_zero),
    {0},
};
