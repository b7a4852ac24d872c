/* Groups the touched rows of several batches, each grouped already. Sorting them once more costs
 * the same for each batch however many there are, which a merge by comparisons would not. */
#include "cpu/backward/steps.h"

/* Batch by batch, and the sort then keeps each row's batches in order. */
static void list_batch_rows(void *arg, int64_t first_table, int64_t end_table) {
    const tbe_grouping *merged = arg;
    for (int64_t t = first_table; t < end_table; t++) {
        tbe_entry *next = merged->tables[t].entries;
        for (int32_t batch = 0; batch < merged->num_batches; batch++) {
            const tbe_table_entries own = merged->batches[batch].tables[t];
            for (int64_t i = 0, previous = -1; i < own.count; i++) {
                const int64_t row = own.entries[i].row;
                *next = (tbe_entry){row, (int32_t)i, .batch = batch};
                next += row != previous;
                previous = row;
            }
        }
        merged->tables[t].count = next - merged->tables[t].entries;
    }
}

void tbe_merge_groupings(tbe_grouping *merged, const tbe_grouping *batches, int64_t count,
                         void *workspace) {
    const tbe_call *call = batches->call;
    const int64_t entries = tbe_lay_out_merging(merged, batches, count, workspace);
    const int64_t cost = (entries / call->layout->num_tables + 1) * (int64_t)sizeof(tbe_entry);
    tbe_run_range(&call->threads, call->layout->num_tables, cost, list_batch_rows, merged);
    tbe_choose_routes(merged);
    tbe_sort_tables(merged);
}
