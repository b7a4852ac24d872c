/* Forward: shares the bags among tasks, and sends each by the fastest route that takes it. */
#include "cpu/forward/routes.h"
#include "cpu/operations.h"
#include "cpu/shared/faults.h"

static void pool_slice(tbe_forward_pass *pass, tbe_slice *slice, tbe_sum_list *list) {
    if (slice->block.pooling == TBE_POOL_MAX) {
        tbe_pool_maxima(pass, slice);
    } else {
        slice->first_bag = tbe_pool_directly(pass, slice);
        tbe_list_slice(pass, slice, list);
    }
}

static void forward_task(void *arg, int64_t task) {
    tbe_forward_pass *pass = arg;
    const tbe_plan *plan = &pass->summation.plan;
    tbe_sum_list list;
    tbe_list_init(&list, pass->summation.kernels, pass->summation.format);
    const int64_t end_of_whole_blocks = plan->cuts[task + 1].segment;
    tbe_span span;
    for (int64_t i = 0; tbe_task_span(plan, task, i, &span);) {
        const int64_t listed =
            span.begin == 0 ? tbe_list_small_blocks(pass, span.segment, end_of_whole_blocks, &list)
                            : 0;
        tbe_slice slice;
        if (listed == 0 && tbe_task_slice(plan, pass->lookup, task, i, &slice)) {
            pool_slice(pass, &slice, &list);
        }
        i += tbe_max(listed, 1);
    }
    tbe_list_flush(&list);
}

/* What this call writes, which may be far less than the caller's buffer holds. */
static int64_t output_bytes(const tbe_layout *layout, const tbe_lookup *lookup,
                            const tbe_matrix *output) {
    int64_t elements = layout->is_pooled ? 0 : lookup->num_ids * layout->output_width;
    for (int64_t f = 0; f < layout->num_features && layout->is_pooled; f++) {
        const int64_t bags =
            tbe_feature_first_bag(lookup, f + 1) - tbe_feature_first_bag(lookup, f);
        elements += bags * layout->tables[layout->features[f].table].width;
    }
    return elements * tbe_dtype_bytes(output->dtype);
}

tbe_report tbe_cpu_forward(const tbe_call *call, const tbe_lookup *lookup, const char *weights,
                           const tbe_matrix *output) {
    const tbe_report report = tbe_check_offsets(&call->threads, lookup);
    if (report.status != TBE_OK) {
        return report;
    }
    const tbe_layout *layout = call->layout;
    tbe_forward_pass pass; /* no initialiser: clearing its arrays would show at a batch of 1 */
    pass.lookup = lookup;
    pass.weights = weights;
    pass.output = output->data;
    pass.element_bytes = tbe_dtype_bytes(output->dtype);
    pass.output_width = layout->output_width;
    tbe_summation *summation = &pass.summation;
    summation->kernels = layout->backend->kernels;
    /* Each table brings its own source type. */
    summation->format = layout->is_pooled ? (tbe_sum_format){.target = output->dtype}
                                          : tbe_conversion(TBE_FP32, output->dtype);
    summation->format.bypass_cache = output_bytes(layout, lookup, output) >= TBE_BYPASS_BYTES;
    summation->gather = tbe_gather_ids;
    tbe_plan_slices(&summation->plan, &call->threads, lookup);
    tbe_run_summation(summation, &call->threads, forward_task, &pass);

    if (!layout->is_pooled) {
        tbe_zero_id_outputs(&pass, 0, tbe_feature_first_position(lookup, 0));
        tbe_zero_id_outputs(&pass, tbe_bag_start(lookup, lookup->num_bags), lookup->num_ids);
    }
    return tbe_judge_ids(call, lookup, summation->bad_ids);
}
