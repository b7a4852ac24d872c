/* Where a row's finished FP32 sum goes: into a dense or a sparse gradient, rounded once, or to a
 * function that uses it while it is still in the core's cache. */
#ifndef TBE_CPU_BACKWARD_ROW_SINK_H
#define TBE_CPU_BACKWARD_ROW_SINK_H

#include "core/layout.h"
#include "cpu/shared/tasks.h"

enum { TBE_MAX_SUMMED_ROWS = 256 };

/* Ascending rows of one table. The sums last until the sink's function returns. */
typedef struct tbe_summed_rows {
    int64_t table;
    int64_t count;
    int64_t rows_known; /* at least `count`; any more are still to come */
    const int64_t *rows;
    const char *const *sums;
} tbe_summed_rows;

/* Room for sums on their way to a function. A task has one stage to itself. */
typedef struct tbe_stages {
    float *data;
    int64_t count;  /* at most TBE_MAX_TASKS */
    int64_t floats; /* in each: at least the widest row, and whole cache lines */
} tbe_stages;

typedef struct tbe_row_sink {
    char *gradient;                 /* NULL where `take` is set */
    const tbe_sparse_start *starts; /* of a sparse gradient */
    tbe_dtype dtype;
    bool accumulates;

    /* Gets each touched row once, on any thread. The sign of a zero in a sum is unspecified. */
    void (*take)(void *arg, const tbe_summed_rows *rows);
    void *arg;
    tbe_stages stages;
} tbe_row_sink;

#endif
