/* The CUDA step, on both sides of each size at which it changes course. verify_fused_step compares
 * with the CPU. */
#include <math.h>

#include "support/gpu_size.h"
#include "support/micro_batches.h"

static void verify_both_gradients(const micro_batches *m, tbe_algorithm algorithm) {
    training *fused = begin_training(&m->each[0]->problem, algorithm);
    fused->optimizer.learning_rate = 1;
    fused->optimizer.weight_decay = 0.1;
    training *stored = copy_training(fused, fused->layout);
    int64_t skipped_ids = 0;
    stored->gradients = stored_gradient(stored, m, &skipped_ids);
    EXPECT_OK(run_step(stored));
    verify_fused_step(fused, m);
    EXPECT(same_training(stored, fused));
}

/* A lane holds 1, 2 or 4 vectors of an aligned row, and a wider row takes several rounds. The
 * narrow table's rows share a tile with the others. */
static void vectors_that_a_lane_holds(void) {
    static const int64_t widths[] = {32, 36, 64, 68, 100, 128, 132, 260};
    int round = 0;
    FOR_EACH_ALGORITHM (algorithm) {
        for (int64_t i = 0; i < COUNT(widths); i++, round++) {
            test_note("round %d", round);
            problem p = {.dtype = round % 3, .output_dtype = round / 3 % 3, .starts_at_page = true};
            add_table(&p, 20, widths[i], round % 7 < 2 ? TBE_POOL_MAX : TBE_POOL_MEAN);
            add_table(&p, 1, widths[i], TBE_POOL_SUM); /* a long run */
            add_table(&p, 9, 4, TBE_POOL_SUM);
            micro_batches m = {0};
            for (; m.count <= round % 2; p.seed++) {
                fill_batch(&p, 12, 3);
                add_micro_batch(&m, &p);
            }
            verify_both_gradients(&m, algorithm);
            verify_norms(&m, NULL);
            release_fixtures();
        }
    }
}

/* Wide rows with one thing off its alignment: an odd table before them, or the buffers themselves.
 */
static void one_misfit_makes_lanes_take_single_vectors(void) {
    FOR_EACH_ALGORITHM (algorithm) {
        for (int variant = 0; variant < 4; variant++) {
            test_note("algorithm %d, variant %d", algorithm, variant);
            problem p = {.dtype = TBE_FP16, .starts_at_page = true, .misalignment = variant == 0};
            p.stride_slack = variant == 1;
            add_table(&p, variant == 2 ? 4 : 3, variant < 2 ? 4 : 2, TBE_POOL_SUM);
            add_table(&p, 90, 64, TBE_POOL_SUM);
            fill_batch(&p, 20, 2);
            micro_batches m = {0};
            add_micro_batch(&m, &p);
            verify_both_gradients(&m, algorithm);
            release_fixtures();
        }
    }
}

/* The table of odd width comes last, in padded rows, and so leaves the other aligned. */
static void an_odd_table_after_an_aligned_one(void) {
    FOR_EACH_DTYPE (dtype) {
        problem p = {.output_dtype = dtype, .starts_at_page = true, .stride_slack = 3};
        add_table(&p, 90, 64, TBE_POOL_SUM);
        add_table(&p, 30, 37, TBE_POOL_SUM);
        fill_batch(&p, 20, 3);
        micro_batches m = {0};
        add_micro_batch(&m, &p);
        verify_both_gradients(&m, TBE_ROWWISE_ADAGRAD);
        release_fixtures();
    }
}

/* A tile stages 32 entries past its end. Rows of 32 terms start at every place in a tile, and with
 * three micro-batches they go on past those entries. */
static void runs_past_the_end_of_a_tile(void) {
    for (int64_t width = 8; width <= 40; width += 32) {
        problem p = {.starts_at_page = true};
        add_table(&p, 64, width, TBE_POOL_SUM);
        micro_batches m = {0};
        for (; m.count < 3; p.seed++) {
            fill_batch(&p, 32, 33);
            for (int64_t i = 0; i < p.ids.count; i++) {
                ((int64_t *)p.ids.at)[i] = i / 33 * 2 + (i % 33 == 32);
            }
            fill_sample_weights(&p);
            add_micro_batch(&m, &p);
            verify_both_gradients(&m, TBE_ROWWISE_ADAGRAD);
        }
        release_fixtures();
    }
}

/* Five blocks run on a multiprocessor. Tiles grow from 16 slots to 128 as those fill up. The check
 * then strides over its tiles, and so does the update after 16 times as many. */
static void tiles_grow_and_blocks_stride(void) {
    const int64_t blocks = filling_threads() / 1024 * 5;
    const int64_t counts[] = {blocks * 16, blocks * 16 + 1, blocks * 128 + 1, blocks * 2048 + 129};
    for (int64_t i = 0; i < COUNT(counts); i++) {
        test_note("%" PRId64 " ids", counts[i]);
        problem p = {.dtype = TBE_FP16};
        add_table(&p, counts[i], 1, TBE_POOL_SUM);
        fill_batch(&p, counts[i], 1);
        for (int64_t id = 0; id < counts[i]; id++) {
            ((int64_t *)p.ids.at)[id] = counts[i] - 1 - id;
        }
        micro_batches m = {0};
        fixture *f = add_micro_batch(&m, &p);
        verify_both_gradients(&m, TBE_SGD);

        set_upstream(f, 0, INFINITY); /* for the last row of the last tile */
        training *t = begin_training(&p, TBE_SGD);
        EXPECT_EQUAL(run_fused_step(t, &m), TBE_NOT_FINITE);
        EXPECT_EQUAL(t->report.value, counts[i] - 1);
        release_fixtures();
    }
}

const test_case gpu_step_cases[] = {
    CASE(vectors_that_a_lane_holds),         CASE(one_misfit_makes_lanes_take_single_vectors),
    CASE(an_odd_table_after_an_aligned_one), CASE(runs_past_the_end_of_a_tile),
    CASE(tiles_grow_and_blocks_stride),      {0},
};
