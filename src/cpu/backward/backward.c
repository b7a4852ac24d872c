/* Backward's steps, in order. The whole batch is checked before any gradient is written. */
#include "cpu/backward/steps.h"
#include "cpu/operations.h"
#include "cpu/shared/tasks.h"

typedef struct clear_job {
    char *data;
    int64_t bytes;
    int64_t pieces;
} clear_job;

static void clear_piece(void *arg, int64_t index) {
    const clear_job *job = arg;
    const int64_t begin = tbe_piece_start(job->bytes, job->pieces, index);
    const int64_t end = tbe_piece_start(job->bytes, job->pieces, index + 1);
    memset(job->data + begin, 0, (size_t)(end - begin));
}

/* One piece for each thread: on Zen, a memset is over twice as fast once it outgrows the cache. */
static void clear(const tbe_threads *threads, void *data, int64_t bytes) {
    clear_job job = {data, bytes, tbe_min(threads->count, tbe_task_count(threads, bytes))};
    tbe_run_tasks(threads, job.pieces, clear_piece, &job);
}

tbe_report tbe_cpu_backward(const tbe_call *call, const tbe_lookup *lookup, const char *weights,
                            const tbe_matrix *upstream, const tbe_gradients *gradients) {
    tbe_grouping grouping;
    const tbe_report report =
        tbe_list_entries(&grouping, call, lookup, upstream, call->workspace.data);
    if (report.status != TBE_OK) {
        return report;
    }
    if (gradients->sample_weights) {
        tbe_sample_weight_gradient(&grouping, weights, gradients->sample_weights);
    }
    if (gradients->tables.data || gradients->sparse) {
        tbe_find_winners(&grouping, weights);
        tbe_sort_tables(&grouping);
    }
    if (gradients->tables.data) {
        if (gradients->mode == TBE_OVERWRITE) {
            const int64_t bytes =
                call->layout->gradient_elements * tbe_dtype_bytes(gradients->dtype);
            clear(&call->threads, gradients->tables.data, bytes);
        }
        tbe_reduce_rows(&grouping,
                        &(tbe_row_sink){gradients->tables.data, .dtype = gradients->dtype,
                                        .accumulates = gradients->mode == TBE_ACCUMULATE});
    } else if (gradients->sparse) {
        tbe_list_sparse_rows(&grouping, gradients->sparse);
        tbe_reduce_rows(&grouping, &(tbe_row_sink){gradients->sparse->values.data,
                                                   .starts = gradients->sparse->starts.data,
                                                   .dtype = TBE_FP32});
    }
    return report;
}

/* Grouping first gives each row one writer, however often the batch names it. */
tbe_report tbe_cpu_zero_gradient_rows(const tbe_call *call, const tbe_lookup *lookup,
                                      const tbe_gradients *gradients) {
    tbe_grouping grouping;
    const tbe_report report = tbe_list_entries(&grouping, call, lookup, NULL, call->workspace.data);
    if (report.status == TBE_OK) {
        tbe_sort_tables(&grouping);
        tbe_reduce_rows(&grouping,
                        &(tbe_row_sink){gradients->tables.data, .dtype = gradients->dtype});
    }
    return report;
}
