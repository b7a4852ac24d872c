/* Sizes on both sides of each point at which a kernel or a strategy changes. */
#include "support/shapes.h"

/* Every tile shape, as the only tile and as the last, between every pair of types. */
static void every_tile_shape_sums_between_every_pair_of_types(void) {
    for (int64_t width = 1; width <= 258; width += width < 130 || width % 16 < 2 ? 1 : 7) {
        FOR_EACH_FORMAT(dtype) {
            FOR_EACH_DTYPE (output) {
                if (is_quantised(dtype) && output != (width / 3 + dtype) % 3) {
                    continue; /* they share the floats' stores, so the outputs take turns */
                }
                const problem p = {.dtype = dtype,
                                   .output_dtype = output,
                                   .gradient_dtype = width % 16 < 8 ? float_type(dtype) : TBE_FP32,
                                   .mode =
                                       (output + width / 16) % 2 ? TBE_ACCUMULATE : TBE_OVERWRITE};
                verify_shape((shape){3, width, 2, 3}, p, (tbe_pooling)(width % 3));
            }
        }
    }
    /* Panels of a long sum, and the switch to sharing them among threads. */
    static const shape shapes[] = {{2, 128, 1, 700}, {2, 256, 1, 700}, {1, 1024, 1, 300}};
    verify_around(shapes, COUNT(shapes), (shape){.width = 1});
}

/* Such bags have a loop of their own, whose last ids have none after them to prefetch. */
static void bags_of_one_id_sum_between_every_pair_of_types(void) {
    static const int64_t widths[] = {5, 16, 40, 136};
    for (int64_t i = 0; i < COUNT(widths); i++) {
        FOR_EACH_DTYPE (dtype) {
            FOR_EACH_DTYPE (output) {
                problem p = {.dtype = dtype, .output_dtype = output, .seed = (uint64_t)i};
                add_table(&p, 100, widths[i], (output + i) % 2 ? TBE_POOL_MEAN : TBE_POOL_SUM);
                fill_batch(&p, 300, 1);
                if (i >= 2) {
                    fill_sample_weights(&p);
                }
                verify(&p);
                release_fixtures();
            }
        }
    }
}

/* A chunk, a full list, a round of chunks, and the second level. With one row, the bag's length is
 * also the number of terms in the row's gradient. */
static void sums_keep_their_order_across_chunks(void) {
    static const shape shapes[] = {{1, 9, 1, 256},  {1, 1030, 1, 256}, {5, 9, 3, 256},
                                   {1, 9, 1, 512},  {1, 128, 1, 8192}, {1, 3, 1, 65536},
                                   {2, 1, 1, 65792}};
    verify_around(shapes, COUNT(shapes), (shape){.length = 1});
}

/* Lists that fill with sums or with terms, one task or two, and the parallel check of offsets. */
static void batches_carry_on_across_full_lists_and_tasks(void) {
    static const shape shapes[] = {{900, 8, 256, 1},  {900, 8, 128, 4},   {900, 8, 256, 0},
                                   {900, 32, 512, 2}, {900, 32, 2048, 1}, {900, 1, 32768, 1}};
    verify_around(shapes, COUNT(shapes), (shape){.batch = 1});
}

/* Insertion or radix sort, one to three digits, and one thread or several. */
static void every_kind_of_sort_gives_the_same_gradient(void) {
    static const shape by_count[] = {{20, 2, 32, 1}, {5000, 2, 1024, 1}, {5000, 2, 16384, 1}};
    verify_around(by_count, COUNT(by_count), (shape){.batch = 1});
    static const shape by_rows[] = {
        {2, 2, 40, 1}, {64, 2, 40, 1}, {2048, 2, 20000, 1}, {4096, 2, 40, 1}};
    verify_around(by_rows, COUNT(by_rows), (shape){.rows = 1});
}

/* A list holds a limited number of changes of width, or of format. */
static void widths_and_formats_may_change_more_often_than_a_list_holds(void) {
    for (int64_t tables = 31; tables <= 66; tables++) {
        problem p = {.dtype = TBE_FP16};
        for (int64_t t = 0; t < tables; t++) {
            add_table(&p, 3, 1 + t % 11, TBE_POOL_SUM);
        }
        fill_batch(&p, 1, 2);
        verify(&p);
        for (int64_t t = 0; t < tables; t++) {
            p.tables[t].width = tables % 2 ? 9 : 1 + t / 2 % 11;
            set_dtype(&p, t, (tbe_dtype)(t % NUM_FORMATS));
        }
        verify(&p);
        release_fixtures();
    }
}

/* Tables that sum their chunks without a sort: by ids per row, by room in the workspace, and by
 * their size. Then every width and upstream type through that path. */
static void small_tables_get_the_gradient_of_sorted_ones(void) {
    static const shape by_count[] = {{100, 1, 400, 1}, {100, 30, 827, 1}};
    verify_around(by_count, COUNT(by_count), (shape){.batch = 1});
    /* A table that just has room, off a cache line, and before another table's entries. */
    for (int64_t count = 820; count <= 828; count++) {
        problem p = {.value = random_value, .offsets = LIST(0, 1, 1 + count, 201 + count)};
        add_table(&p, 50, 2, TBE_POOL_SUM);
        add_table(&p, 100, 30, TBE_POOL_SUM);
        add_table(&p, 2000, 2, TBE_POOL_SUM);
        fill_ids(&p, 201 + count);
        verify(&p);
    }
    static const shape by_rows[] = {{32768, 4, 1400, 100}};
    verify_around(by_rows, COUNT(by_rows), (shape){.rows = 1});
    for (int64_t width = 1; width <= 144; width += width < 24 ? 1 : width % 8 == 0 ? 3 : 5) {
        FOR_EACH_DTYPE (output) {
            const problem p = {.dtype = TBE_BF16, .output_dtype = output};
            verify_shape((shape){3, width, 40, 21}, p, (tbe_pooling)(width % 3));
        }
    }
}

/* A small table's queue fills with bags or with ids, of which some or nearly all are ignored. Three
 * features read the table, with another table's between them. */
static void a_small_tables_queue_loses_no_term_when_full(void) {
    static const int64_t lengths[] = {1, 2, 128, 129, 255, 256, 257, 513};
    static const int64_t ignored[] = {1, -1, 7};
    for (int64_t i = 0; i < COUNT(lengths); i++) {
        for (int variant = 0; variant < 12; variant++) {
            const tbe_pooling pooling = (tbe_pooling)(variant % 3);
            problem p = {.ids_32bit = variant / 3 == 1};
            add_table(&p, 3, 5, pooling);
            add_table(&p, 7, 5, pooling);
            add_feature(&p, 0, pooling == TBE_POOL_SUM ? TBE_POOL_MEAN : pooling);
            add_feature(&p, 0, pooling);
            set_padding(&p, 0, 1);
            fill_batch(&p, 2 + 600 / lengths[i], lengths[i]);
            if (variant / 3 == 2) {
                fill_sample_weights(&p);
            } else if (variant / 3 == 3) {
                p.on_bad_id = TBE_SKIP_BAD_IDS;
                int64_t *ids = fill_ids(&p, p.ids.count);
                for (int64_t at = 0; at < p.ids.count; at++) {
                    ids[at] = at % 300 == 299 ? ids[at] : ignored[at % COUNT(ignored)];
                }
            }
            verify(&p);
            release_fixtures();
        }
    }
}

/* From 2 MiB, whole aligned lines of an output or a gradient bypass the cache. */
static void streamed_stores_write_the_same_values(void) {
    FOR_EACH_DTYPE (dtype) {
        problem p = {.dtype = dtype, .output_dtype = dtype, .gradient_dtype = dtype};
        p.starts_at_page = true;
        const int64_t rows = (2 << 20) / (128 * element_bytes(dtype));
        verify_shape((shape){rows - 1, 128, 50, 2}, p, TBE_POOL_SUM);
        verify_shape((shape){rows, 128, 50, 2}, p, TBE_POOL_SUM);
        verify_shape((shape){9, 128, rows, 1}, p, TBE_POOL_NONE);
        /* Every width of whole lines, in rows of which only some are aligned. */
        for (int64_t width = 16; width <= 112; width += 16) {
            add_table(&p, 5, width, TBE_POOL_MEAN);
        }
        p.stride_slack = 8;
        verify_shape((shape){rows, 136, rows / 4, 1}, p, TBE_POOL_SUM);
    }
}

const test_case thresholds_cases[] = {
    CASE(every_tile_shape_sums_between_every_pair_of_types),
    CASE(bags_of_one_id_sum_between_every_pair_of_types),
    CASE(sums_keep_their_order_across_chunks),
    CASE(batches_carry_on_across_full_lists_and_tasks),
    CASE(every_kind_of_sort_gives_the_same_gradient),
    CASE(widths_and_formats_may_change_more_often_than_a_list_holds),
    CASE(small_tables_get_the_gradient_of_sorted_ones),
    CASE(a_small_tables_queue_loses_no_term_when_full),
    CASE(streamed_stores_write_the_same_values),
    {0},
};

static void sums_keep_their_order_at_the_third_level_of_chunks(void) {
    static const shape shapes[] = {{1, 1, 1, 1 << 24}, {1, 1, 1, (1 << 24) + 70000}};
    verify_around(shapes, COUNT(shapes), (shape){.length = 1});
}

static void a_large_sort_orders_rows_by_their_third_digit(void) {
    static const shape shapes[] = {{1 << 22, 1, 20000, 1}};
    verify_around(shapes, COUNT(shapes), (shape){.rows = 1});
}

const test_case slow_thresholds_cases[] = {
    CASE(sums_keep_their_order_at_the_third_level_of_chunks),
    CASE(a_large_sort_orders_rows_by_their_third_digit),
    {0},
};
