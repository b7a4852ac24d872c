/* The kernel that turns ids into addresses, compiled once for each instruction set. It never
 * branches on an id, so that compilers vectorise it. */
#ifndef TBE_CPU_KERNELS_LOCATE_ROWS_H
#define TBE_CPU_KERNELS_LOCATE_ROWS_H

#include <string.h>

#include "cpu/kernels/kernels.h"

TBE_INLINE bool locate_rows_of(tbe_locate_job job, tbe_indices ids) {
    const tbe_table_desc table = *job.table;
    const uintptr_t first_row = (uintptr_t)job.tables + (uintptr_t)tbe_row_byte(&table, 0);
    int64_t used = 0;
    for (int64_t position = job.begin; position < job.end; position++) {
        const int64_t id = tbe_index_at(ids, position);
        used += tbe_is_used(&table, id);
        /* Unsigned, as a bad id's product may wrap. NOLINTNEXTLINE(performance-no-int-to-ptr) */
        job.rows[position - job.begin] =
            (const char *)(first_row + (uintptr_t)id * (uintptr_t)table.row_bytes);
    }
    return used == job.end - job.begin;
}

static bool locate_rows(const tbe_locate_job *shared) {
    const tbe_locate_job job = *shared;
    const float *given = job.lookup->sample_weights;
    if (given) {
        memcpy(job.weights, given + job.begin, (size_t)(job.end - job.begin) * sizeof *given);
    } else {
        for (int64_t i = 0; i < job.end - job.begin; i++) {
            job.weights[i] = 1.0F;
        }
    }
    const tbe_indices ids = job.lookup->ids;
    return ids.is_64bit ? locate_rows_of(job, (tbe_indices){ids.data, true})
                        : locate_rows_of(job, (tbe_indices){ids.data, false});
}

#endif
