/* The CPU forward's short cuts (src/cpu/forward), and each point at which they hand bags over to
 * the general route. A block of more than 32 bags is pooled directly. */
#include "support/shapes.h"

enum { DIRECT_BAGS = 37 };

static void verify_and_release(const problem *p) {
    verify(p);
    release_fixtures();
}

/* Bags of `length` ids, but for one. Returns the ids. */
static int64_t *fill_uneven_batch(problem *p, int64_t batch, int64_t length, int64_t odd_bag,
                                  int64_t odd_length) {
    const int64_t bags = batch * p->num_features;
    int64_t *offsets = guarded_alloc((bags + 1) * 8);
    offsets[0] = 0;
    for (int64_t bag = 0; bag < bags; bag++) {
        offsets[bag + 1] = offsets[bag] + (bag == odd_bag ? odd_length : length);
    }
    p->offsets = (int_list){offsets, bags + 1};
    p->value = random_value;
    return fill_ids(p, offsets[bags]);
}

/* Ragged, whole and overlapping vectors, in one tile and in up to three. */
static void every_width_is_pooled_directly(void) {
    uint64_t state = 1;
    for (int64_t width = 1; width <= 274; width += width < 130 || width % 16 < 2 ? 1 : 7) {
        FOR_EACH_DTYPE (dtype) {
            /* Up to 64 columns, single ids with an FP32 output have a loop of their own. */
            for (int64_t length = width <= 65 ? 1 : 2; length <= 2; length++) {
                problem p = {.dtype = dtype, .seed = (uint64_t)width};
                p.output_dtype = length == 1 ? TBE_FP32 : (tbe_dtype)random_below(&state, 3);
                p.ids_32bit = random_below(&state, 2);
                p.offsets_32bit = random_below(&state, 2);
                test_note("width %" PRId64 ", length %" PRId64 ", dtype %d", width, length, dtype);
                add_table(&p, 5, width, random_below(&state, 2) ? TBE_POOL_SUM : TBE_POOL_MEAN);
                fill_batch(&p, DIRECT_BAGS, length);
                if (random_below(&state, 2)) {
                    fill_sample_weights(&p);
                }
                verify_and_release(&p);
            }
        }
    }
}

/* The ids end at a guard page, so a prefetch that reads one too many faults. */
static void prefetching_stops_at_the_last_id(void) {
    static const shape shapes[] = {
        {50, 16, 128, 1}, {50, 48, 128, 1}, {50, 49, 125, 1}, {50, 128, 48, 1}, {9, 800, 33, 1}};
    verify_around(shapes, COUNT(shapes), (shape){.batch = 1});
}

static void as_many_ids_as_bags_need_not_be_one_each(void) {
    for (int64_t moved = 1; moved < DIRECT_BAGS; moved += 7) {
        problem p = {.dtype = TBE_FP16, .offsets_32bit = moved % 2};
        add_table(&p, 50, 16, TBE_POOL_MEAN);
        fill_batch(&p, DIRECT_BAGS, 1);
        ((int64_t *)p.offsets.at)[moved]++;
        verify_and_release(&p);
    }
}

/* Too few ids to start the kernel, and a bag too long for it. */
static void unusual_bags_are_handed_over(void) {
    static const int64_t lengths[] = {0, 15, 16, 256, 257};
    for (int64_t i = 0; i < COUNT(lengths); i++) {
        for (int64_t bag = 0; bag < DIRECT_BAGS; bag += DIRECT_BAGS / 2) {
            for (int64_t others = 0; others <= 1; others++) {
                problem p = {.dtype = TBE_FP16};
                add_table(&p, 50, 24, TBE_POOL_MEAN);
                fill_uneven_batch(&p, DIRECT_BAGS, others, bag, lengths[i]);
                verify_and_release(&p);
            }
        }
    }
}

/* A prefetch meets the bad id before the check does. */
static void bad_ids_are_handed_over(void) {
    static const int64_t bad_ids[] = {-1, 50, INT64_MAX, INT64_MIN, INT64_C(1) << 32};
    static const shape shapes[] = {
        {50, 16, 200, 1}, {50, 200, DIRECT_BAGS, 3}, {50, 16, 1, 3}, {50, 16, 4, 2}};
    for (int64_t s = 0; s < COUNT(shapes); s++) {
        for (int64_t i = 0; i < COUNT(bad_ids); i++) {
            problem p = {.dtype = TBE_FP16, .on_bad_id = TBE_SKIP_BAD_IDS};
            for (int t = 0; t < 3; t++) {
                add_table(&p, shapes[s].rows, shapes[s].width, TBE_POOL_MEAN);
            }
            int64_t *ids = fill_uneven_batch(&p, shapes[s].batch, shapes[s].length, -1, 0);
            const int64_t position = (p.ids.count - 1) * i / (COUNT(bad_ids) - 1);
            ids[position] = bad_ids[i];
            fixture *f = verify(&p);
            EXPECT_OK(run_forward(f));
            EXPECT_EQUAL(f->report.skipped_ids, 1);
            f->context.on_bad_id = TBE_REFUSE_BAD_IDS;
            EXPECT_EQUAL(run_forward(f), TBE_BAD_ID);
            EXPECT_EQUAL(f->report.position, position);
            release_fixtures();
        }
    }
}

/* A small block has at most 32 bags and 256 ids. A group has at most 256 bags and 512 ids. */
static void small_blocks_are_grouped_while_they_fit(void) {
    static const struct {
        int64_t tables, batch, length;
    } groups[] = {{3, 32, 1}, {3, 33, 1}, {3, 1, 255}, {8, 32, 0}, {9, 32, 1}, {5, 2, 64}};
    for (int64_t g = 0; g < COUNT(groups); g++) {
        for (int64_t extra = 0; extra <= 2; extra++) {
            problem p = {.dtype = TBE_BF16, .ids_32bit = extra == 1};
            for (int64_t t = 0; t < groups[g].tables; t++) {
                add_table(&p, 7, 8 + t % 2 * 13, t % 3 ? TBE_POOL_SUM : TBE_POOL_MEAN);
            }
            fill_uneven_batch(&p, groups[g].batch, groups[g].length, 1, groups[g].length + extra);
            fill_sample_weights(&p);
            verify_and_release(&p);
        }
    }
}

static void a_padded_table_between_others_takes_the_general_route(void) {
    for (int64_t batch = 2; batch <= 2 + DIRECT_BAGS; batch += DIRECT_BAGS) {
        problem p = {.dtype = TBE_FP16};
        for (int t = 0; t < 5; t++) {
            add_table(&p, 3, 16, TBE_POOL_MEAN);
        }
        set_padding(&p, 2, 1);
        fill_batch(&p, batch, 6);
        verify_and_release(&p);
    }
}

/* Threads beyond the 32nd start on another's share of the tasks. */
static void more_threads_than_shares(void) {
    problem p = {.dtype = TBE_FP16};
    add_table(&p, 50, 256, TBE_POOL_SUM);
    fill_batch(&p, 200, 60);
    const fixture *expected = verify(&p);
    for (int64_t threads = 31; threads <= 33; threads++) {
        loop_log log = {0};
        fixture *f = clone_fixture(expected);
        f->context.parallel_for = run_tasks_reversed;
        f->context.parallel_for_user = &log;
        f->context.num_threads = threads;
        run_both(f);
        EXPECT_EQUAL(log.widest, threads);
        expect_same_results(f, expected);
    }
}

const test_case forward_routes_cases[] = {
    CASE(every_width_is_pooled_directly),
    CASE(prefetching_stops_at_the_last_id),
    CASE(as_many_ids_as_bags_need_not_be_one_each),
    CASE(unusual_bags_are_handed_over),
    CASE(bad_ids_are_handed_over),
    CASE(small_blocks_are_grouped_while_they_fit),
    CASE(a_padded_table_between_others_takes_the_general_route),
    CASE(more_threads_than_shares),
    {0},
};
