/* The CPU forward's short cuts (src/cpu/forward), and each point at which they hand bags over to
 * the general route. A block of more than 32 bags is pooled directly. */
#include <stdatomic.h>

#include "cpu/forward/routes.h"
#include "support/fixture.h"

enum { DIRECT_BAGS = 37, MOST_SMALL_BAGS = 32 };

/* The bags that each route has taken. The linker sends the library's calls of the routes through
 * the wrappers below, so the library itself counts nothing. */
static struct {
    _Atomic int64_t small;
    _Atomic int64_t direct;
    _Atomic int64_t listed;
    _Atomic int64_t largest_group; /* in small blocks; exact on one thread */
} taken;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
__typeof__(tbe_list_small_blocks) __real_tbe_list_small_blocks, __wrap_tbe_list_small_blocks;
__typeof__(tbe_pool_directly) __real_tbe_pool_directly, __wrap_tbe_pool_directly;
__typeof__(tbe_list_slice) __real_tbe_list_slice, __wrap_tbe_list_slice;

int64_t __wrap_tbe_list_small_blocks(const tbe_forward_pass *pass, int64_t first, int64_t end,
                                     tbe_sum_list *list) {
    const int64_t blocks = __real_tbe_list_small_blocks(pass, first, end, list);
    taken.small += tbe_block_first_bag(pass->lookup, first + blocks) -
                   tbe_block_first_bag(pass->lookup, first);
    taken.largest_group = tbe_max(taken.largest_group, blocks);
    return blocks;
}

int64_t __wrap_tbe_pool_directly(const tbe_forward_pass *pass, const tbe_slice *slice) {
    const int64_t next_bag = __real_tbe_pool_directly(pass, slice);
    taken.direct += next_bag - slice->first_bag;
    return next_bag;
}

void __wrap_tbe_list_slice(tbe_forward_pass *pass, const tbe_slice *slice, tbe_sum_list *list) {
    taken.listed += slice->end_bag - slice->first_bag;
    __real_tbe_list_slice(pass, slice, list);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* The bags that the two short cuts should take. The general route should take all the others. */
typedef struct short_cuts {
    int64_t small;
    int64_t direct;
} short_cuts;

/* For blocks of `batch` bags each, where nothing but their size decides. */
static short_cuts by_block_size(int64_t batch, int64_t bags) {
    return batch <= MOST_SMALL_BAGS ? (short_cuts){.small = bags} : (short_cuts){.direct = bags};
}

static fixture *verify_routes(const problem *p, short_cuts expected) {
    fixture *f = verify(p);
    if (strcmp(tbe_backend_name(f->layout), "portable") == 0) {
        expected.direct = 0; /* it has no kernel for that route */
    }
    taken.small = taken.direct = taken.listed = taken.largest_group = 0;
    EXPECT_OK(run_forward(f));
    EXPECT_EQUAL(taken.small, expected.small);
    EXPECT_EQUAL(taken.direct, expected.direct);
    EXPECT_EQUAL(taken.listed, num_bags(p) - expected.small - expected.direct);
    return f;
}

static void verify_and_release(const problem *p, short_cuts expected) {
    verify_routes(p, expected);
    release_fixtures();
}

typedef struct shape {
    int64_t rows;
    int64_t width;
    int64_t batch;
    int64_t length;
} shape;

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
        FOR_EACH_FORMAT(dtype) {
            /* The kernel's vectors and tiles overlap, and cannot start within a byte. */
            const bool ends_within_byte = dtype == TBE_INT4 && width % 2 == 1;
            /* Single ids with an FP32 output have a loop of their own. */
            for (int64_t length = 1; length <= 2; length++) {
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
                verify_and_release(&p, (short_cuts){.direct = ends_within_byte ? 0 : DIRECT_BAGS});
            }
        }
    }
}

/* The ids end at a guard page, so a prefetch that reads one too many faults. */
static void prefetching_stops_at_the_last_id(void) {
    static const shape shapes[] = {
        {50, 16, 128, 1}, {50, 48, 128, 1}, {50, 49, 125, 1}, {50, 128, 48, 1}, {9, 800, 33, 1}};
    for (const shape *s = shapes; s < shapes + COUNT(shapes); s++) {
        for (int64_t batch = s->batch - 1; batch <= s->batch + 1; batch++) {
            problem p = {.dtype = TBE_FP16, .seed = (uint64_t)batch};
            test_note("width %" PRId64 ", batch %" PRId64, s->width, batch);
            add_table(&p, s->rows, s->width, batch == s->batch ? TBE_POOL_SUM : TBE_POOL_MEAN);
            fill_batch(&p, batch, s->length);
            fill_sample_weights(&p);
            verify_routes(&p, by_block_size(batch, batch));
            p.dtype = s->width % 2 || batch % 2 ? TBE_INT8 : TBE_INT4;
            verify_and_release(&p, by_block_size(batch, batch));
        }
    }
}

static void as_many_ids_as_bags_need_not_be_one_each(void) {
    for (int64_t moved = 1; moved < DIRECT_BAGS; moved += 7) {
        problem p = {.dtype = TBE_FP16, .offsets_32bit = moved % 2};
        add_table(&p, 50, 16, TBE_POOL_MEAN);
        fill_batch(&p, DIRECT_BAGS, 1);
        ((int64_t *)p.offsets.at)[moved]++;
        verify_and_release(&p, (short_cuts){.direct = DIRECT_BAGS});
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
                const int64_t before_long_bag = lengths[i] > 256 ? bag : DIRECT_BAGS;
                verify_and_release(&p,
                                   (short_cuts){.direct = p.ids.count < 16 ? 0 : before_long_bag});
            }
        }
    }
}

/* A prefetch meets the bad id before the check does. A small block is handed over whole, and a
 * larger one from the bad id's bag on. */
static void bad_ids_are_handed_over(void) {
    static const int64_t bad_ids[] = {-1, 50, INT64_MAX, INT64_MIN, INT64_C(1) << 32};
    static const shape shapes[] = {
        {50, 16, 200, 1}, {50, 200, DIRECT_BAGS, 3}, {50, 16, 1, 3}, {50, 16, 4, 2}};
    for (int64_t s = 0; s < COUNT(shapes); s++) {
        for (int64_t i = 0; i < COUNT(bad_ids); i++) {
            problem p = {.on_bad_id = TBE_SKIP_BAD_IDS};
            for (int t = 0; t < 3; t++) {
                add_table(&p, shapes[s].rows, shapes[s].width, TBE_POOL_MEAN);
                set_dtype(&p, t, (tbe_dtype)((s + t) % NUM_FORMATS));
            }
            int64_t *ids = fill_uneven_batch(&p, shapes[s].batch, shapes[s].length, -1, 0);
            const int64_t position = (p.ids.count - 1) * i / (COUNT(bad_ids) - 1);
            ids[position] = bad_ids[i];
            const int64_t batch = shapes[s].batch;
            const int64_t sample = position / shapes[s].length % batch;
            const int64_t handed_over = batch <= MOST_SMALL_BAGS ? batch : batch - sample;
            fixture *f = verify_routes(&p, by_block_size(batch, num_bags(&p) - handed_over));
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
        int64_t largest[3]; /* the blocks in a group, as the second bag gets 0, 1 and 2 extra ids */
    } groups[] = {{3, 32, 1, {3, 3, 3}}, {3, 33, 1, {0, 0, 0}}, {3, 1, 255, {2, 2, 1}},
                  {8, 32, 0, {8, 8, 8}}, {9, 32, 1, {8, 8, 8}}, {5, 2, 64, {4, 3, 3}}};
    for (int64_t g = 0; g < COUNT(groups); g++) {
        for (int64_t extra = 0; extra <= 2; extra++) {
            problem p = {.ids_32bit = extra == 1};
            for (int64_t t = 0; t < groups[g].tables; t++) {
                add_table(&p, 7, 8 + t % 2 * 13, t % 3 ? TBE_POOL_SUM : TBE_POOL_MEAN);
                set_dtype(&p, t, (tbe_dtype)((g + t) % NUM_FORMATS));
            }
            fill_uneven_batch(&p, groups[g].batch, groups[g].length, 1, groups[g].length + extra);
            fill_sample_weights(&p);
            const int64_t too_long = groups[g].length + extra > 256;
            verify_and_release(&p, by_block_size(groups[g].batch, num_bags(&p) - too_long));
            EXPECT_EQUAL(taken.largest_group, groups[g].largest[extra]);
        }
    }
}

static void a_padded_table_takes_the_short_cuts(void) {
    for (int64_t batch = 2; batch <= 2 + DIRECT_BAGS; batch += DIRECT_BAGS) {
        problem p = {.dtype = TBE_FP16};
        for (int t = 0; t < 5; t++) {
            add_table(&p, 3, 16, TBE_POOL_MEAN);
        }
        set_padding(&p, 2, 1);
        fill_batch(&p, batch, 6);
        verify_and_release(&p, by_block_size(batch, 5 * batch));
    }
}

/* Padding is dropped a window at a time, which ends at a number of ids or of bags. A later window
 * still hands a long bag over, or a bad id. Some of those have the low half of a row, or of the
 * padding id. */
static void padded_bags_are_pooled_in_windows(void) {
    static const int64_t last_ids[] = {0, -1, 50, INT64_C(1) << 32, (INT64_C(1) << 32) + 7};
    for (int64_t length = 1; length <= 9; length += 8) {
        for (int64_t i = 0; i <= COUNT(last_ids); i++) {
            const bool ends_with_long_bag = i == COUNT(last_ids);
            const int64_t batch = 2 * (int64_t)TBE_WINDOW_IDS / length + i;
            problem p = {.dtype = (tbe_dtype)(i % NUM_FORMATS), .on_bad_id = TBE_SKIP_BAD_IDS};
            test_note("length %" PRId64 ", case %" PRId64, length, i);
            add_table(&p, 50, 8, TBE_POOL_MEAN);
            set_padding(&p, 0, 7);
            int64_t *ids =
                fill_uneven_batch(&p, batch, length, ends_with_long_bag ? batch - 1 : -1, 257);
            ids[0] = 7;
            ids[p.ids.count - 1] = last_ids[i % COUNT(last_ids)];
            if (i % 2) {
                fill_sample_weights(&p);
            }
            verify_and_release(&p, (short_cuts){.direct = batch - (i > 0)});
        }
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

/* The kernel takes 512 of them at a time. The second feature's padding is in its last bag. */
static void fixed_length_bags_take_the_short_cuts(void) {
    static const int64_t batches[] = {MOST_SMALL_BAGS, MOST_SMALL_BAGS + 1, 512, 513, 1100};
    for (int64_t i = 0; i < COUNT(batches); i++) {
        const int64_t batch = batches[i];
        problem p = {0};
        add_table(&p, 900, 16, TBE_POOL_SUM);
        add_table(&p, 900, 16, TBE_POOL_MEAN);
        add_table(&p, 5, 16, TBE_POOL_MEAN);
        set_padding(&p, 2, 0);
        set_padding(&p, 1, -1);
        fill_fixed_bags(&p, batch, LIST(1, 8, 3))[9 * batch - 1] = -1;
        verify_and_release(&p, by_block_size(batch, 3 * batch));
    }
}

const test_case forward_routes_cases[] = {
    CASE(every_width_is_pooled_directly),
    CASE(prefetching_stops_at_the_last_id),
    CASE(as_many_ids_as_bags_need_not_be_one_each),
    CASE(unusual_bags_are_handed_over),
    CASE(bad_ids_are_handed_over),
    CASE(small_blocks_are_grouped_while_they_fit),
    CASE(a_padded_table_takes_the_short_cuts),
    CASE(padded_bags_are_pooled_in_windows),
    CASE(more_threads_than_shares),
    CASE(fixed_length_bags_take_the_short_cuts),
    {0},
};
