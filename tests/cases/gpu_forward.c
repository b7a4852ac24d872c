/* The CUDA forward, on both sides of each size at which it changes course. */
#include <math.h>

#include "support/gpu_size.h"
#include "support/shapes.h"

static void loads_in_flight(void) {
    for (int64_t length = 0; length <= 17; length++) {
        for (tbe_pooling pooling = TBE_POOL_SUM; pooling <= TBE_POOL_NONE; pooling++) {
            const problem p = {
                .dtype = (tbe_dtype)(length % 3), .output_dtype = pooling, .ids_32bit = length % 2};
            verify_shape((shape){1 + length % 2 * 50, 24, 1, length}, p, pooling);
        }
    }
}

/* So many short bags that a lane takes two, or all it can. Some are empty, and two are long. */
static void runs_of_short_bags(void) {
    for (int64_t variant = 0; variant < 4; variant++) {
        problem p = {.dtype = TBE_FP16, .seed = (uint64_t)variant, .value = random_value};
        add_table(&p, 5000, 8, TBE_POOL_MEAN); /* aligned, and the next is not */
        add_table(&p, 5000, 3, TBE_POOL_SUM);
        p.starts_at_page = true;
        set_padding(&p, 0, 7);
        const int64_t batch = filling_threads() * (variant % 2 ? 4 : 1) / 2 + 3;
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
                (int_list){guarded_copy((int64_t[]){0, 104, 0, 8 * batch}, 32), 4};
        }
        fill_ids(&p, offsets[2 * batch]);
        fill_sample_weights(&p);
        verify(&p);
        release_fixtures();
    }
}

/* A launch holds 128 blocks that are not empty. Ids lie before and after the offsets too. */
static void blocks_per_launch(void) {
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

/* Gives the bags these lengths in turn, with random ids and weights. */
static int64_t *fill_bags(problem *p, int64_t batch, int_list lengths) {
    const int64_t bags = batch * p->num_features;
    int64_t *offsets = guarded_sparse((bags + 1) * 8);
    for (int64_t bag = 0; bag < bags; bag++) {
        offsets[bag + 1] = offsets[bag] + lengths.at[bag % lengths.count];
    }
    p->offsets = (int_list){offsets, bags + 1};
    p->value = random_value;
    int64_t *ids = fill_ids(p, offsets[bags]);
    fill_sample_weights(p);
    return ids;
}

static void expect_portable_forward(const problem *p) {
    fixture *f = open_forward_fixture(p);
    fixture *expected = open_forward_fixture(p);
    expected->layout = open_portable_layout(p);
    EXPECT_OK(run_forward(f));
    EXPECT_OK(run_forward(expected));
    expect_same_output(f, expected);
    release_fixtures();
}

/* A group's lanes stage one to four ids each in a round. Bad ids are skipped, and
 * counted once however many blocks share the columns. */
static void rounds_of_staged_ids(void) {
    for (int64_t lanes = 1; lanes <= 64; lanes *= 2) {
        for (int variant = 0; variant < 12; variant++) {
            test_note("%" PRId64 " lanes, variant %d", lanes, variant);
            problem p = {.dtype = variant % 3, .ids_32bit = variant % 2};
            add_table(&p, 40, lanes * 16 / element_bytes(p.dtype) - variant / 6, TBE_POOL_MEAN);
            const int64_t n = lanes < 2 ? 2 : lanes > 32 ? 32 : lanes;
            int64_t *ids = fill_bags(&p, 13,
                                     LIST(n - 1, n, n + 1, 2 * n, 2 * n + 1, 0, 3 * n, 3 * n + 1,
                                          4 * n - 1, 4 * n, 4 * n + 1, 8 * n - 1, 8 * n));
            if (variant % 4 == 1) {
                set_padding(&p, 0, 7);
            } else if (variant % 4 == 2) {
                p.on_bad_id = TBE_SKIP_BAD_IDS;
                ids[0] = ids[9 * n] = ids[p.ids.count - 1] = 40;
            }
            expect_portable_forward(&p);
        }
    }
}

/* Every size of lane group, full and not, and rows of one to three slices. With them all in one
 * layout, a feature's last thread block is sometimes needed and sometimes spare. */
static void bags_against_tiles(void) {
    static const int64_t widths[] = {8, 16, 24, 32, 40, 64, 72, 128, 136, 256, 264, 512, 520};
    for (int64_t full = 4; full <= 64; full *= 2) {
        for (int64_t batch = full - 1; batch <= full + 1; batch++) {
            problem mixed = {.dtype = TBE_BF16, .output_dtype = (tbe_dtype)(batch % 3)};
            for (int64_t i = 0; i < COUNT(widths); i++) {
                test_note("batch %" PRId64 ", width %" PRId64, batch, widths[i]);
                problem alike = {.dtype = TBE_FP16};
                add_table(&alike, 9, widths[i], TBE_POOL_SUM);
                add_feature(&alike, 0, TBE_POOL_MEAN);
                fill_bags(&alike, batch, LIST(2, 0, 5));
                expect_portable_forward(&alike);
                add_table(&mixed, 9, widths[i], (tbe_pooling)(i % 2));
            }
            fill_bags(&mixed, batch, LIST(2, 0, 5, 1));
            expect_portable_forward(&mixed);
        }
    }
}

/* One bag to a group or a run of them, by the number of threads and by the bags' length. */
static void lengths_of_runs(void) {
    const int64_t filling_bags = filling_threads() / 4;
    for (int64_t run = 2; run <= 9; run += run == 3 ? 5 : 1) {
        for (int64_t batch = run * filling_bags - 1; batch <= run * filling_bags; batch++) {
            problem p = {.dtype = TBE_FP16};
            add_table(&p, 50, 32, TBE_POOL_MEAN);
            set_padding(&p, 0, 3);
            fill_bags(&p, batch, LIST(0, 0, 1, 0, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 5, 1, 1));
            expect_portable_forward(&p);
        }
    }
    for (int64_t length = 7; length <= 9; length++) { /* up to 4 ids a bag, two share a group */
        problem p = {.dtype = TBE_BF16};
        add_table(&p, 50, 32, TBE_POOL_SUM);
        fill_bags(&p, 2 * filling_bags, LIST(length, 0));
        expect_portable_forward(&p);
    }
}

/* A bag of one chunk or two, and chunks that fill a round of the groups or pass it. The host leaves
 * a bag 1 to 32 groups by the same lengths, and narrows them from 8 on. */
static void chunks_of_long_bags(void) {
    static const int64_t widths[] = {5, 128, 264};
    for (int64_t full = 256; full <= 16384; full *= 2) {
        for (int variant = 0; variant < 6; variant++) {
            const int64_t length = full + variant / 3;
            test_note("length %" PRId64 ", variant %d", length, variant);
            problem p = {.dtype = (tbe_dtype)((variant + full / 256) % 3)};
            add_table(&p, 60, widths[variant % 3], TBE_POOL_MEAN);
            set_padding(&p, 0, 11);
            fill_bags(&p, 1 + variant % 2, LIST(length));
            expect_portable_forward(&p);
        }
    }
}

/* In one tile, with a bag that goes on from round to round, and with the GPU full or not. */
static void long_bags_among_short_ones(void) {
    for (int variant = 0; variant < 8; variant++) {
        test_note("variant %d", variant);
        problem p = {.dtype = TBE_FP16, .on_bad_id = TBE_SKIP_BAD_IDS};
        add_table(&p, 70, variant % 2 ? 264 : 16, TBE_POOL_MEAN);
        add_table(&p, 70, variant % 2 ? 128 : 9, TBE_POOL_SUM);
        const int64_t batch = variant / 2 % 2 ? 30 : 7;
        int64_t *ids = fill_bags(&p, batch, LIST(257, 0, 3, 2500, 256, 0, 0, 513, 1, 300, 2));
        ids[256] = ids[1000] = ids[p.ids.count - 1] = -1;
        if (variant >= 4) {
            p.block_bag_starts =
                (int_list){guarded_copy((int64_t[]){0, batch - 2, 2 * batch}, 24), 3};
            p.block_output_starts = (int_list){guarded_copy((int64_t[]){0, 264 * batch}, 16), 2};
        }
        expect_portable_forward(&p);
    }
}

/* Eight codes to a lane, in whole loads or in pieces, in each way of pooling a tile and in rows of
 * several slices. The tiles of one launch have every format. */
static void formats_in_every_kind_of_tile(void) {
    static const int64_t widths[] = {7, 8, 12, 15, 18, 264, 271};
    for (int variant = 0; variant < 3 * COUNT(widths); variant++) {
        const int64_t width = widths[variant / 3];
        test_note("width %" PRId64 ", variant %d", width, variant);
        problem p = {.starts_at_page = true, .on_bad_id = TBE_SKIP_BAD_IDS};
        for (int64_t t = 0; t <= TBE_INT4; t++) {
            add_table(&p, 48, width, t % 2 ? TBE_POOL_MEAN : TBE_POOL_SUM); /* each is aligned */
            set_dtype(&p, t, (tbe_dtype)t);
            set_padding(&p, t, 5);
        }
        const int64_t for_runs = filling_threads() * 8 / (width < 16 ? 16 : width) / 2;
        int64_t *ids = variant % 3 == 0   ? fill_bags(&p, 7, LIST(9, 0, 1, 8, 17, 3, 130))
                       : variant % 3 == 1 ? fill_bags(&p, 3, LIST(257, 2, 600))
                                          : fill_bags(&p, for_runs, LIST(1, 0, 0, 5, 1, 1, 0));
        ids[p.ids.count - 1] = 48;
        expect_portable_forward(&p);
    }
}

/* Rows of one slice or several, and bags that go on from round to round, whose first chunks are all
 * padding. The backward runs the same kernel to find the winners. */
static void maxima_in_every_kind_of_tile(void) {
    static const int64_t widths[] = {7, 16, 136, 271};
    for (int variant = 0; variant < 2 * COUNT(widths); variant++) {
        test_note("variant %d", variant);
        problem p = {.starts_at_page = true, .output_dtype = variant % 3};
        for (int64_t t = 0; t <= TBE_INT4; t++) {
            add_table(&p, 304, widths[variant / 2], TBE_POOL_MAX);
            set_dtype(&p, t, (tbe_dtype)t);
            set_padding(&p, t, 5);
        }
        add_feature(&p, 1, TBE_POOL_MEAN);
        int64_t *ids = variant % 2 ? fill_bags(&p, 3, LIST(1100, 2, 257))
                                   : fill_bags(&p, 7, LIST(9, 0, 1, 8, 17, 3, 130));
        for (int64_t i = 0; variant % 2 && i < 600; i++) {
            ids[i] = 5;
        }
        p.value = variant / 2 % 2 ? tied_value : random_value;
        verify(&p);
        release_fixtures();
    }
}

/* Sums and maxima have a launch each, and neither may hide the other's lower fault. */
static void sums_and_maxima_share_their_faults(void) {
    for (int64_t first = 0; first < 2; first++) {
        problem p = {.dtype = TBE_FP16};
        int64_t lengths[129];
        for (int64_t t = 0; t < COUNT(lengths); t++) {
            add_table(&p, 4, 8, t % 2 == first ? TBE_POOL_MAX : TBE_POOL_SUM);
            lengths[t] = 1;
        }
        int64_t *ids = fill_fixed_bags(&p, 2, (int_list){lengths, COUNT(lengths)});
        ids[3] = ids[4] = ids[257] = 4;
        EXPECT_ERROR(run_forward(open_forward_fixture(&p)), TBE_BAD_ID, "at position 3");
        ids[4] = 0;
        EXPECT_ERROR(run_forward(open_forward_fixture(&p)), TBE_BAD_ID, "at position 3");
        p.on_bad_id = TBE_SKIP_BAD_IDS;
        EXPECT_EQUAL(verify(&p)->report.skipped_ids, 2);

        p.bag_lengths = (int_list){0};
        ((int64_t *)p.offsets.at)[3] = INT64_MAX; /* within the second feature */
        fixture *f = open_fixture(&p);
        EXPECT_ERROR(run_forward(f), TBE_BAD_OFFSETS, "position 3");
        EXPECT_ERROR(run_backward(f), TBE_BAD_OFFSETS, "position 3");
        release_fixtures();
    }
}

/* A launch holds the lengths of 128 features, and a thread's unpooled ids may pass its last. */
static void fixed_lengths_per_launch(void) {
    for (int variant = 0; variant < 8; variant++) {
        test_note("variant %d", variant);
        problem p = {.on_bad_id = TBE_SKIP_BAD_IDS};
        int64_t lengths[129];
        for (int64_t t = 0; t < 128 + variant / 4; t++) {
            add_table(&p, 6, 9, variant % 4);
            set_dtype(&p, t, (tbe_dtype)(t % 2 * TBE_INT8));
            lengths[t] = (t + 2) % 4;
        }
        int64_t *ids = fill_fixed_bags(&p, 3, (int_list){lengths, p.num_features});
        ids[p.ids.count - 1] = 6;
        EXPECT_EQUAL(verify(&p)->report.skipped_ids, 1);
        p.on_bad_id = TBE_REFUSE_BAD_IDS;
        fixture *f = open_forward_fixture(&p);
        EXPECT_EQUAL(run_forward(f), TBE_BAD_ID);
        EXPECT(f->report.feature == p.num_features - 1 && f->report.sample == 2);
        release_fixtures();
    }
}

/* Each format has a launch, and the first one's table comes last. A thread's ids span tables. */
static void unpooled_formats_share_their_faults(void) {
    problem p = {.offsets = LIST(2, 5, 8, 11, 14, 17), .value = random_value};
    for (int64_t t = 0; t <= TBE_INT4; t++) {
        add_table(&p, 6, 19, TBE_POOL_NONE);
        set_dtype(&p, t, (tbe_dtype)(TBE_INT4 - t));
    }
    int64_t *ids = fill_ids(&p, 20);
    ids[0] = ids[3] = ids[9] = ids[16] = ids[19] = 6; /* the first and last are in no bag */
    EXPECT_ERROR(run_forward(open_forward_fixture(&p)), TBE_BAD_ID, "at position 3");
    p.on_bad_id = TBE_SKIP_BAD_IDS;
    fixture *f = open_forward_fixture(&p);
    EXPECT_OK(run_forward(f));
    EXPECT_EQUAL(f->report.skipped_ids, 3);
    expect_portable_forward(&p);
}

static double tiny_value(const problem *p, int64_t table, int64_t index) {
    (void)p, (void)table, (void)index;
    return -0x1p-100;
}

/* A product that underflows leaves -0. The kernel adds a term for an ignored id too. */
static void ignored_id_keeps_a_negative_zero(void) {
    problem p = {.value = tiny_value, .ids = LIST(0, 1), .offsets = LIST(0, 2)};
    add_table(&p, 2, 4, TBE_POOL_SUM);
    set_padding(&p, 0, 1);
    p.sample_weights = (const float[]){0x1p-100F, NAN};
    EXPECT(same_number(get_element(verify(&p)->output.data, TBE_FP32, 0), -0.0));
}

/* Within one chunk -0 lasts. The sum of two such chunks starts from +0 again. */
static void chunks_of_negative_zero_give_positive_zero(void) {
    static float weights[257];
    for (int64_t length = 256; length <= 257; length++) {
        problem p = {.value = tiny_value, .sample_weights = weights};
        add_table(&p, 1, 4, TBE_POOL_SUM);
        fill_batch(&p, 1, length);
        for (int64_t i = 0; i < length; i++) {
            weights[i] = 0x1p-100F;
        }
        const double sum = get_element(verify(&p)->output.data, TBE_FP32, 0);
        EXPECT(same_number(sum, length == 256 ? -0.0 : 0.0));
    }
}

/* The buffer and the rows' size are aligned, and the table's offset is or is not. */
static void table_starts_off_its_alignment(void) {
    for (int64_t offset = 1; offset <= 16; offset *= 2) {
        problem p = {.dtype = TBE_FP16, .starts_at_page = true};
        add_table(&p, 9, 16, TBE_POOL_SUM);
        p.tables[0].flags = TBE_HAS_BYTE_OFFSET;
        p.tables[0].byte_offset = offset;
        fill_bags(&p, 3, LIST(9));
        expect_portable_forward(&p);
    }
}

/* Every other tile looks valid by itself, and ends in a bag of all the ids. Its block must give up
 * long before it has summed them, and so never writes that bag. */
static void offsets_that_jump_between_tiles_end_a_long_bag(void) {
    enum { BAGS = 256, TILE = 64 };
    problem p = small_problem(TBE_FP16, TBE_POOL_SUM);
    fill_batch(&p, BAGS, 200);
    for (int64_t i = 0; i <= BAGS; i++) {
        ((int64_t *)p.offsets.at)[i] = i / TILE % 2 * p.ids.count;
    }
    fixture *f = open_forward_fixture(&p);
    EXPECT_ERROR(run_forward(f), TBE_BAD_OFFSETS, "position 128");
    EXPECT_EQUAL(((const unsigned char *)f->output.data)[sizeof(float[TILE - 1][4])], GUARDED_FILL);
}

const test_case gpu_forward_cases[] = {
    CASE(loads_in_flight),
    CASE(runs_of_short_bags),
    CASE(blocks_per_launch),
    CASE(rounds_of_staged_ids),
    CASE(bags_against_tiles),
    CASE(lengths_of_runs),
    CASE(chunks_of_long_bags),
    CASE(long_bags_among_short_ones),
    CASE(formats_in_every_kind_of_tile),
    CASE(maxima_in_every_kind_of_tile),
    CASE(sums_and_maxima_share_their_faults),
    CASE(fixed_lengths_per_launch),
    CASE(unpooled_formats_share_their_faults),
    CASE(ignored_id_keeps_a_negative_zero),
    CASE(chunks_of_negative_zero_give_positive_zero),
    CASE(table_starts_off_its_alignment),
    CASE(offsets_that_jump_between_tiles_end_a_long_bag),
    {0},
};
