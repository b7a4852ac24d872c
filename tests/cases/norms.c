/* The norms of a gradient that is never stored. */
#include <math.h>

#include "support/micro_batches.h"

static void random_gradients_have_the_same_norms_on_every_path(void) {
    for (uint64_t seed = 0; seed < 40; seed++) {
        test_note("seed %" PRIu64, seed);
        const micro_batches m = draw_micro_batches(seed, 1 + (int64_t)seed % 3);
        verify_norms(&m, seed % 2 ? new_float(-0.3F) : NULL);
        release_fixtures();
    }
}

/* With one row, the order of its squares shows in the last bit. */
static void single_rows_of_each_width(void) {
    for (int64_t width = 1; width < 10000; width += 1 + width / 4) {
        test_note("width %" PRId64, width);
        problem p = {.seed = (uint64_t)width};
        add_table(&p, 1, width, TBE_POOL_SUM);
        fill_batch(&p, 2, 1);
        micro_batches m = {0};
        add_micro_batch(&m, &p);
        verify_norms(&m, NULL);
        release_fixtures();
    }
}

/* Rows 1 and 3 of width 3, whose gradients are these two values and zeros. */
static micro_batches two_values(double first, double second) {
    static const int64_t ids[] = {1, 3};
    static const int64_t offsets[] = {0, 1, 2};
    problem p = {.ids = {ids, 2}, .offsets = {offsets, 3}, .value = counting_value};
    add_table(&p, 4, 3, TBE_POOL_SUM);
    micro_batches m = {0};
    fixture *f = add_micro_batch(&m, &p);
    for (int64_t i = 0; i < 6; i++) {
        set_upstream(f, i, i == 0 ? first : i == 5 ? second : 0);
    }
    return m;
}

static void known_and_extreme_values(void) {
    static const struct {
        double first, second;
        float scale;
        double l2, largest;
    } cases[] = {{3, -4, 1, 5, 4},
                 {3, -4, -2, 10, 8},
                 {3, -4, 0, 0, 0},
                 {0, -0.0, 1, 0, 0},
                 {0x3p-74, 0x4p-74, 1, 0x5p-74, 0x4p-74}, /* the squares are subnormal */
                 {0x3p61, 0x4p61, 1, 0x5p61, 0x4p61},
                 {0x3p62, 0x3p62, 1, INFINITY, 0x3p62}, /* each square is finite */
                 {1, 0x1p100, 1, INFINITY, 0x1p100},
                 {0x3p100, 0x4p100, 0x1p-100F, 5, 4},
                 {1, -INFINITY, 1, INFINITY, INFINITY},
                 {NAN, INFINITY, 1, NAN, NAN},
                 {1, -NAN, 1, NAN, NAN},
                 {1, 1, NAN, NAN, NAN},
                 {1, 0, INFINITY, NAN, NAN},
                 {1, 1, -INFINITY, NAN, NAN}};
    for (int64_t i = 0; i < COUNT(cases); i++) {
        test_note("case %" PRId64, i);
        const micro_batches m = two_values(cases[i].first, cases[i].second);
        training *t = begin_training(&m.each[0]->problem, TBE_SGD);
        t->optimizer.gradient_scale = new_float(cases[i].scale);
        const tbe_norms norms = measure_norms(t, &m);
        EXPECT_THAT(same_number(norms.l2, cases[i].l2) &&
                        same_number(norms.largest, cases[i].largest),
                    "they are %a and %a", norms.l2, norms.largest);
    }
}

/* The columns that fill a vector up are zeros, which an infinite factor makes NaN. */
static void an_infinity_makes_no_nan_past_the_last_column(void) {
    problem p = {.value = counting_value};
    add_table(&p, 1, 5, TBE_POOL_SUM);
    fill_batch(&p, 1, 1);
    p.sample_weights = new_float(INFINITY);
    micro_batches m = {0};
    add_micro_batch(&m, &p);
    const tbe_norms norms = measure_norms(begin_training(&p, TBE_SGD), &m);
    EXPECT(norms.l2 == INFINITY && norms.largest == INFINITY);
}

static void a_bad_batch_leaves_the_norms_as_they_were(void) {
    micro_batches m = two_values(3, 4);
    problem p = m.each[0]->problem;
    p.ids = LIST(1, 4);
    add_micro_batch(&m, &p);
    training *t = begin_training(&p, TBE_SGD);
    tbe_norms *norms = guarded_copy(&(tbe_norms){-1, -2}, sizeof *norms);
    EXPECT_ERROR(run_norms(t, &m, norms), TBE_BAD_ID, "bad id 4 at position 1");
    EXPECT(norms->l2 == -1 && norms->largest == -2);
}

const test_case norms_cases[] = {
    CASE(random_gradients_have_the_same_norms_on_every_path),
    CASE(single_rows_of_each_width),
    CASE(known_and_extreme_values),
    CASE(an_infinity_makes_no_nan_past_the_last_column),
    CASE(a_bad_batch_leaves_the_norms_as_they_were),
    {0},
};
