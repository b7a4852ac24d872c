#include "cpu/step/unstored.h"

#include "cpu/kernels/prefetch.h"
#include "cpu/operations.h"

/* A stage stays in the first-level cache beside the rows. Very wide rows get fewer stages, and so
 * fewer threads, rather than take much memory. */
enum { STAGE_FLOATS = 4096, FLOATS_IN_ALL_STAGES = 1 << 22, FLOATS_PER_LINE = 16, MIN_STAGES = 4 };

static tbe_stages size_stages(const tbe_layout *layout, int64_t num_ids) {
    const int64_t floats =
        tbe_ceil_div(tbe_max(layout->widest, STAGE_FLOATS), FLOATS_PER_LINE) * FLOATS_PER_LINE;
    const tbe_threads any = {.count = TBE_MAX_THREADS};
    const int64_t most_tasks = tbe_task_count(&any, num_ids * tbe_row_cost(layout->widest));
    const int64_t count = tbe_min(most_tasks, tbe_max(FLOATS_IN_ALL_STAGES / floats, MIN_STAGES));
    return (tbe_stages){NULL, count, floats};
}

static int64_t stage_bytes(tbe_stages stages) {
    return stages.count * stages.floats * (int64_t)sizeof(float);
}

/* It holds the stages, a grouping for each source and one to merge them, and then their arrays. */
tbe_status tbe_cpu_fused_workspace_bytes(const tbe_layout *layout, int64_t num_sources,
                                         int64_t num_ids, int64_t num_bags, int64_t *bytes) {
    TBE_TRY(tbe_check_winners_fit(layout, num_bags));
    *bytes = TBE_CACHE_LINE + stage_bytes(size_stages(layout, num_ids)) +
             (num_sources + 1) * (int64_t)sizeof(tbe_grouping) +
             tbe_groupings_bytes(layout, num_sources, num_ids, num_bags) +
             (num_sources > 1 ? tbe_grouping_bytes(layout, num_ids, 0) : 0);
    return TBE_OK;
}

tbe_report tbe_group_sources(tbe_unstored *gradient, const tbe_call *call,
                             const tbe_sources *sources, const char *weights) {
    char *next = call->workspace.data;
    next += -(uintptr_t)next % TBE_CACHE_LINE;
    gradient->stages = size_stages(call->layout, sources->num_ids);
    gradient->stages.data = (void *)next;
    tbe_grouping *groupings = (void *)(next + stage_bytes(gradient->stages));
    next = (char *)(groupings + sources->count + 1);

    int64_t skipped_ids = 0;
    for (int64_t i = 0; i < sources->count; i++) {
        const tbe_source *source = &sources->each[i];
        const tbe_report report =
            tbe_list_entries(&groupings[i], call, &source->lookup, &source->upstream, next);
        if (report.status != TBE_OK) {
            return report;
        }
        tbe_find_winners(&groupings[i], weights);
        tbe_sort_tables(&groupings[i]);
        skipped_ids += report.skipped_ids;
        next += tbe_grouping_bytes(call->layout, source->lookup.num_ids, source->lookup.num_bags);
    }
    gradient->grouping = groupings;
    if (sources->count > 1) {
        tbe_merge_groupings(&groupings[sources->count], groupings, sources->count, next);
        gradient->grouping = &groupings[sources->count];
    }
    return tbe_clean_report(skipped_ids);
}

void tbe_visit_rows(const tbe_unstored *gradient,
                    void (*take)(void *arg, const tbe_summed_rows *rows), void *arg) {
    const tbe_row_sink sink = {.take = take, .arg = arg, .stages = gradient->stages};
    tbe_reduce_rows(gradient->grouping, &sink);
}
