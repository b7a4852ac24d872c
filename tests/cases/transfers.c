/* Import and export. */
#include <math.h>
#include <string.h>

#include "support/fixture.h"

enum { ROWS = 4000, WIDTH = 21, STRIDE = 24 };

typedef struct store {
    problem problem;
    tbe_layout *layout;
    tbe_buffer weights;
    const char *table; /* table 1, between two others */
    tbe_context context;
} store;

static store open_store(tbe_dtype dtype) {
    store s = {.problem = {.dtype = dtype}, .context = {sizeof s.context, .pool = open_pool(3)}};
    add_table(&s.problem, 3, 3, TBE_POOL_SUM);
    add_table(&s.problem, ROWS, WIDTH, TBE_POOL_SUM);
    add_table(&s.problem, 3, 3, TBE_POOL_SUM);
    s.layout = open_layout(&s.problem);
    const int64_t bytes = weights_bytes(&s.problem);
    s.weights = (tbe_buffer){guarded_alloc(bytes), (size_t)bytes, NULL};
    s.table = (char *)s.weights.data + table_start_byte(&s.problem, 1);
    return s;
}

static tbe_matrix blank_matrix(tbe_dtype dtype, int64_t rows) {
    const int64_t bytes = ((rows - 1) * STRIDE + WIDTH) * element_bytes(dtype);
    return (tbe_matrix){sizeof(tbe_matrix), dtype, guarded_alloc(bytes), (size_t)bytes, STRIDE};
}

static tbe_const_matrix random_matrix(tbe_dtype dtype, int64_t rows) {
    const tbe_matrix m = blank_matrix(dtype, rows);
    for (int64_t i = 0; i < (int64_t)m.bytes / element_bytes(dtype); i++) {
        set_element(m.data, dtype, i, random_value(&(problem){0}, 0, i));
    }
    return (tbe_const_matrix){m.struct_size, dtype, m.data, m.bytes, STRIDE};
}

static bool is_untouched(const void *data, int64_t bytes) {
    const unsigned char *at = data;
    return at[0] == GUARDED_FILL && memcmp(at, at + 1, (size_t)bytes - 1) == 0;
}

static void tables_round_once_on_the_way_in_and_out(void) {
    FOR_EACH_DTYPE (inside) {
        FOR_EACH_DTYPE (outside) {
            const store s = open_store(inside);
            const tbe_const_matrix source = random_matrix(outside, ROWS);
            const tbe_matrix target = blank_matrix((outside + 1) % 3, ROWS);
            EXPECT_OK(tbe_import_table(s.layout, s.weights, 1, &source, &s.context));
            EXPECT_OK(tbe_export_table(s.layout, s.weights, 1, &target, &s.context));
            for (int64_t i = 0; i < (int64_t)ROWS * WIDTH; i++) {
                const int64_t strided = i / WIDTH * STRIDE + i % WIDTH;
                const double stored = round_to(inside, get_element(source.data, outside, strided));
                EXPECT_EQUAL(get_element(s.table, inside, i), stored);
                EXPECT_EQUAL(get_element(target.data, target.dtype, strided),
                             round_to(target.dtype, stored));
            }
            const int64_t neighbour = 9 * element_bytes(inside);
            EXPECT(is_untouched(s.weights.data, neighbour));
            EXPECT(is_untouched(s.table + element_bytes(inside) * ROWS * WIDTH, neighbour));
            EXPECT(is_untouched((char *)target.data + WIDTH * element_bytes(target.dtype), 6));
            release_fixtures();
        }
    }
}

static void chosen_rows_move_and_the_last_repeat_wins(void) {
    FOR_EACH_DTYPE (dtype) {
        const store s = open_store(dtype);
        int64_t *rows = guarded_alloc((int64_t)ROWS * 8);
        for (int64_t i = 0; i < ROWS; i++) {
            rows[i] = 1 + i % 2;
        }
        const tbe_const_matrix source = random_matrix(TBE_FP32, ROWS);
        const tbe_matrix target = blank_matrix(TBE_FP32, 2);
        EXPECT_OK(tbe_import_rows(s.layout, s.weights, 1, rows, ROWS, &source, &s.context));
        EXPECT_OK(tbe_export_rows(s.layout, s.weights, 1, LIST(2, 1).at, 2, &target, NULL));
        for (int64_t i = 0; i < 2 * (int64_t)WIDTH; i++) {
            const int64_t from = (ROWS - 1 - i / WIDTH) * STRIDE + i % WIDTH;
            EXPECT_EQUAL(get_element(target.data, TBE_FP32, i / WIDTH * STRIDE + i % WIDTH),
                         round_to(dtype, get_element(source.data, TBE_FP32, from)));
        }
        EXPECT_OK(tbe_import_rows(s.layout, s.weights, 1, NULL, 0, &source, NULL));
        EXPECT(is_untouched(s.table, WIDTH * element_bytes(dtype)));
    }
}

/* Two threads could write one row at once. */
static void only_distinct_rows_are_imported_in_parallel(void) {
    const store s = open_store(TBE_FP32);
    const tbe_const_matrix source = random_matrix(TBE_FP32, ROWS);
    int64_t *rows = guarded_alloc((int64_t)ROWS * 8);
    for (int64_t i = 0; i < ROWS; i++) {
        rows[i] = i;
    }
    loop_log log = {0};
    const tbe_context context = {sizeof context, .parallel_for = run_tasks_reversed,
                                 .parallel_for_user = &log, .num_threads = 2};
    EXPECT_OK(tbe_import_rows(s.layout, s.weights, 1, rows, ROWS, &source, &context));
    EXPECT_EQUAL(log.calls, 1);
    rows[2000] = rows[1999];
    EXPECT_OK(tbe_import_rows(s.layout, s.weights, 1, rows, ROWS, &source, &context));
    EXPECT_EQUAL(log.calls, 1);
}

static void overflow_names_table_and_row_and_writes_nothing(void) {
    static const struct {
        tbe_dtype from;
        tbe_dtype to;
        double largest_that_fits;
        double too_large;
    } limits[] = {{TBE_FP32, TBE_FP16, 0x1.ffdffep15, 65520},
                  {TBE_BF16, TBE_FP16, 65280, 65536},
                  {TBE_FP32, TBE_BF16, 0x1.fefffep127, 0x1.ffp127}};
    for (int64_t i = 0; i < COUNT(limits); i++) {
        const tbe_dtype from = limits[i].from;
        const store narrow = open_store(limits[i].to);
        const tbe_const_matrix source = random_matrix(from, ROWS);
        void *values = (void *)source.data;
        set_element(values, from, 0, limits[i].largest_that_fits);
        set_element(values, from, 1, -INFINITY);
        set_element(values, from, 2, NAN);
        set_element(values, from, 1500 * STRIDE + 20, -limits[i].too_large);
        set_element(values, from, 3999 * STRIDE + 1, limits[i].too_large);
        EXPECT_ERROR(tbe_import_table(narrow.layout, narrow.weights, 1, &source, &narrow.context),
                     TBE_VALUE_OVERFLOW, "table 1, row 1500, column 20");
        EXPECT(is_untouched(narrow.weights.data, (int64_t)narrow.weights.bytes));

        const store wide = open_store(from);
        const tbe_matrix target = blank_matrix(limits[i].to, 2);
        EXPECT_OK(tbe_import_table(wide.layout, wide.weights, 1, &source, NULL));
        EXPECT_ERROR(
            tbe_export_rows(wide.layout, wide.weights, 1, LIST(0, 3999).at, 2, &target, NULL),
            TBE_VALUE_OVERFLOW, "table 1, row 3999, column 1");
        EXPECT(is_untouched(target.data, (int64_t)target.bytes));

        EXPECT_OK(tbe_import_rows(narrow.layout, narrow.weights, 1, LIST(0).at, 1, &source, NULL));
        EXPECT_EQUAL(get_element(narrow.table, limits[i].to, 0),
                     round_to(limits[i].to, limits[i].largest_that_fits));
        EXPECT_EQUAL(get_element(narrow.table, limits[i].to, 1), -INFINITY);
        EXPECT(isnan(get_element(narrow.table, limits[i].to, 2)));
    }
}

static void bad_transfers_are_refused(void) {
    const store s = open_store(TBE_FP16);
    const tbe_const_matrix source = random_matrix(TBE_FP32, 2);
    EXPECT_ERROR(tbe_import_rows(s.layout, s.weights, 1, LIST(0, ROWS).at, 2, &source, NULL),
                 TBE_BAD_ID, "rows[1] is 4000, and table 1 has rows [0, 4000)");
    EXPECT_ERROR(tbe_import_rows(s.layout, s.weights, 1, NULL, 2, &source, NULL),
                 TBE_INVALID_ARGUMENT, "rows is NULL");
    EXPECT_ERROR(tbe_import_table(s.layout, s.weights, 1, &source, NULL), TBE_INVALID_ARGUMENT,
                 "source has 180 bytes");
    EXPECT_ERROR(tbe_import_table(s.layout, s.weights, 3, &source, NULL), TBE_INVALID_ARGUMENT,
                 "table is 3");
    EXPECT_ERROR(tbe_export_table(s.layout, s.weights, 0, NULL, NULL), TBE_INVALID_ARGUMENT,
                 "target is NULL");
    EXPECT(is_untouched(s.weights.data, (int64_t)s.weights.bytes));
}

const test_case transfers_cases[] = {
    CASE(tables_round_once_on_the_way_in_and_out),
    CASE(chosen_rows_move_and_the_last_repeat_wins),
    CPU_CASE(only_distinct_rows_are_imported_in_parallel),
    CASE(overflow_names_table_and_row_and_writes_nothing),
    CASE(bad_transfers_are_refused),
    {0},
};
