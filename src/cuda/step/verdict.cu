#include "cuda/step/verdict.cuh"

namespace tbe_cuda {
namespace {

__global__ void __launch_bounds__(block_threads)
    check_tables(const __grid_constant__ step_job job) {
    const int64_t table = thread_index();
    if (table >= job.update.num_tables) {
        return;
    }
    if (tbe_has_bad_settings(&job.update, table)) {
        atomicMin(&job.gate->bad_settings, static_cast<unsigned long long>(table));
    }
    if (job.update.starts && tbe_is_bad_start(&job.update, table)) {
        atomicMin(&job.gate->bad_start, static_cast<unsigned long long>(table));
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

/* One thread does the work, so registers are free. */
__global__ void __launch_bounds__(block_threads, 1) decide(const __grid_constant__ step_job job) {
    const tbe_update &update = job.update;
    step_gate &gate = *job.gate;
    if (threadIdx.x != 0) {
        return;
    }
    gate.is_open = 0;
    if (is_ruled_out(job)) {
        return;
    }
    if (gate.bad_settings != no_fault) {
        record_fault(job.record, tbe_bad_settings_report(static_cast<int64_t>(gate.bad_settings)));
    } else if (gate.bad_start != no_fault) {
        record_fault(job.record, tbe_bad_start_report(static_cast<int64_t>(gate.bad_start)));
    } else if (gate.bad_item != no_fault) {
        const auto item = static_cast<int64_t>(gate.bad_item);
        record_fault(job.record, tbe_bad_item_report(&update, table_holding(update, item), item));
    } else {
        const auto step = static_cast<uint64_t>(++*update.steps);
        gate.rule = tbe_table_rule(
            &update, tbe_rule_at(&update.settings, step, tbe_gradient_scale(&update)), 0);
        gate.is_open = 1;
    }
}

} // namespace

tbe_status begin_checks(const tbe_call &call, const step_job &job) {
    const tbe_update &update = job.update;
    TBE_TRY(check(cudaMemsetAsync(job.gate, 0xFF, sizeof *job.gate, stream_of(call)),
                  "clear the workspace"));
    return update.starts || update.per_table || update.learning_rate
               ? launch(check_tables, update.num_tables, call, job)
               : TBE_OK;
}

tbe_status end_checks(const tbe_call &call, const step_job &job) {
    return launch(decide, 1, call, job);
}

} // namespace tbe_cuda
