/* The API's calls that take a batch: check the arguments, call the back end, word its report. */
#include <string.h>

#include "core/arguments.h"
#include "core/batch.h"

static tbe_status deliver(const tbe_call *call, tbe_report report) {
    if (call->report) {
        report.struct_size = call->report->struct_size;
        memcpy(call->report, &report, (size_t)tbe_min(report.struct_size, sizeof report));
    }
    if (report.status == TBE_BAD_ID) {
        return TBE_FAIL(TBE_BAD_ID,
                        "bad id %" PRId64 " at position %" PRId64 " (feature %" PRId64
                        ", sample %" PRId64 "): table %" PRId64 " has rows [0, %" PRId64 ")",
                        report.value, report.position, report.feature, report.sample, report.table,
                        report.valid_max + 1);
    }
    if (report.status == TBE_BAD_OFFSETS) {
        return TBE_FAIL(TBE_BAD_OFFSETS,
                        "bad offset %" PRId64 " at position %" PRId64 ": it must be in [%" PRId64
                        ", %" PRId64 "], as offsets ascend from 0 to at most the number of ids",
                        report.value, report.position, report.valid_min, report.valid_max);
    }
    return TBE_OK;
}

static tbe_status begin_pass(const tbe_layout *layout, const tbe_batch *batch,
                             const tbe_context *context, tbe_call *call, tbe_lookup *lookup) {
    TBE_TRY(tbe_read_context(layout, context, call));
    /* A call that fails on an argument must not leave an earlier call's report standing. */
    (void)deliver(call, tbe_clean_report(0));
    return tbe_read_batch(layout, batch, lookup);
}

tbe_status tbe_forward(const tbe_layout *layout, tbe_buffer weights, const tbe_batch *batch,
                       const tbe_matrix *output, const tbe_context *context) {
    tbe_call call;
    tbe_lookup lookup;
    tbe_matrix matrix;
    TBE_TRY(begin_pass(layout, batch, context, &call, &lookup));
    TBE_TRY(tbe_check_weights(layout, weights));
    TBE_TRY(tbe_read_matrix(output, "output", &matrix));
    TBE_TRY(tbe_fit_output(layout, &lookup, &matrix, "output"));
    return deliver(&call, layout->backend->forward(&call, &lookup, weights.data, &matrix));
}

static tbe_status read_gradients(const tbe_gradients *source, tbe_gradients *gradients) {
    TBE_TRY(TBE_READ_STRUCT(gradients, source, num_sample_weights, "gradients"));
    if (gradients->reserved != 0) {
        return TBE_FAIL(TBE_UNSUPPORTED, "gradients.reserved must be 0");
    }
    if (gradients->mode != TBE_OVERWRITE && gradients->mode != TBE_ACCUMULATE) {
        return TBE_INVALID("gradients.mode is %" PRId32 "; use TBE_OVERWRITE or TBE_ACCUMULATE",
                           gradients->mode);
    }
    return TBE_OK;
}

static tbe_status check_table_gradient(const tbe_layout *layout, const tbe_gradients *gradients) {
    size_t bytes = 0;
    TBE_TRY(tbe_gradient_bytes(layout, gradients->dtype, &bytes));
    return tbe_check_memory(gradients->tables.data, gradients->tables.bytes, (int64_t)bytes,
                            "gradients.tables");
}

static tbe_status check_sample_weight_gradient(const tbe_lookup *lookup,
                                               const tbe_gradients *gradients) {
    TBE_TRY(tbe_check_count(gradients->num_sample_weights, lookup->num_ids, INT64_MAX,
                            "gradients.num_sample_weights"));
    return tbe_check_array(gradients->sample_weights, lookup->num_ids, sizeof(float),
                           "gradients.sample_weights");
}

static tbe_status check_workspace(const tbe_call *call, const tbe_lookup *lookup) {
    size_t bytes = 0;
    TBE_TRY(tbe_workspace_bytes(call->layout, lookup->num_ids, lookup->num_bags, &bytes));
    return tbe_check_memory(call->workspace.data, call->workspace.bytes, (int64_t)bytes,
                            "context.workspace");
}

tbe_status tbe_backward(const tbe_layout *layout, tbe_buffer weights, const tbe_batch *batch,
                        const tbe_const_matrix *upstream, const tbe_gradients *gradients,
                        const tbe_context *context) {
    tbe_call call;
    tbe_lookup lookup;
    tbe_matrix matrix;
    tbe_gradients wanted;
    TBE_TRY(begin_pass(layout, batch, context, &call, &lookup));
    TBE_TRY(tbe_read_const_matrix(upstream, "upstream", &matrix));
    TBE_TRY(tbe_fit_output(layout, &lookup, &matrix, "upstream"));
    TBE_TRY(read_gradients(gradients, &wanted));
    if (wanted.tables.data || wanted.tables.bytes != 0) {
        TBE_TRY(check_table_gradient(layout, &wanted));
    }
    if (wanted.sample_weights || wanted.num_sample_weights != 0) {
        TBE_TRY(check_sample_weight_gradient(&lookup, &wanted));
        TBE_TRY(tbe_check_weights(layout, weights));
    }
    TBE_TRY(check_workspace(&call, &lookup));
    return deliver(&call,
                   layout->backend->backward(&call, &lookup, weights.data, &matrix, &wanted));
}

tbe_status tbe_zero_gradient_rows(const tbe_layout *layout, const tbe_batch *batch,
                                  const tbe_gradients *gradients, const tbe_context *context) {
    tbe_call call;
    tbe_lookup lookup;
    tbe_gradients wanted;
    TBE_TRY(begin_pass(layout, batch, context, &call, &lookup));
    TBE_TRY(read_gradients(gradients, &wanted));
    TBE_TRY(check_table_gradient(layout, &wanted));
    TBE_TRY(check_workspace(&call, &lookup));
    return deliver(&call, layout->backend->zero_gradient_rows(&call, &lookup, &wanted));
}
