/* Decides on the device whether a step takes place, so that a replayed graph decides anew. */
#include "cuda/step/job.cuh"

namespace tbe_cuda {
namespace {

__global__ void __launch_bounds__(block_threads)
    check_starts(const __grid_constant__ step_job job) {
    const int64_t table = thread_index();
    if (table < job.update.num_tables && tbe_is_bad_start(&job.update, table)) {
        atomicMin(&job.gate->bad_start, static_cast<unsigned long long>(table));
    }
}

/* After a failed backward, the gradient may be anything. */
TBE_DEVICE bool is_ruled_out(const step_job &job) {
    return job.record->is_claimed || tbe_skips_step(tbe_gradient_scale(&job.update));
}

__global__ void __launch_bounds__(block_threads) check_items(const __grid_constant__ step_job job) {
    const tbe_update &update = job.update;
    if (is_ruled_out(job) || job.gate->bad_start != no_fault) {
        return;
    }
    const float scale = tbe_gradient_scale(&update);
    unsigned long long lowest = no_fault;
    for_each_item(job, [&](int table, int64_t item) {
        bool is_sound = !tbe_is_bad_item(&update, table, item);
        const char *gradient = tbe_item_gradient(&update, table, item);
        for_each_vector(job, update.tables[table].width, [&](int64_t column, int columns) {
            const step_floats values =
                load_columns(gradient, update.gradient_dtype, column, columns);
            TBE_UNROLL
            for (const float value : values.at) {
                is_sound &= tbe_is_usable_gradient(update.settings.algorithm, value * scale);
            }
        });
        if (!is_sound && lowest == no_fault) {
            lowest = static_cast<unsigned long long>(item);
        }
    });
    if (lowest != no_fault) {
        atomicMin(&job.gate->bad_item, lowest);
    }
}

/* Passes on other streams may claim the record at the same moment. */
TBE_DEVICE void record_fault(tbe_fault_record *record, const tbe_report &fault) {
    if (fault.status == TBE_NOT_FINITE) {
        if (atomicExch(&record->has_not_finite, 1U) == 0) {
            record->not_finite_table = fault.table;
            record->not_finite_row = fault.value;
        }
    } else if (atomicExch(&record->is_claimed, 1U) == 0) {
        record->fault = fault;
    }
}

__global__ void __launch_bounds__(block_threads) decide(const __grid_constant__ step_job job) {
    const tbe_update &update = job.update;
    step_gate &gate = *job.gate;
    if (threadIdx.x != 0) {
        return;
    }
    gate.is_open = 0;
    if (is_ruled_out(job)) {
        return;
    }
    if (gate.bad_start != no_fault) {
        record_fault(job.record, tbe_bad_start_report(static_cast<int64_t>(gate.bad_start)));
    } else if (gate.bad_item != no_fault) {
        const auto item = static_cast<int64_t>(gate.bad_item);
        record_fault(job.record, tbe_bad_item_report(&update, table_holding(update, item), item));
    } else {
        const auto step = static_cast<uint64_t>(++*update.steps);
        gate.rule = tbe_rule_at(&update.settings, step, tbe_gradient_scale(&update));
        gate.is_open = 1;
    }
}

} // namespace

tbe_status check_step(const tbe_call &call, const step_job &job, int64_t threads) {
    TBE_TRY(check(cudaMemsetAsync(job.gate, 0xFF, sizeof *job.gate, stream_of(call)),
                  "clear the workspace"));
    if (job.update.starts) {
        TBE_TRY(launch(check_starts, job.update.num_tables, call, job));
    }
    TBE_TRY(launch(check_items, threads, call, job));
    return launch(decide, 1, call, job);
}

} // namespace tbe_cuda
