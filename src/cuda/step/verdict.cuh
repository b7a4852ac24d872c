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
    if (is_ruled_out(job) || job.gate->bad_start != no_fault || !whole.gradient.needs_check(job)) {
        return;
    }
    const float scale = tbe_gradient_scale(&update);
    unsigned long long lowest = no_fault;
    whole.gradient.for_each_item(job, [&](int table, int64_t item, auto load) {
        bool is_sound = !tbe_is_bad_item(&update, table, item);
        for_each_vector(job.lanes, update.tables[table].width, [&](int64_t column, int columns) {
            const step_floats values = load(column, columns);
            TBE_UNROLL
            for (const float value : values.at) {
                is_sound &= tbe_is_usable_gradient(update.settings.algorithm, value * scale);
            }
        });
        if (!is_sound && static_cast<unsigned long long>(item) < lowest) {
            lowest = static_cast<unsigned long long>(item);
        }
    });
    if (lowest != no_fault) {
        atomicMin(&job.gate->bad_item, lowest);
    }
}

/* Resets the gate, and checks each table's settings and its start in a sparse gradient. */
tbe_status begin_checks(const tbe_call &call, const step_job &job);

/* Opens or shuts the gate. If it opens, it counts the step. */
tbe_status end_checks(const tbe_call &call, const step_job &job);

template <class Gradient>
tbe_status check_step(const tbe_call &call, const gradient_job<Gradient> &job) {
    TBE_TRY(begin_checks(call, job.step));
    TBE_TRY(launch(check_items<Gradient>, striding_threads(call, job), call, job));
    return end_checks(call, job.step);
}

} // namespace tbe_cuda

#endif
