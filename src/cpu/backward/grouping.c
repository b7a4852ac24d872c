/* Backward's first steps: checks the batch, and groups its ids by table and row. */
#include "cpu/backward/small_tables.h"
#include "cpu/backward/steps.h"
#include "cpu/shared/faults.h"
#include "cpu/shared/slices.h"

enum { SORT_ENTRY_COST = 64 };

void tbe_choose_routes(tbe_grouping *grouping) {
    const tbe_threads *threads = &grouping->call->threads;
    const int64_t num_tables = grouping->call->layout->num_tables;
    int64_t total = 0;
    for (int64_t t = 0; t < num_tables; t++) {
        total += grouping->tables[t].count;
    }
    const int64_t dominant = total / (2 * threads->count);
    int64_t num_dominant = 0;
    for (int64_t t = 0; t < num_tables; t++) {
        num_dominant += grouping->tables[t].count > dominant;
    }
    /* Summing a small table is one thread's work, and must not keep half of the threads waiting. */
    const int64_t most_to_sum = 2 * num_dominant <= threads->count ? dominant : INT64_MAX;
    for (int64_t t = 0; t < num_tables; t++) {
        tbe_table_entries *table = &grouping->tables[t];
        /* One thread sorts a table in its own cache, so threads share only one that dominates. */
        if (threads->count > 1 && table->count > dominant &&
            tbe_is_worth_sharing(threads, tbe_sort_parts(table->count), num_dominant)) {
            table->route = TBE_SORT_TOGETHER;
        } else if (grouping->upstream && !table->has_winners && table->count <= most_to_sum &&
                   tbe_is_small_table(&grouping->lookup->tables[t], table->count)) {
            table->route = TBE_SUM_FIRST;
        }
    }
}

/* An ignored id gets the row past the table's last. Every entry so has a fixed place, which lets
 * tasks fill them independently, and the sort moves the ignored ones to the end. */
TBE_INLINE void list_ids(tbe_grouping *grouping, const tbe_slice *slice, bool writes_entries,
                         bool is_max) {
    const tbe_lookup lookup = *grouping->lookup;
    const tbe_block block = slice->block;
    const tbe_table_desc table = *block.table;
    tbe_entry *entry = grouping->tables[lookup.features[block.feature].table].entries +
                       grouping->features[block.feature].start +
                       (slice->first_position - tbe_feature_first_position(&lookup, block.feature));
    const tbe_bag_starts starts = slice->starts;
    int64_t position = slice->first_position;
    int64_t bad = 0;
    for (int64_t bag = slice->first_position_bag; bag < slice->end_bag; bag++) {
        const int64_t end = tbe_min(tbe_start_of(&starts, bag + 1), slice->end_position);
        int32_t used = 0;
        for (; position < end; position++) {
            const int64_t id = tbe_index_at(lookup.ids, position);
            const tbe_id_kind kind = tbe_classify_id(&table, id);
            const int64_t row = kind == TBE_ID_USED ? id : table.rows;
            if (is_max) {
                *entry++ =
                    (tbe_entry){row, ~(int32_t)bag, .factor = tbe_bits_float((uint32_t)position)};
            } else if (writes_entries) {
                *entry++ = (tbe_entry){row, tbe_slot_of(block.pooling, bag, position),
                                       .factor = tbe_sample_weight(&lookup, position)};
            }
            used += kind == TBE_ID_USED;
            bad += kind == TBE_ID_BAD;
        }
        if (block.pooling == TBE_POOL_MEAN) { /* atomic, as tasks can share a bag */
            atomic_fetch_add_explicit(&grouping->mean_ids[bag], used, memory_order_relaxed);
        }
        if (block.pooling != TBE_POOL_NONE && bag >= slice->first_bag) {
            grouping->bag_outputs[bag] = tbe_bag_output(&block, bag);
        }
    }
    if (bad > 0) {
        grouping->bad_ids += (int32_t)bad;
    }
}

/* Not inlined, so that the other poolings' loops keep their registers. */
__attribute__((noinline)) static void list_max_ids(tbe_grouping *grouping, const tbe_slice *slice) {
    list_ids(grouping, slice, true, true);
}

static void list_slice(void *arg, const tbe_slice *slice) {
    tbe_grouping *grouping = arg;
    const tbe_lookup *lookup = grouping->lookup;
    if (slice->block.table->trained_rows == 0 ||
        grouping->tables[lookup->features[slice->block.feature].table].route == TBE_SUM_FIRST) {
        list_ids(grouping, slice, false, false);
    } else if (slice->block.pooling == TBE_POOL_MAX) {
        list_max_ids(grouping, slice);
    } else {
        list_ids(grouping, slice, true, false);
    }
}

tbe_report tbe_list_entries(tbe_grouping *grouping, const tbe_call *call, const tbe_lookup *lookup,
                            const tbe_matrix *upstream, void *workspace) {
    const tbe_report report = tbe_check_offsets(&call->threads, lookup);
    if (report.status != TBE_OK) {
        return report;
    }
    tbe_lay_out_workspace(grouping, call, lookup, upstream, workspace);
    tbe_choose_routes(grouping);
    tbe_run_slices(&call->threads, lookup, list_slice, grouping);
    return tbe_judge_ids(call, lookup, grouping->bad_ids);
}

typedef struct sort_job {
    tbe_grouping *grouping;
    tbe_plan plan;
} sort_job;

static void sort_table(tbe_grouping *grouping, int64_t t, const tbe_threads *threads) {
    tbe_table_entries *table = &grouping->tables[t];
    const int64_t rows = grouping->call->layout->tables[t].rows;
    table->entries = tbe_sort_entries(table->entries, table->spare, table->count, rows, threads,
                                      grouping->sort_counters);
    table->count = tbe_first_entry_above(table->entries, 0, table->count, rows - 1);
}

static tbe_segment measure_table(const void *arg, int64_t t) {
    const tbe_table_entries *table = &((const tbe_grouping *)arg)->tables[t];
    return (tbe_segment){table->route == TBE_SORT_TOGETHER ? 0 : table->count, SORT_ENTRY_COST};
}

/* A table falls to the task in which it begins. */
static void sort_task(void *arg, int64_t task) {
    sort_job *job = arg;
    tbe_span span;
    for (int64_t i = 0; tbe_task_span(&job->plan, task, i, &span); i++) {
        const tbe_table_route route = job->grouping->tables[span.segment].route;
        if (span.begin == 0 && route != TBE_SORT_TOGETHER) {
            if (route == TBE_SUM_FIRST) {
                tbe_sum_small_table(job->grouping, span.segment);
            }
            sort_table(job->grouping, span.segment, &tbe_this_thread);
        }
    }
}

void tbe_sort_tables(tbe_grouping *grouping) {
    const tbe_threads *threads = &grouping->call->threads;
    const int64_t num_tables = grouping->call->layout->num_tables;
    for (int64_t t = 0; t < num_tables; t++) {
        if (grouping->tables[t].route == TBE_SORT_TOGETHER) {
            sort_table(grouping, t, threads);
        }
    }
    sort_job job = {.grouping = grouping};
    tbe_make_plan(&job.plan, threads, num_tables, measure_table, grouping);
    tbe_run_tasks(threads, job.plan.num_tasks, sort_task, &job);
}
