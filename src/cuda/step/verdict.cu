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
        job.gate->bad_settings.note(table);
    }
    if (job.update.starts && tbe_is_bad_start(&job.update, table)) {
        job.gate->bad_start.note(table);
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
    if (is_ruled_out(job)) {
        return;
    }
    if (gate.bad_settings.is_set()) {
        record_fault(job.record, tbe_bad_settings_report(gate.bad_settings.get()));
    } else if (gate.bad_start.is_set()) {
        record_fault(job.record, tbe_bad_start_report(gate.bad_start.get()));
    } else if (gate.bad_item.is_set()) {
        const int64_t item = gate.bad_item.get();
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
    return update.starts || update.per_table || update.learning_rate
               ? launch(check_tables, update.num_tables, call, job)
               : TBE_OK;
}

tbe_status end_checks(const tbe_call &call, const step_job &job) {
    return launch(decide, 1, call, job);
}

} // namespace tbe_cuda
