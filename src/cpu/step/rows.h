/* What a step does the same way whether its gradient is stored or fused. */
#ifndef TBE_CPU_STEP_ROWS_H
#define TBE_CPU_STEP_ROWS_H

#include "core/layout.h"
#include "cpu/kernels/kernels.h"

/* Says whether the step is to go ahead, as far as that needs no look at its gradient. If so it sets
 * the rule, and if not the report, which for a skipped step stays as it was. */
bool tbe_begin_step(const tbe_call *call, const tbe_update *update, tbe_rule *rule,
                    tbe_report *report);

/* A job whose arrays start at this row of the table. Its rows and gradients are left to fill in.
 * Call it inside a task, as it rounds. */
tbe_update_job tbe_update_job_at(const tbe_update *update, tbe_rule rule, int64_t table,
                                 int64_t row);

#endif
