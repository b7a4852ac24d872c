/* The kernel that turns ids into addresses, compiled once for each instruction set. It never
 * branches on an id, so that compilers vectorise it. */
#ifndef TBE_CPU_KERNELS_LOCATE_ROWS_H
#define TBE_CPU_KERNELS_LOCATE_ROWS_H

#include "cpu/kernels/kernels.h"

TBE_INLINE bool locate_rows_of(tbe_locate_job job, tbe_indices ids) {
    const tbe_table_desc table = *job.table;
    const char *first_row = job.weights + tbe_row_byte(&table, 0);
    int64_t used = 0;
    for (int64_t position = job.begin; position < job.end; position++) {
        const int64_t id = tbe_index_at(ids, position);
        used += tbe_is_used(&table, id);
        job.rows[position - job.begin] = tbe_unchecked_row(first_row, &table, id);
    }
    return used == job.end - job.begin;
}

static bool locate_rows(const tbe_locate_job *shared) {
    const tbe_locate_job job = *shared;
    tbe_copy_sample_weights(job.lookup, job.begin, job.end - job.begin, job.factors);
    const tbe_indices ids = job.lookup->ids;
    return ids.is_64bit ? locate_rows_of(job, (tbe_indices){ids.data, true})
                        : locate_rows_of(job, (tbe_indices){ids.data, false});
}

#endif
