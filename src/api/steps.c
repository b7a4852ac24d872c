/* The API's optimizer steps, and the norms of a fused step's gradient. */
#include "api/arguments.h"
#include "api/context.h"
#include "api/gradients.h"
#include "api/micro_batches.h"
#include "api/optimizer.h"
#include "api/reports.h"
#include "core/layout.h"

static tbe_status take_gradient(const tbe_call *call, const tbe_gradients *source,
                                tbe_update *update) {
    tbe_gradients gradients;
    tbe_sparse_gradient sparse;
    TBE_TRY(tbe_read_gradients(source, &gradients, &sparse));
    update->gradient_dtype = gradients.dtype;
    if (!gradients.sparse) {
        update->gradient = gradients.tables.data;
        update->most_items = call->layout->trained_rows;
        return tbe_check_dense_gradient(call, &gradients, TBE_READ);
    }
    update->starts = sparse.starts.data;
    update->rows = sparse.rows.data;
    update->gradient = sparse.values.data;
    update->most_items = (int64_t)(sparse.rows.bytes / sizeof(int64_t));
    update->most_values = (int64_t)(sparse.values.bytes / sizeof(float));
    return tbe_check_sparse_gradient(call, &sparse, 0, TBE_READ);
}

static tbe_status check_step(const tbe_call *call, tbe_buffer weights,
                             const tbe_gradients *gradients, const tbe_optimizer *optimizer,
                             tbe_update *update) {
    TBE_TRY(tbe_read_update(call, weights, optimizer, update));
    TBE_TRY(take_gradient(call, gradients, update));
    return tbe_check_workspace(call, 0, 0);
}

tbe_status tbe_step(const tbe_layout *layout, tbe_buffer weights, const tbe_gradients *gradients,
                    const tbe_optimizer *optimizer, const tbe_context *context) {
    tbe_call call;
    tbe_update update;
    tbe_status status = tbe_read_context(layout, context, &call);
    status = status != TBE_OK ? status : check_step(&call, weights, gradients, optimizer, &update);
    return status != TBE_OK ? tbe_refuse(&call, status)
                            : tbe_conclude(&call, layout->backend->step(&call, &update));
}

tbe_status tbe_fused_step(const tbe_layout *layout, tbe_buffer weights,
                          const tbe_micro_batch *micro_batches, int64_t num_micro_batches,
                          const tbe_optimizer *optimizer, const tbe_context *context) {
    tbe_call call;
    tbe_update update;
    tbe_source_list list;
    tbe_status status = tbe_read_context(layout, context, &call);
    status = status != TBE_OK ? status : tbe_read_update(&call, weights, optimizer, &update);
    status = status != TBE_OK ? status
                              : tbe_read_sources(&call, micro_batches, num_micro_batches, &list);
    if (status != TBE_OK) {
        return tbe_refuse(&call, status);
    }
    const tbe_report report = layout->backend->fused_step(&call, &list.sources, &update);
    tbe_free_sources(&list);
    return tbe_conclude(&call, report);
}

static tbe_status check_norms(const tbe_call *call, tbe_buffer weights, const float *scale,
                              const tbe_norms *norms) {
    if (call->layout->widest_max > 0) {
        if (!weights.data && weights.bytes == 0 && call->layout->weights_bytes > 0) {
            return TBE_INVALID("the gradient of max pooling depends on the weights; pass them to "
                               "tbe_gradient_norms_with_weights");
        }
        TBE_TRY(tbe_check_weights(call, weights, TBE_READ));
    }
    TBE_TRY(tbe_check_device_float(call, scale, "scale"));
    TBE_TRY(tbe_check_pointer(norms, "norms"));
    return tbe_check_device_float(call, norms, "norms");
}

tbe_status tbe_gradient_norms_with_weights(const tbe_layout *layout, tbe_buffer weights,
                                           const tbe_micro_batch *micro_batches,
                                           int64_t num_micro_batches, const float *scale,
                                           tbe_norms *norms, const tbe_context *context) {
    tbe_call call;
    tbe_source_list list;
    tbe_status status = tbe_read_context(layout, context, &call);
    status = status != TBE_OK ? status : check_norms(&call, weights, scale, norms);
    status = status != TBE_OK ? status
                              : tbe_read_sources(&call, micro_batches, num_micro_batches, &list);
    if (status != TBE_OK) {
        return tbe_refuse(&call, status);
    }
    const tbe_report report =
        layout->backend->gradient_norms(&call, &list.sources, weights.data, scale, norms);
    tbe_free_sources(&list);
    return tbe_conclude(&call, report);
}

tbe_status tbe_gradient_norms(const tbe_layout *layout, const tbe_micro_batch *micro_batches,
                              int64_t num_micro_batches, const float *scale, tbe_norms *norms,
                              const tbe_context *context) {
    return tbe_gradient_norms_with_weights(layout, (tbe_buffer){0}, micro_batches,
                                           num_micro_batches, scale, norms, context);
}
