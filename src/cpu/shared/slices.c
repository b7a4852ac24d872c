#include "cpu/shared/slices.h"

/* In a plan, a bag is this many units for its output, followed by one unit for each id. */
enum { BAG_UNITS = 2 };

static int64_t units_before(const tbe_bag_starts *starts, const tbe_block *block, int64_t bag) {
    return tbe_start_of(starts, bag) - tbe_start_of(starts, block->first_bag) +
           BAG_UNITS * (bag - block->first_bag);
}

static tbe_segment measure_block(const void *lookup, int64_t index) {
    const tbe_block block = tbe_block_at(lookup, index);
    const tbe_bag_starts starts = tbe_starts_of_feature(lookup, block.feature);
    return (tbe_segment){units_before(&starts, &block, block.end_bag),
                         tbe_row_cost(block.table->width)};
}

void tbe_plan_slices(tbe_plan *plan, const tbe_threads *threads, const tbe_lookup *lookup) {
    tbe_make_plan(plan, threads, lookup->num_blocks, measure_block, lookup);
}

typedef struct batch_point {
    int64_t bag;
    int64_t position;
} batch_point;

/* The first bag and the first id that begin at or after a unit. */
static batch_point search(const tbe_bag_starts *starts, const tbe_block *block, int64_t unit) {
    int64_t before = block->first_bag;
    int64_t after = block->end_bag;
    /* Each probe may miss the cache. Where all bags have one length, the first two settle it. */
    const int64_t guess =
        before + (unit - 1) / (units_before(starts, block, after) / (after - before));
    for (int64_t probes = 0; after - before > 1; probes++) {
        const int64_t middle = probes < 2 ? tbe_max(before + 1, tbe_min(guess + probes, after - 1))
                                          : before + (after - before) / 2;
        if (units_before(starts, block, middle) < unit) {
            before = middle;
        } else {
            after = middle;
        }
    }
    const int64_t ids_passed = tbe_max(0, unit - units_before(starts, block, before) - BAG_UNITS);
    return (batch_point){after, tbe_start_of(starts, before) + ids_passed};
}

TBE_INLINE batch_point locate(const tbe_bag_starts *starts, const tbe_block *block, int64_t unit) {
    if (unit == 0 || unit == INT64_MAX) {
        const int64_t bag = unit == 0 ? block->first_bag : block->end_bag;
        return (batch_point){bag, tbe_start_of(starts, bag)};
    }
    return search(starts, block, unit);
}

bool tbe_task_slice(const tbe_plan *plan, const tbe_lookup *lookup, int64_t task, int64_t index,
                    tbe_slice *slice) {
    tbe_span span;
    if (!tbe_task_span(plan, task, index, &span)) {
        return false;
    }
    /* Field by field: copying a struct that was just written stalls, and shows at a batch of 1. */
    slice->block = tbe_block_at(lookup, span.segment);
    slice->starts = tbe_starts_of_feature(lookup, slice->block.feature);
    const batch_point from = locate(&slice->starts, &slice->block, span.begin);
    const batch_point to = locate(&slice->starts, &slice->block, span.end);
    const bool begins_inside_bag =
        span.begin > 0 && from.position < tbe_start_of(&slice->starts, from.bag);
    slice->block_index = span.segment;
    slice->first_bag = from.bag;
    slice->end_bag = to.bag;
    slice->first_position = from.position;
    slice->end_position = to.position;
    slice->first_position_bag = from.bag - begins_inside_bag;
    return true;
}

typedef struct slice_job {
    const tbe_lookup *lookup;
    const tbe_plan *plan;
    tbe_slice_fn body;
    void *arg;
} slice_job;

static void run_slices_of_task(void *arg, int64_t task) {
    const slice_job *job = arg;
    tbe_slice slice;
    for (int64_t i = 0; tbe_task_slice(job->plan, job->lookup, task, i, &slice); i++) {
        job->body(job->arg, &slice);
    }
}

void tbe_run_slices(const tbe_threads *threads, const tbe_lookup *lookup, tbe_slice_fn body,
                    void *arg) {
    tbe_plan plan;
    tbe_plan_slices(&plan, threads, lookup);
    slice_job job = {lookup, &plan, body, arg};
    tbe_run_tasks(threads, plan.num_tasks, run_slices_of_task, &job);
}
