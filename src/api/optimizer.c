/* The API's optimizer calls. */
#include <float.h>

#include "api/arguments.h"
#include "api/context.h"
#include "api/gradients.h"
#include "api/reports.h"
#include "core/layout.h"

static tbe_status read_optimizer(const tbe_optimizer *source, tbe_optimizer *optimizer) {
    TBE_TRY(TBE_READ_STRUCT(optimizer, source, squares, "optimizer"));
    if (optimizer->flags & ~(uint32_t)TBE_HAS_BETAS) {
        return TBE_FAIL(TBE_UNSUPPORTED, "optimizer.flags 0x%" PRIx32 " has an unknown bit",
                        optimizer->flags);
    }
    TBE_TRY(tbe_check_index(optimizer->algorithm, TBE_ADAMW + 1, "optimizer.algorithm"));
    return tbe_check_index(optimizer->rounding, TBE_ROUND_NEAREST + 1, "optimizer.rounding");
}

static void size_state(const tbe_layout *layout, tbe_optimizer *optimizer) {
    const tbe_algorithm algorithm = optimizer->algorithm;
    const size_t each = (size_t)(algorithm == TBE_ROWWISE_ADAGRAD ? layout->total_rows
                                                                  : layout->gradient_elements) *
                        sizeof(float);
    optimizer->steps.bytes = sizeof(int64_t);
    optimizer->momentum.bytes = algorithm == TBE_ADAMW ? each : 0;
    optimizer->squares.bytes = algorithm == TBE_SGD ? 0 : each;
}

static tbe_status check_setting(double value, double low, double high, const char *name) {
    return value >= low && value < high
               ? TBE_OK
               : TBE_INVALID("optimizer.%s is %g, outside [%g, %g)", name, value, low, high);
}

static tbe_status read_settings(const tbe_optimizer *o, tbe_settings *settings) {
    const bool is_adamw = o->algorithm == TBE_ADAMW;
    const bool has_betas = o->flags & TBE_HAS_BETAS;
    if (!is_adamw && (has_betas || o->weight_decay != 0)) {
        return TBE_INVALID("optimizer has betas or a weight_decay, which only TBE_ADAMW takes");
    }
    if (o->algorithm == TBE_SGD && o->epsilon != 0) {
        return TBE_INVALID("optimizer has an epsilon, which TBE_SGD does not take");
    }
    if (!has_betas && (o->beta1 != 0 || o->beta2 != 0)) {
        return TBE_INVALID("optimizer has a beta, and its flags lack TBE_HAS_BETAS");
    }
    const bool takes_defaults = is_adamw && !has_betas;
    *settings = (tbe_settings){o->algorithm,
                               o->rounding,
                               o->seed,
                               o->learning_rate,
                               o->epsilon != 0 ? o->epsilon : (is_adamw ? 1e-8 : 1e-10),
                               takes_defaults ? 0.9 : o->beta1,
                               takes_defaults ? 0.999 : o->beta2,
                               o->weight_decay};
    /* Within these bounds, the factors of a step are finite in FP32. */
    const double most = 1e12;
    TBE_TRY(check_setting(settings->learning_rate, 0, most, "learning_rate"));
    TBE_TRY(check_setting(settings->epsilon, FLT_MIN, most, "epsilon"));
    TBE_TRY(check_setting(settings->beta1, 0, 1, "beta1"));
    TBE_TRY(check_setting(settings->beta2, 0, 1, "beta2"));
    return check_setting(settings->weight_decay, 0, most, "weight_decay");
}

tbe_status tbe_size_optimizer(const tbe_layout *layout, tbe_optimizer *optimizer) {
    TBE_TRY(tbe_check_pointer(layout, "layout"));
    tbe_optimizer checked;
    TBE_TRY(read_optimizer(optimizer, &checked));
    tbe_settings settings;
    TBE_TRY(read_settings(&checked, &settings));
    size_state(layout, optimizer);
    return TBE_OK;
}

static tbe_status check_state(const tbe_call *call, const tbe_optimizer *optimizer) {
    tbe_optimizer needed = *optimizer;
    size_state(call->layout, &needed);
    TBE_TRY(tbe_check_typed_buffer(call, optimizer->steps, (int64_t)needed.steps.bytes,
                                   sizeof(int64_t), TBE_WRITE, "optimizer.steps"));
    TBE_TRY(tbe_check_typed_buffer(call, optimizer->momentum, (int64_t)needed.momentum.bytes,
                                   sizeof(float), TBE_WRITE, "optimizer.momentum"));
    TBE_TRY(tbe_check_typed_buffer(call, optimizer->squares, (int64_t)needed.squares.bytes,
                                   sizeof(float), TBE_WRITE, "optimizer.squares"));
    const float *scale = optimizer->gradient_scale;
    TBE_TRY(tbe_check_array(scale, scale != NULL, sizeof *scale, "optimizer.gradient_scale"));
    return tbe_check_reach(call, scale, TBE_DEVICE_READS, "optimizer.gradient_scale");
}

static tbe_status take_gradient(const tbe_call *call, const tbe_gradients *source,
                                tbe_update *update) {
    tbe_gradients gradients;
    tbe_sparse_gradient sparse;
    TBE_TRY(tbe_read_gradients(source, &gradients, &sparse));
    update->gradient_dtype = gradients.dtype;
    if (!gradients.sparse) {
        update->gradient = gradients.tables.data;
        update->most_items = call->layout->total_rows;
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
                             const tbe_gradients *gradients, const tbe_optimizer *source,
                             tbe_update *update) {
    const tbe_layout *layout = call->layout;
    tbe_optimizer optimizer;
    TBE_TRY(read_optimizer(source, &optimizer));
    *update = (tbe_update){.tables = layout->tables,
                           .num_tables = layout->num_tables,
                           .scale = optimizer.gradient_scale,
                           .weights = weights.data,
                           .steps = optimizer.steps.data,
                           .momentum = optimizer.momentum.data,
                           .squares = optimizer.squares.data,
                           .dtype = layout->dtype};
    TBE_TRY(read_settings(&optimizer, &update->settings));
    TBE_TRY(tbe_check_weights(call, weights, TBE_WRITE));
    TBE_TRY(take_gradient(call, gradients, update));
    TBE_TRY(check_state(call, &optimizer));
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
