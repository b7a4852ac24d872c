/* An optimizer step: one pass that checks every item, and then one that updates them. */
#include <stdatomic.h>

#include "cpu/kernels/kernels.h"
#include "cpu/operations.h"
#include "cpu/shared/tasks.h"

typedef struct step_job {
    const tbe_update *update;
    const tbe_kernels *kernels;
    tbe_plan plan;
    tbe_rule rule;
    atomic_bool has_fault;
    tbe_report report;
} step_job;

/* Magnitudes order as their bits do, with NaNs above all others. */
static float largest_magnitude(const char *values, int64_t count, tbe_dtype dtype) {
    if (dtype == TBE_FP32) {
        int32_t largest = 0;
        for (int64_t i = 0; i < count; i++) {
            const int32_t bits =
                (int32_t)(tbe_float_bits(tbe_load(values, i, TBE_FP32)) & TBE_FP32_MAGNITUDE);
            largest = bits > largest ? bits : largest;
        }
        return tbe_bits_float((uint32_t)largest);
    }
    int16_t largest = 0;
    for (int64_t i = 0; i < count; i++) {
        int16_t bits;
        memcpy(&bits, values + 2 * i, sizeof bits);
        bits &= INT16_MAX;
        largest = (int16_t)(bits > largest ? bits : largest);
    }
    return tbe_load((const char *)&largest, 0, dtype);
}

/* Consecutive items of one table. */
typedef struct items {
    int64_t table;
    int64_t first;
    int64_t count;
} items;

static bool are_sound(const step_job *job, items run) {
    const tbe_update *update = job->update;
    for (int64_t item = run.first; update->starts && item < run.first + run.count; item++) {
        if (tbe_is_bad_item(update, run.table, item)) {
            return false;
        }
    }
    const float largest =
        largest_magnitude(tbe_item_gradient(update, run.table, run.first),
                          run.count * update->tables[run.table].width, update->gradient_dtype);
    return tbe_is_usable_gradient(job->rule.algorithm, largest * job->rule.scale);
}

static void check_items(step_job *job, items run) {
    if (!are_sound(job, run)) {
        job->has_fault = true;
    }
}

static void update_items(step_job *job, items run) {
    const tbe_update *update = job->update;
    const tbe_table_desc *table = &update->tables[run.table];
    const tbe_algorithm algorithm = job->rule.algorithm;
    const int64_t row = update->starts ? 0 : tbe_item_row(update, run.table, run.first);
    const int64_t element = tbe_row_gradient(table, row);
    const bool is_by_row = algorithm == TBE_ROWWISE_ADAGRAD;
    /* Where rows are neither scattered nor special, a run of them is one long row. */
    const bool is_flat = !update->starts && !is_by_row;
    const tbe_update_job rows = {
        .rule = job->rule,
        .weights = update->weights + tbe_row_byte(table, row),
        .momentum = algorithm == TBE_ADAMW ? update->momentum + element : NULL,
        .squares = algorithm == TBE_SGD
                       ? NULL
                       : update->squares + (is_by_row ? table->first_row + row : element),
        .first_element = element,
        .rows = update->starts ? update->rows + run.first : NULL,
        .gradient = tbe_item_gradient(update, run.table, run.first),
        .count = is_flat ? 1 : run.count,
        .width = is_flat ? run.count * table->width : table->width,
        .dtype = update->dtype,
        .gradient_dtype = update->gradient_dtype};
    job->kernels->update_rows(&rows);
}

static tbe_segment measure_table(const void *arg, int64_t t) {
    const tbe_update *update = arg;
    return (tbe_segment){tbe_first_item(update, t + 1) - tbe_first_item(update, t),
                         2 * tbe_row_cost(update->tables[t].width)};
}

TBE_INLINE void for_each_run(step_job *job, int64_t task, void (*visit)(step_job *, items)) {
    tbe_span span;
    for (int64_t i = 0; tbe_task_span(&job->plan, task, i, &span); i++) {
        const int64_t end = tbe_min(span.end, measure_table(job->update, span.segment).units);
        if (span.begin < end) {
            visit(job, (items){span.segment, tbe_first_item(job->update, span.segment) + span.begin,
                               end - span.begin});
        }
    }
}

static void check_task(void *job, int64_t task) { for_each_run(job, task, check_items); }
static void update_task(void *job, int64_t task) { for_each_run(job, task, update_items); }

/* These two are tasks for the sake of the default floating-point mode. */
static void prepare_task(void *arg, int64_t task) {
    (void)task;
    step_job *job = arg;
    const tbe_update *update = job->update;
    job->rule =
        tbe_rule_at(&update->settings, (uint64_t)*update->steps + 1, tbe_gradient_scale(update));
}

static void name_fault_task(void *arg, int64_t task) {
    (void)task;
    step_job *job = arg;
    for (int64_t t = 0, item = 0; t < job->update->num_tables; t++) {
        for (; item < tbe_first_item(job->update, t + 1); item++) {
            if (!are_sound(job, (items){t, item, 1})) {
                job->report = tbe_bad_item_report(job->update, t, item);
                return;
            }
        }
    }
}

tbe_report tbe_cpu_step(const tbe_call *call, const tbe_update *update) {
    if (call->record && call->record->is_claimed) {
        return tbe_record_is_sound(call->record)
                   ? call->record->fault
                   : tbe_failure_report(TBE_INVALID("context.fault_record was not zero at first"));
    }
    step_job job = {update, call->layout->backend->kernels, .report = tbe_clean_report(0)};
    tbe_run_tasks(&tbe_this_thread, 1, prepare_task, &job);
    if (tbe_skips_step(job.rule.scale)) {
        return job.report;
    }
    for (int64_t t = 0; update->starts && t < update->num_tables; t++) {
        if (tbe_is_bad_start(update, t)) {
            return tbe_bad_start_report(t);
        }
    }
    tbe_make_plan(&job.plan, &call->threads, update->num_tables, measure_table, update);
    tbe_run_tasks(&call->threads, job.plan.num_tasks, check_task, &job);
    if (job.has_fault) {
        tbe_run_tasks(&tbe_this_thread, 1, name_fault_task, &job);
        return job.report;
    }
    tbe_run_tasks(&call->threads, job.plan.num_tasks, update_task, &job);
    ++*update->steps;
    return job.report;
}
