/* The fused step: each row is updated as soon as it has been summed. */
#include "cpu/operations.h"
#include "cpu/step/bound.h"
#include "cpu/step/rows.h"
#include "cpu/step/unstored.h"

typedef struct fused_job {
    const tbe_update *update;
    const tbe_kernels *kernels;
    tbe_rule rule;
    _Atomic int64_t bad_row; /* the lowest, among all trained rows */
} fused_job;

static void check_rows(void *arg, const tbe_summed_rows *summed) {
    fused_job *job = arg;
    const tbe_table_desc *table = &job->update->tables[summed->table];
    for (int64_t i = 0; i < summed->count; i++) {
        const float largest =
            job->kernels->largest_magnitude(summed->sums[i], table->width, TBE_FP32);
        if (!tbe_is_usable_gradient(job->rule.algorithm, largest * job->rule.scale)) {
            const int64_t row = table->first_row + summed->rows[i];
            int64_t lowest = job->bad_row;
            while (row < lowest && !atomic_compare_exchange_weak(&job->bad_row, &lowest, row)) {
            }
            return;
        }
    }
}

static tbe_report name_bad_row(const tbe_update *update, int64_t row) {
    int64_t t = 0;
    while (row >= update->tables[t].first_row + update->tables[t].trained_rows) {
        t++;
    }
    return tbe_not_finite_report(t, row - update->tables[t].first_row);
}

static void update_rows(void *arg, const tbe_summed_rows *summed) {
    const fused_job *job = arg;
    if (tbe_is_frozen(job->update, summed->table)) {
        return;
    }
    tbe_update_job rows = tbe_update_job_at(job->update, job->rule, summed->table, 0);
    rows.rows = summed->rows;
    rows.count = summed->count;
    rows.rows_known = summed->rows_known;
    rows.gradients = summed->sums;
    rows.gradient_dtype = TBE_FP32;
    job->kernels->update_rows(&rows);
}

tbe_report tbe_cpu_fused_step(const tbe_call *call, const tbe_sources *sources,
                              const tbe_update *update) {
    tbe_unstored gradient;
    tbe_report report = tbe_group_sources(&gradient, call, sources, update->weights);
    fused_job job = {update, call->layout->backend->kernels, .bad_row = INT64_MAX};
    if (report.status != TBE_OK || !tbe_begin_step(call, update, &job.rule, &report)) {
        return report;
    }
    if (!tbe_is_surely_usable(call, sources, &job.rule)) {
        tbe_visit_rows(&gradient, check_rows, &job);
    }
    if (job.bad_row != INT64_MAX) {
        return name_bad_row(update, job.bad_row);
    }
    tbe_visit_rows(&gradient, update_rows, &job);
    ++*update->steps;
    return report;
}
