/* The API's calls that take a batch: check the arguments, call the back end, pass on its report. */
#include "api/arguments.h"
#include "api/bag_lengths.h"
#include "api/batch.h"
#include "api/context.h"
#include "api/gradients.h"
#include "api/reports.h"

/* A call's checked arguments. Each pass fills the ones that it has. */
typedef struct pass_arguments {
    tbe_call call;
    tbe_lookup lookup;
    tbe_matrix matrix; /* the output, or the upstream gradient */
    tbe_gradients gradients;
    tbe_sparse_gradient sparse;
} pass_arguments;

/* On the caller's stack, as a pass allocates nothing. Room for the most features would take 16 KiB
 * from every call, also from one with offsets. */
#define PLACE_FIXED_BAGS(a)                                                                        \
    tbe_place_fixed_bags(                                                                          \
        (a).call.layout, &(a).lookup,                                                              \
        __builtin_alloca((size_t)(tbe_num_id_starts((a).call.layout, &(a).lookup) + 1) *           \
                         sizeof(int32_t)))

static tbe_status check_forward(const tbe_layout *layout, tbe_buffer weights,
                                const tbe_batch *batch, const tbe_matrix *output,
                                const tbe_context *context, pass_arguments *a) {
    TBE_TRY(tbe_read_context(layout, context, &a->call));
    TBE_TRY(tbe_read_batch(&a->call, batch, &a->lookup));
    TBE_TRY(tbe_check_weights(&a->call, weights, TBE_READ));
    TBE_TRY(tbe_read_matrix(output, "output", &a->matrix));
    return tbe_fit_output(&a->call, &a->lookup, &a->matrix, "output");
}

tbe_status tbe_forward(const tbe_layout *layout, tbe_buffer weights, const tbe_batch *batch,
                       const tbe_matrix *output, const tbe_context *context) {
    pass_arguments a;
    tbe_status status = check_forward(layout, weights, batch, output, context, &a);
    status = status != TBE_OK ? status : PLACE_FIXED_BAGS(a);
    if (status != TBE_OK) {
        return tbe_refuse(&a.call, status);
    }
    return tbe_conclude(&a.call,
                        layout->backend->forward(&a.call, &a.lookup, weights.data, &a.matrix));
}

static tbe_status check_sample_weight_gradient(const tbe_call *call, const tbe_lookup *lookup,
                                               const tbe_gradients *gradients) {
    TBE_TRY(tbe_check_count(gradients->num_sample_weights, lookup->num_ids, INT64_MAX,
                            "gradients.num_sample_weights"));
    if (lookup->num_ids > 0) {
        TBE_TRY(tbe_check_reach(call, gradients->sample_weights, TBE_DEVICE_READS,
                                "gradients.sample_weights"));
    }
    return tbe_check_array(gradients->sample_weights, lookup->num_ids, sizeof(float),
                           "gradients.sample_weights");
}

static tbe_status check_gradient_pass(const tbe_layout *layout, const tbe_batch *batch,
                                      const tbe_gradients *gradients, const tbe_context *context,
                                      pass_arguments *a) {
    TBE_TRY(tbe_read_context(layout, context, &a->call));
    TBE_TRY(tbe_read_batch(&a->call, batch, &a->lookup));
    TBE_TRY(tbe_read_gradients(gradients, &a->gradients, &a->sparse));
    return tbe_check_workspace(&a->call, a->lookup.num_ids, a->lookup.num_bags);
}

static tbe_status check_backward(tbe_buffer weights, const tbe_const_matrix *upstream,
                                 pass_arguments *a) {
    const tbe_gradients *wanted = &a->gradients;
    const bool wants_dense = wanted->tables.data || wanted->tables.bytes != 0;
    if (a->call.layout->widest_max > 0 && (wants_dense || wanted->sparse)) {
        TBE_TRY(tbe_check_weights(&a->call, weights, TBE_READ));
    }
    if (wants_dense) {
        TBE_TRY(tbe_check_dense_gradient(&a->call, wanted, TBE_WRITE));
    }
    if (wanted->sparse) {
        TBE_TRY(tbe_check_sparse_gradient(&a->call, wanted->sparse, a->lookup.num_ids, TBE_WRITE));
    }
    if (wanted->sample_weights || wanted->num_sample_weights != 0) {
        TBE_TRY(check_sample_weight_gradient(&a->call, &a->lookup, wanted));
        TBE_TRY(tbe_check_weights(&a->call, weights, TBE_READ));
    }
    TBE_TRY(tbe_read_const_matrix(upstream, "upstream", &a->matrix));
    return tbe_fit_output(&a->call, &a->lookup, &a->matrix, "upstream");
}

tbe_status tbe_backward(const tbe_layout *layout, tbe_buffer weights, const tbe_batch *batch,
                        const tbe_const_matrix *upstream, const tbe_gradients *gradients,
                        const tbe_context *context) {
    pass_arguments a;
    tbe_status status = check_gradient_pass(layout, batch, gradients, context, &a);
    status = status != TBE_OK ? status : check_backward(weights, upstream, &a);
    status = status != TBE_OK ? status : PLACE_FIXED_BAGS(a);
    if (status != TBE_OK) {
        return tbe_refuse(&a.call, status);
    }
    return tbe_conclude(&a.call, layout->backend->backward(&a.call, &a.lookup, weights.data,
                                                           &a.matrix, &a.gradients));
}

tbe_status tbe_zero_gradient_rows(const tbe_layout *layout, const tbe_batch *batch,
                                  const tbe_gradients *gradients, const tbe_context *context) {
    pass_arguments a;
    tbe_status status = check_gradient_pass(layout, batch, gradients, context, &a);
    status = status != TBE_OK ? status : tbe_check_dense_gradient(&a.call, &a.gradients, TBE_WRITE);
    status = status != TBE_OK ? status : PLACE_FIXED_BAGS(a);
    if (status != TBE_OK) {
        return tbe_refuse(&a.call, status);
    }
    return tbe_conclude(&a.call,
                        layout->backend->zero_gradient_rows(&a.call, &a.lookup, &a.gradients));
}
