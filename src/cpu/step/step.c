/* A step on a stored gradient: one pass that checks every item, and then one that updates them. */
#include "cpu/operations.h"
#include "cpu/shared/tasks.h"
#include "cpu/step/rows.h"

typedef struct step_job {
    const tbe_update *update;
    const tbe_kernels *kernels;
    tbe_plan plan;
    tbe_rule rule;
    atomic_bool has_fault;
    tbe_report report;
} step_job;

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
    const float largest = job->kernels->largest_magnitude(
        tbe_item_gradient(update, run.table, run.first),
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
    if (tbe_is_frozen(update, run.table)) {
        return;
    }
    const int64_t row = update->starts ? 0 : tbe_item_row(update, run.table, run.first);
    tbe_update_job rows = tbe_update_job_at(update, job->rule, run.table, row);
    /* Where rows are neither scattered nor special, a run of them is one long row. */
    const bool is_flat = !update->starts && !tbe_has_row_squares(job->rule.algorithm);
    rows.rows = update->starts ? update->rows + run.first : NULL;
    rows.count = rows.rows_known = is_flat ? 1 : run.count;
    rows.width *= is_flat ? run.count : 1;
    rows.gradient = tbe_item_gradient(update, run.table, run.first);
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

/* A task, for the sake of the default floating-point mode. */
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
    step_job job = {update, call->layout->backend->kernels, .report = tbe_clean_report(0)};
    if (!tbe_begin_step(call, update, &job.rule, &job.report)) {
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
