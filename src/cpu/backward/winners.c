/* Finds the position that won each column of each max bag. */
#include "cpu/backward/steps.h"
#include "cpu/kernels/kernels.h"
#include "cpu/shared/bag_jobs.h"

typedef struct winner_search {
    const tbe_grouping *grouping;
    const char *weights;
} winner_search;

static void search_slice(void *arg, const tbe_slice *slice) {
    const winner_search *search = arg;
    const tbe_grouping *grouping = search->grouping;
    const tbe_layout *layout = grouping->call->layout;
    if (slice->block.pooling != TBE_POOL_MAX || slice->block.table->trained_rows == 0 ||
        slice->first_bag == slice->end_bag) {
        return;
    }
    tbe_bag_job job;
    tbe_begin_bag_job(&job, layout->backend->kernels, grouping->lookup, search->weights, slice);
    job.first_target = (char *)tbe_bag_winners(grouping, slice->first_bag);
    job.target_step = layout->widest_max * (int64_t)sizeof(int32_t);
    job.format = (tbe_sum_format){0};
    layout->backend->kernels->find_winners(&job);
}

void tbe_find_winners(const tbe_grouping *grouping, const char *weights) {
    if (grouping->winners) {
        winner_search search = {grouping, weights};
        tbe_run_slices(&grouping->call->threads, grouping->lookup, search_slice, &search);
    }
}
