/* The device decides whether a step takes place, so that a replayed graph decides anew. */
#ifndef TBE_CUDA_STEP_VERDICT_CUH
#define TBE_CUDA_STEP_VERDICT_CUH

#include "cuda/step/job.cuh"

namespace tbe_cuda {

/* After a failed backward, the gradient may be anything. */
TBE_DEVICE bool is_ruled_out(const step_job &job) {
    return job.record->is_claimed || tbe_skips_step(&job.update);
}

template <class Gradient>
__global__ void __launch_bounds__(block_threads, Gradient::blocks)
    check_items(const __grid_constant__ gradient_job<Gradient> whole) {
    const step_job &job = whole.step;
    const tbe_update &update = job.update;
    /* The block returns as one, though another stream may claim the record while it looks. */
    if (__syncthreads_or(is_ruled_out(job)) || job.gate->bad_start.is_set() ||
        !whole.gradient.needs_check(job)) {
        return;
    }
    const float scale = tbe_gradient_scale(&update);
    int64_t lowest = INT64_MAX;
    for_each_row<gradient_row, step_loads>(
        whole,
        [&](int table, int64_t item, gradient_row &row) {
            row = {item, static_cast<int>(update.tables[table].width)};
            lowest = tbe_is_bad_item(&update, table, item) ? tbe_min(item, lowest) : lowest;
            return true;
        },
        [&](auto group, const gradient_row &row, auto read) {
            bool is_usable = true;
            group.for_each_share(row.width, [&](const auto &share) {
                const auto values = read(share);
                TBE_UNROLL
                for (const float value : values.at) {
                    is_usable &= tbe_is_usable_gradient(update.settings.algorithm, value * scale);
                }
            });
            lowest = is_usable ? lowest : tbe_min(row.item, lowest);
        });
    if (lowest != INT64_MAX) {
        job.gate->bad_item.note(lowest);
    }
}

/* Checks each table's settings and its start in a sparse gradient. */
tbe_status begin_checks(const tbe_call &call, const step_job &job);

/* Opens or shuts the gate. If it opens, it counts the step. */
tbe_status end_checks(const tbe_call &call, const step_job &job);

template <class Gradient>
tbe_status check_step(const tbe_call &call, const gradient_job<Gradient> &job) {
    TBE_TRY(begin_checks(call, job.step));
    /* One wave, as a fused step's blocks nearly always return at once. */
    TBE_TRY(launch(check_items<Gradient>, job.threads(1), call, job));
    return end_checks(call, job.step);
}

} // namespace tbe_cuda

#endif
