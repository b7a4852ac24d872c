/* Lists the rows of a sparse gradient, from the sorted entries. */
#include "cpu/backward/steps.h"
#include "cpu/shared/tasks.h"

typedef struct listing {
    tbe_grouping *grouping;
    tbe_sparse_start *starts;
    int64_t *rows;
} listing;

/* Each count waits in the next table's start. */
static void count_rows(void *arg, int64_t first_table, int64_t end_table) {
    const listing *job = arg;
    for (int64_t t = first_table; t < end_table; t++) {
        const tbe_table_entries table = job->grouping->tables[t];
        int64_t count = table.count > 0;
        for (int64_t i = 1; i < table.count; i++) {
            count += table.entries[i].row != table.entries[i - 1].row;
        }
        job->starts[t + 1].row = count;
    }
}

static void number_rows(void *arg, int64_t first_table, int64_t end_table) {
    const listing *job = arg;
    for (int64_t t = first_table; t < end_table; t++) {
        const tbe_table_entries table = job->grouping->tables[t];
        const int64_t start = job->starts[t].row;
        for (int64_t i = 0, number = -1, previous = -1; i < table.count; i++) {
            number += table.entries[i].row != previous;
            previous = job->rows[start + number] = table.entries[i].row;
            table.entries[i].row = number;
        }
    }
}

void tbe_list_sparse_rows(tbe_grouping *grouping, const tbe_sparse_gradient *sparse) {
    const tbe_layout *layout = grouping->call->layout;
    const tbe_threads *threads = &grouping->call->threads;
    const int64_t cost =
        (grouping->lookup->num_ids / layout->num_tables + 1) * (int64_t)sizeof(tbe_entry);
    listing job = {grouping, sparse->starts.data, sparse->rows.data};
    tbe_run_range(threads, layout->num_tables, cost, count_rows, &job);
    job.starts[0] = (tbe_sparse_start){0, 0};
    for (int64_t t = 0; t < layout->num_tables; t++) {
        const int64_t count = job.starts[t + 1].row;
        job.starts[t + 1] = (tbe_sparse_start){
            job.starts[t].row + count, job.starts[t].value + count * layout->tables[t].width};
    }
    tbe_run_range(threads, layout->num_tables, cost, number_rows, &job);
}
