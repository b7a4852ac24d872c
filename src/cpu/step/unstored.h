/* A gradient that is never stored: its micro-batches are grouped once, and each pass over its rows
 * sums them afresh. */
#ifndef TBE_CPU_STEP_UNSTORED_H
#define TBE_CPU_STEP_UNSTORED_H

#include "cpu/backward/steps.h"

typedef struct tbe_unstored {
    const tbe_grouping *grouping;
    tbe_stages stages;
} tbe_unstored;

/* Checks every micro-batch, and groups their ids in the workspace. Only max pooling reads the
 * weights, and only here, so a pass over the rows may update them. */
tbe_report tbe_group_sources(tbe_unstored *gradient, const tbe_call *call,
                             const tbe_sources *sources, const char *weights);

/* Calls `take` with each touched row's sum, as a row sink's. */
void tbe_visit_rows(const tbe_unstored *gradient,
                    void (*take)(void *arg, const tbe_summed_rows *rows), void *arg);

#endif
