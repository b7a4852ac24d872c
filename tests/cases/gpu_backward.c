/* The CUDA backward, on both sides of each size at which it changes course. */
#include "support/gpu_size.h"
#include "support/shapes.h"

/* Rows with these many terms follow each other in the sorted list, shifted against its tiles. */
static void rows_against_tiles_and_slots(void) {
    static const int64_t terms[] = {257, 257, 1,   256,  258,  127, 512, 513,
                                    2,   255, 129, 4097, 4353, 1,   257};
    static const int64_t shifts[] = {0, 1, 126, 127, 128, 254, 255};
    for (int64_t i = 0; i < COUNT(shifts); i++) {
        problem p = {.dtype = TBE_FP16,
                     .output_dtype = (tbe_dtype)(i % 3),
                     .mode = (tbe_gradient_mode)(i % 2)};
        add_table(&p, COUNT(terms) + 1, 9, TBE_POOL_MEAN);
        int64_t *ids = guarded_alloc((int64_t)12000 * 8);
        int64_t count = 0;
        uint64_t state = 1;
        for (int64_t row = 0; row <= COUNT(terms); row++) {
            for (int64_t n = row == 0 ? shifts[i] : terms[row - 1]; n > 0; n--, count++) {
                const int64_t other = random_below(&state, count + 1);
                ids[count] = ids[other];
                ids[other] = row;
            }
        }
        fill_batch(&p, count, 1);
        p.ids.at = ids;
        fill_sample_weights(&p);
        verify(&p);
        release_fixtures();
    }
}

/* Lane groups of a warp, of a block and beyond: with so few ids that blocks split the columns, and
 * with a narrow table's ids to fill the GPU. The upstream gradient is FP32, at 4 columns a lane. */
static void lane_groups(void) {
    static const shape few[] = {
        {90, 128, 9, 5}, {90, 252, 9, 5}, {2, 384, 30, 20}, {90, 512, 9, 5}, {90, 2052, 3, 3}};
    verify_around(few, COUNT(few), (shape){.width = 1});
    for (int64_t width = 511; width <= 513; width++) {
        problem p = {.dtype = TBE_FP16, .value = random_value};
        add_table(&p, 1000, 1, TBE_POOL_SUM);
        add_table(&p, 200, width, TBE_POOL_SUM);
        p.offsets = LIST(0, filling_threads(), filling_threads() + 300);
        fill_ids(&p, p.offsets.at[2]);
        verify(&p);
        release_fixtures();
    }
}

/* The second level above a chunk, with the row's start off the grid of 256, and a row after it. */
static void levels_of_hot_rows(void) {
    for (int64_t terms = 65536; terms <= 65538 + 256; terms += terms == 65537 ? 257 : 1) {
        problem p = {.mode = TBE_ACCUMULATE};
        add_table(&p, 3, 5, TBE_POOL_SUM);
        fill_batch(&p, terms + 700, 1);
        int64_t *ids = fill_ids(&p, terms + 700);
        for (int64_t i = 0; i < p.ids.count; i++) {
            ids[i] = i < 400 ? 2 : i < 700 ? 0 : 1;
        }
        verify(&p);
        release_fixtures();
    }
}

/* Accumulating shows a row that is folded twice, and a row that is never folded. */
static void fold_tasks(void) {
    const problem p = {.dtype = TBE_FP16, .mode = TBE_ACCUMULATE};
    verify_shape((shape){2, 384, 30, 20}, p, TBE_POOL_SUM); /* with the columns split */
    const int64_t rows = filling_threads() / 64 + 3;        /* more than the launch has blocks */
    verify_shape((shape){rows, 1, rows, 330}, p, TBE_POOL_SUM);
}

/* A gradient that just fills the clearing's blocks, and a workspace far from its next boundary. */
static void buffers_off_their_alignment(void) {
    for (int64_t rows = 1023; rows <= 1025; rows++) {
        const problem p = {.starts_at_page = true, .misalignment = 1};
        verify_shape((shape){rows, 4, 3, 2}, p, TBE_POOL_SUM);
    }
    /* The most hot rows that so many ids can have, which fills the workspace's last array. */
    problem p = {.starts_at_page = true, .misalignment = 1};
    add_table(&p, 32, 1, TBE_POOL_SUM);
    fill_batch(&p, 32, 257);
    for (int64_t i = 0; i < p.ids.count; i++) {
        ((int64_t *)p.ids.at)[i] = i % 32;
    }
    verify(&p);
}

/* One tile or several, a block's worth of the next, one to five tiles to search at once, and the
 * last batch before CUB's sort. Few rows make many equal keys, whose order shows in the sums. */
static void tiles_of_the_small_sort(void) {
    static const shape shapes[] = {{30, 1, 2, 1},      {30, 1, 512, 1},  {30, 1, 1024, 1},
                                   {5000, 1, 1152, 1}, {30, 1, 2048, 1}, {900, 1, 5120, 1},
                                   {9000, 1, 65536, 1}};
    verify_around(shapes, COUNT(shapes), (shape){.batch = 1});
}

/* Tiles that lie below each other, above, or across: features read the tables out of order, and
 * share one. Ignored ids are few, or whole tiles, or all. */
static void tables_against_the_sorts_tiles(void) {
    for (int variant = 0; variant < 8; variant++) {
        test_note("variant %d", variant);
        problem p = {.dtype = TBE_FP16, .mode = variant % 2, .on_bad_id = TBE_SKIP_BAD_IDS};
        add_table(&p, 1, 2, TBE_POOL_SUM);
        add_table(&p, 3000, 1, TBE_POOL_MEAN);
        add_table(&p, 40, 3, TBE_POOL_SUM);
        add_feature(&p, 0, TBE_POOL_MEAN);
        add_feature(&p, 1, TBE_POOL_SUM);
        p.features[0].table = 2;
        fill_batch(&p, variant % 2 ? 512 : 333, 4);
        int64_t *ids = fill_ids(&p, p.ids.count);
        for (int64_t i = 0; i < p.ids.count; i++) {
            const bool is_ignored[] = {false, i % 7 == 0, i % 3000 < 2100, true};
            ids[i] = is_ignored[variant / 2] ? -1 : ids[i];
        }
        fill_sample_weights(&p);
        verify(&p);
        release_fixtures();
    }
}

/* Above 64 terms all groups load for a chunk, 8 terms each in a round. A tile holds two such
 * chunks, of different widths too. The upstream gradient has 4 or 8 columns to a lane. */
static void chunks_that_a_block_shares(void) {
    static const int64_t terms[] = {63, 64, 65, 96, 97, 128, 129, 256};
    static const int64_t widths[] = {4, 16, 20, 128, 172, 264, 516};
    for (int i = 0; i < COUNT(terms) * COUNT(widths); i++) {
        test_note("round %d", i);
        problem p = {.dtype = TBE_FP16, .output_dtype = i % 3, .mode = i / 3 % 2};
        add_table(&p, 1, i % 2 ? 3 : widths[i / COUNT(terms)], TBE_POOL_SUM);
        add_table(&p, 1, widths[i / COUNT(terms)], TBE_POOL_MEAN);
        fill_batch(&p, terms[i % COUNT(terms)], 1);
        fill_sample_weights(&p);
        verify(&p);
        release_fixtures();
    }
}

/* A row of one term, a short chunk, a shared one and a hot row, each with terms that count whole
 * among them. The upstream gradient has 4 or 8 columns to a lane. */
static void winners_in_every_kind_of_chunk(void) {
    static const int64_t rows[] = {4000, 40, 5, 1};
    static const int64_t widths[] = {4, 21, 128, 516};
    for (int i = 0; i < COUNT(rows) * COUNT(widths); i++) {
        test_note("round %d", i);
        problem p = {.dtype = (tbe_dtype)(i / 3 % 3), .output_dtype = i % 3, .mode = i / 2 % 2};
        add_table(&p, rows[i % COUNT(rows)], widths[i / COUNT(rows)], TBE_POOL_MAX);
        add_feature(&p, 0, TBE_POOL_MEAN);
        add_table(&p, 9, 520, TBE_POOL_SUM); /* wider than any id's wins */
        fill_batch(&p, 50, 3);
        fill_sample_weights(&p);
        verify(&p);
        release_fixtures();
    }
}

/* A block numbers a sparse gradient's rows in one step or in several, and adds up the counts of
 * fewer earlier blocks than it has threads, or (on a real GPU) of more. */
static void spans_of_sparse_rows(void) {
    const shape shapes[] = {{9000, 1, 128, 1}, {9000, 1, filling_threads(), 1}};
    verify_around(shapes, COUNT(shapes), (shape){.batch = 1});
}

/* One block finds where the tables start in a sparse gradient, 128 at a time. */
static void tables_of_a_sparse_gradient(void) {
    for (int64_t tables = 127; tables <= 129; tables++) {
        problem p = {.dtype = TBE_FP16};
        for (int64_t t = 0; t < tables; t++) {
            add_table(&p, 5, 1 + t % 3, TBE_POOL_SUM);
        }
        fill_batch(&p, 1, 3);
        verify(&p);
        release_fixtures();
    }
}

const test_case gpu_backward_cases[] = {
    CASE(rows_against_tiles_and_slots),
    CASE(lane_groups),
    CASE(levels_of_hot_rows),
    CASE(fold_tasks),
    CASE(buffers_off_their_alignment),
    CASE(tiles_of_the_small_sort),
    CASE(tables_against_the_sorts_tiles),
    CASE(chunks_that_a_block_shares),
    CASE(winners_in_every_kind_of_chunk),
    CASE(spans_of_sparse_rows),
    CASE(tables_of_a_sparse_gradient),
    {0},
};
