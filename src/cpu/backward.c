/* Backward's steps, in order. The whole batch is checked before any gradient is written. */
#include "cpu/gradients.h"
#include "cpu/operations.h"
#include "cpu/tasks.h"

static void clear_bytes(void *data, int64_t begin, int64_t end) {
    memset((char *)data + begin, 0, (size_t)(end - begin));
}

tbe_report tbe_cpu_backward(const tbe_call *call, const tbe_lookup *lookup, const char *weights,
                            const tbe_matrix *upstream, const tbe_gradients *gradients) {
    tbe_grouping grouping;
    const tbe_report report = tbe_list_entries(&grouping, call, lookup, upstream);
    if (report.status != TBE_OK) {
        return report;
    }
    if (gradients->sample_weights) {
        tbe_sample_weight_gradient(&grouping, weights, gradients->sample_weights);
    }
    if (gradients->tables.data) {
        tbe_sort_tables(&grouping);
        if (gradients->mode == TBE_OVERWRITE) {
            const int64_t bytes =
                call->layout->gradient_elements * tbe_dtype_bytes(gradients->dtype);
            tbe_run_range(&call->threads, bytes, 1, clear_bytes, gradients->tables.data);
        }
        tbe_reduce_rows(&grouping, gradients);
    } else if (gradients->sparse) {
        tbe_sort_tables(&grouping);
        tbe_list_sparse_rows(&grouping, gradients->sparse);
        tbe_reduce_rows(&grouping, gradients);
    }
    return report;
}

/* Grouping first gives each row one writer, however often the batch names it. */
tbe_report tbe_cpu_zero_gradient_rows(const tbe_call *call, const tbe_lookup *lookup,
                                      const tbe_gradients *gradients) {
    tbe_grouping grouping;
    const tbe_report report = tbe_list_entries(&grouping, call, lookup, NULL);
    if (report.status == TBE_OK) {
        tbe_sort_tables(&grouping);
        tbe_reduce_rows(&grouping, gradients);
    }
    return report;
}
