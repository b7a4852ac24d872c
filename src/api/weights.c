/* The API's calls that fill and read tables. */
#include "api/arguments.h"
#include "api/buffers.h"
#include "api/context.h"
#include "api/table_names.h"
#include "core/float_mode.h"
#include "core/layout.h"

/* Each takes the two parameters of its public call. They are never inlined, which keeps their
 * arithmetic inside the default floating-point mode. */
typedef tbe_status (*describe_fn)(float, float, tbe_dtype, tbe_distribution *);

__attribute__((noinline)) static tbe_status describe_uniform(float low, float high, tbe_dtype dtype,
                                                             tbe_distribution *distribution) {
    if (!isfinite(low) || !isfinite(high) || low > high) {
        return TBE_INVALID("the range [%g, %g] must be finite and ascending", low, high);
    }
    distribution->shift = low;
    distribution->scale = high - low;
    if (!tbe_fits(low, dtype) || !tbe_fits(high, dtype) || !isfinite(distribution->scale)) {
        return TBE_FAIL(TBE_VALUE_OVERFLOW, "the range [%g, %g] is too wide for %s", low, high,
                        tbe_dtype_name(dtype));
    }
    return TBE_OK;
}

__attribute__((noinline)) static tbe_status
describe_normal(float mean, float stddev, tbe_dtype dtype, tbe_distribution *distribution) {
    if (!isfinite(mean) || !isfinite(stddev) || stddev < 0) {
        return TBE_INVALID("mean %g and stddev %g must be finite, and stddev not negative", mean,
                           stddev);
    }
    distribution->shift = mean;
    distribution->scale = stddev;
    distribution->is_normal = true;
    if (!tbe_fits(fabsf(mean) + TBE_NORMAL_BOUND * stddev, dtype)) {
        return TBE_FAIL(TBE_VALUE_OVERFLOW, "mean %g and stddev %g can give values past %s's range",
                        mean, stddev, tbe_dtype_name(dtype));
    }
    return TBE_OK;
}

static tbe_status initialise(const tbe_layout *layout, tbe_buffer weights, int64_t table,
                             uint64_t seed, describe_fn describe, float first, float second,
                             const tbe_context *context) {
    tbe_call call;
    TBE_TRY(tbe_read_context(layout, context, &call));
    TBE_TRY(tbe_check_weights(&call, weights, TBE_WRITE));
    const bool all = table == TBE_ALL_TABLES;
    if (!all) {
        TBE_TRY(tbe_check_index(table, layout->num_tables, "table"));
    }
    tbe_distribution distribution = {.seed = seed};
    const tbe_float_mode mode = tbe_float_mode_enter();
    const tbe_status status = describe(first, second, layout->dtype, &distribution);
    tbe_float_mode_leave(mode);
    TBE_TRY(status);

    return layout->backend->initialise(&call, weights.data, all ? 0 : table,
                                       all ? layout->num_tables : table + 1, &distribution);
}

tbe_status tbe_init_uniform(const tbe_layout *layout, tbe_buffer weights, int64_t table,
                            uint64_t seed, float low, float high, const tbe_context *context) {
    return initialise(layout, weights, table, seed, describe_uniform, low, high, context);
}

tbe_status tbe_init_normal(const tbe_layout *layout, tbe_buffer weights, int64_t table,
                           uint64_t seed, float mean, float stddev, const tbe_context *context) {
    return initialise(layout, weights, table, seed, describe_normal, mean, stddev, context);
}

typedef enum row_choice { WHOLE_TABLE, LISTED_ROWS } row_choice;

static tbe_status check_listed_rows(const tbe_layout *layout, const tbe_transfer *transfer,
                                    int64_t table) {
    TBE_TRY(tbe_check_count(transfer->num_rows, 0, TBE_MAX_BYTES / 8, "num_rows"));
    TBE_TRY(tbe_check_array(transfer->rows, transfer->num_rows, sizeof(int64_t), "rows"));
    for (int64_t i = 0; i < transfer->num_rows; i++) {
        if (!tbe_is_row(transfer->table, transfer->rows[i])) {
            return TBE_FAIL(TBE_BAD_ID,
                            "rows[%" PRId64 "] is %" PRId64 ", and %s has rows [0, %" PRId64 ")", i,
                            transfer->rows[i], tbe_label_table(layout->table_names, table).text,
                            transfer->table->rows);
        }
    }
    return TBE_OK;
}

/* `transfer` comes with its direction, its matrix and, for LISTED_ROWS, its rows. */
static tbe_status move_rows(const tbe_layout *layout, tbe_buffer weights, int64_t table,
                            row_choice choice, tbe_transfer *transfer, const tbe_context *context) {
    tbe_call call;
    TBE_TRY(tbe_read_context(layout, context, &call));
    TBE_TRY(tbe_check_weights(&call, weights, transfer->is_import ? TBE_WRITE : TBE_READ));
    TBE_TRY(tbe_check_index(table, layout->num_tables, "table"));
    transfer->weights = weights.data;
    transfer->table = &layout->tables[table];
    transfer->source_dtype = transfer->is_import ? transfer->matrix.dtype : layout->dtype;
    transfer->target_dtype = transfer->is_import ? layout->dtype : transfer->matrix.dtype;
    if (choice == WHOLE_TABLE) {
        transfer->num_rows = transfer->table->rows;
    } else {
        TBE_TRY(tbe_check_reach(&call, transfer->rows, TBE_HOST_READS, "rows"));
        TBE_TRY(check_listed_rows(layout, transfer, table));
    }
    TBE_TRY(tbe_fit_matrix(&transfer->matrix, transfer->num_rows, transfer->table->width,
                           transfer->is_import ? "source" : "target"));

    tbe_overflow overflow = {.row = -1};
    TBE_TRY(layout->backend->transfer(&call, transfer, &overflow));
    if (overflow.row >= 0) {
        return TBE_FAIL(TBE_VALUE_OVERFLOW,
                        "%s, row %" PRId64 ", column %" PRId64 ": %.9g is too large for %s",
                        tbe_label_table(layout->table_names, table).text, overflow.row,
                        overflow.column, overflow.value, tbe_dtype_name(transfer->target_dtype));
    }
    return TBE_OK;
}

tbe_status tbe_import_table(const tbe_layout *layout, tbe_buffer weights, int64_t table,
                            const tbe_const_matrix *source, const tbe_context *context) {
    tbe_transfer transfer = {.is_import = true};
    TBE_TRY(tbe_read_const_matrix(source, "source", &transfer.matrix));
    return move_rows(layout, weights, table, WHOLE_TABLE, &transfer, context);
}

tbe_status tbe_export_table(const tbe_layout *layout, tbe_buffer weights, int64_t table,
                            const tbe_matrix *target, const tbe_context *context) {
    tbe_transfer transfer = {.is_import = false};
    TBE_TRY(tbe_read_matrix(target, "target", &transfer.matrix));
    return move_rows(layout, weights, table, WHOLE_TABLE, &transfer, context);
}

tbe_status tbe_import_rows(const tbe_layout *layout, tbe_buffer weights, int64_t table,
                           const int64_t *rows, int64_t num_rows, const tbe_const_matrix *source,
                           const tbe_context *context) {
    tbe_transfer transfer = {.rows = rows, .num_rows = num_rows, .is_import = true};
    TBE_TRY(tbe_read_const_matrix(source, "source", &transfer.matrix));
    return move_rows(layout, weights, table, LISTED_ROWS, &transfer, context);
}

tbe_status tbe_export_rows(const tbe_layout *layout, tbe_buffer weights, int64_t table,
                           const int64_t *rows, int64_t num_rows, const tbe_matrix *target,
                           const tbe_context *context) {
    tbe_transfer transfer = {.rows = rows, .num_rows = num_rows, .is_import = false};
    TBE_TRY(tbe_read_matrix(target, "target", &transfer.matrix));
    return move_rows(layout, weights, table, LISTED_ROWS, &transfer, context);
}
