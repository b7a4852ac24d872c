/* Import and export: one pass that looks for overflow, then one that converts row by row. */
#include <stdatomic.h>

#include "cpu/operations.h"
#include "cpu/shared/sum_list.h"
#include "cpu/shared/tasks.h"
#include "cpu/tables/overflow.h"

typedef struct transfer_job {
    const tbe_transfer *transfer;
    const tbe_kernels *kernels;
    tbe_sum_format format;
    atomic_bool overflows;
} transfer_job;

static void look_for_overflow(void *arg, int64_t begin, int64_t end) {
    transfer_job *job = arg;
    const int64_t width = job->transfer->table->width;
    for (int64_t i = begin; i < end; i++) {
        const char *row = tbe_row_move_at(job->transfer, i).source;
        if (tbe_any_overflows(row, width, job->format.source, job->format.target)) {
            job->overflows = true;
            return;
        }
    }
}

static tbe_overflow first_overflow(const transfer_job *job) {
    const tbe_transfer *transfer = job->transfer;
    for (int64_t i = 0; i < transfer->num_rows && job->overflows; i++) {
        const char *row = tbe_row_move_at(transfer, i).source;
        const int64_t column =
            tbe_first_overflow(row, transfer->table->width, job->format.source, job->format.target);
        if (column >= 0) {
            return (tbe_overflow){tbe_table_row(transfer, i), column,
                                  tbe_load(row, column, job->format.source)};
        }
    }
    return (tbe_overflow){.row = -1};
}

/* Within one type the bytes are copied, so even NaN payloads survive. */
static void copy_rows(void *arg, int64_t begin, int64_t end) {
    const tbe_transfer *transfer = ((const transfer_job *)arg)->transfer;
    for (int64_t i = begin; i < end; i++) {
        const tbe_row_move move = tbe_row_move_at(transfer, i);
        memcpy(move.target, move.source, (size_t)transfer->table->row_bytes);
    }
}

static void convert_rows(void *arg, int64_t begin, int64_t end) {
    const transfer_job *job = arg;
    tbe_sum_list list;
    tbe_list_init(&list, job->kernels, job->format);
    tbe_list_set_width(&list, job->transfer->table->width);
    for (int64_t i = begin; i < end; i++) {
        const tbe_row_move move = tbe_row_move_at(job->transfer, i);
        tbe_list_add_row(&list, move.source, 1.0F, move.target, 1.0F);
    }
    tbe_list_flush(&list);
}

/* Rows that ascend cannot repeat. A repeated row needs its writes in order. */
static bool targets_are_distinct(const tbe_transfer *transfer) {
    for (int64_t i = 1; i < transfer->num_rows && transfer->is_import && transfer->rows; i++) {
        if (transfer->rows[i] <= transfer->rows[i - 1]) {
            return false;
        }
    }
    return true;
}

tbe_status tbe_cpu_transfer(const tbe_call *call, const tbe_transfer *transfer,
                            tbe_overflow *overflow) {
    const tbe_sum_format format = tbe_conversion(transfer->source_dtype, transfer->target_dtype);
    transfer_job job = {transfer, call->layout->backend->kernels, format, false};
    const int64_t cost = tbe_row_cost(transfer->table->width);

    if (tbe_can_overflow(format.source, format.target)) {
        tbe_run_range(&call->threads, transfer->num_rows, cost, look_for_overflow, &job);
    }
    *overflow = first_overflow(&job);
    if (overflow->row < 0) {
        tbe_run_range(targets_are_distinct(transfer) ? &call->threads : &tbe_this_thread,
                      transfer->num_rows, cost,
                      format.source == format.target ? copy_rows : convert_rows, &job);
    }
    return TBE_OK;
}
