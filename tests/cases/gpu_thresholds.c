/* Case 20 for the CUDA kernels: sizes on both sides of each point at which they change course. */
#include <cuda_runtime_api.h>

#include "support/on_device.h"
#include "support/shapes.h"

/* What the library counts as enough threads to fill the GPU. */
static int64_t filling_threads(void) {
    int multiprocessors = 0;
    EXPECT_CUDA(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
    return (int64_t)multiprocessors * 1024;
}

static void case_20_loads_in_flight(void) {
    for (int64_t length = 0; length <= 17; length++) {
        for (tbe_pooling pooling = TBE_POOL_SUM; pooling <= TBE_POOL_NONE; pooling++) {
            const problem p = {
                .dtype = (tbe_dtype)(length % 3), .output_dtype = pooling, .ids_32bit = length % 2};
            verify_shape((shape){1 + length % 2 * 50, 24, 1, length}, p, pooling);
        }
    }
}

/* So many short bags that a lane takes two, or all it can. Some are empty, and two are long. */
static void case_20_runs_of_short_bags(void) {
    for (int64_t variant = 0; variant < 4; variant++) {
        problem p = {.dtype = TBE_FP16, .seed = (uint64_t)variant, .value = random_value};
        add_table(&p, 5000, 3, TBE_POOL_MEAN);
        add_table(&p, 5000, 2, TBE_POOL_SUM);
        set_padding(&p, 0, 7);
        const int64_t batch = filling_threads() * (variant % 2 ? 4 : 1) + 3;
        int64_t *offsets = guarded_sparse((2 * batch + 1) * 8);
        uint64_t state = p.seed;
        for (int64_t bag = 0; bag < 2 * batch; bag++) {
            const int64_t usual = random_below(&state, 12) == 0 ? 3 : random_below(&state, 2);
            offsets[bag + 1] = offsets[bag] + (bag == 8 || bag == 9 ? 503 + bag : usual);
        }
        p.offsets = (int_list){offsets, 2 * batch + 1};
        if (variant >= 2) {
            p.block_bag_starts =
                (int_list){guarded_copy((int64_t[]){0, 13, batch, batch, 2 * batch}, 40), 5};
            p.block_output_starts =
                (int_list){guarded_copy((int64_t[]){0, 39, 0, 3 * batch}, 32), 4};
        }
        fill_ids(&p, offsets[2 * batch]);
        fill_sample_weights(&p);
        verify(&p);
        release_fixtures();
    }
}

/* A launch holds 128 blocks that are not empty. Ids lie before and after the offsets too. */
static void case_20_blocks_per_launch(void) {
    static const int64_t counts[] = {127, 128, 129, 256, 257};
    for (int64_t i = 0; i < COUNT(counts); i++) {
        const int64_t bags = counts[i];
        problem p = {.dtype = TBE_BF16, .value = random_value};
        add_table(&p, 30, 20, TBE_POOL_MEAN);
        add_table(&p, 30, 8, TBE_POOL_SUM);
        int64_t *offsets = guarded_alloc((bags + 1) * 8);
        int64_t *bag_starts = guarded_alloc((2 * bags + 1) * 8);
        int64_t *output_starts = guarded_alloc((2 * bags + 1) * 8);
        for (int64_t k = 0; k <= 2 * bags; k++) {
            bag_starts[k] = (k + i % 2) / 2;
            output_starts[k] = bag_starts[k] * 20;
            offsets[k / 2] = 3 + k / 2 * 2;
        }
        p.offsets = (int_list){offsets, bags + 1};
        p.block_bag_starts = (int_list){bag_starts, 2 * bags + 1};
        p.block_output_starts = (int_list){output_starts, 2 * bags};
        fill_ids(&p, offsets[bags] + 3);
        verify(&p);
        release_fixtures();
    }
}

/* Rows with these many terms follow each other in the sorted list, shifted against its tiles. */
static void case_20_rows_against_tiles_and_slots(void) {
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
static void case_20_lane_groups(void) {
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
static void case_20_levels_of_hot_rows(void) {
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
static void case_20_fold_tasks(void) {
    const problem p = {.dtype = TBE_FP16, .mode = TBE_ACCUMULATE};
    verify_shape((shape){2, 384, 30, 20}, p, TBE_POOL_SUM); /* with the columns split */
    const int64_t rows = filling_threads() / 64 + 3;        /* more than the launch has blocks */
    verify_shape((shape){rows, 1, rows, 330}, p, TBE_POOL_SUM);
}

/* A gradient that just fills the clearing's blocks, and a workspace far from its next boundary. */
static void case_20_buffers_off_their_alignment(void) {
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

const test_case gpu_thresholds_cases[] = {
    CASE(case_20_loads_in_flight),
    CASE(case_20_runs_of_short_bags),
    CASE(case_20_blocks_per_launch),
    CASE(case_20_rows_against_tiles_and_slots),
    CASE(case_20_lane_groups),
    CASE(case_20_levels_of_hot_rows),
    CASE(case_20_fold_tasks),
    CASE(case_20_buffers_off_their_alignment),
    {0},
};
