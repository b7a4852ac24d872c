/* Sums of more than TBE_CHUNK_TERMS terms: a long bag, or a hot row's gradient. Their chunks are
 * independent, so one that dominates its pass is put off and then shared among all threads. */
#ifndef TBE_CPU_SHARED_LONG_SUM_H
#define TBE_CPU_SHARED_LONG_SUM_H

#include <stdatomic.h>

#include "cpu/shared/sum_list.h"
#include "cpu/shared/tasks.h"

typedef struct tbe_long_sum {
    char *target;
    const void *source; /* for the pass's `gather` */
    tbe_dtype source_dtype;
    int32_t segment;
    int32_t width;
    int32_t begin; /* positions of a bag, or entries of a row */
    int32_t end;
    tbe_pooling pooling; /* max stands for a gradient whose terms come with winners */
} tbe_long_sum;

typedef struct tbe_tally {
    int32_t used;
    int32_t bad;
} tbe_tally;

/* Writes each used term in [begin, end), at most a chunk, after the list's last. */
typedef tbe_tally (*tbe_gather_fn)(const void *source, int64_t segment, int64_t begin, int64_t end,
                                   tbe_sum_list *list);

/* One parallel pass of sums. The pass fills in the fields above `bad_ids`. */
typedef struct tbe_summation {
    const tbe_kernels *kernels;
    tbe_sum_format format;
    tbe_gather_fn gather;
    tbe_plan plan;

    _Atomic int64_t bad_ids;
    /* Each costs more than a task does, so there are no more of them than tasks. */
    _Atomic int32_t num_postponed;
    tbe_long_sum postponed[TBE_MAX_TASKS];
} tbe_summation;

/* Runs `task` for each task of the plan, then the sums that those put off. */
void tbe_run_summation(tbe_summation *summation, const tbe_threads *threads, tbe_task_fn task,
                       void *arg);

bool tbe_is_heavy_sum(const tbe_summation *summation, const tbe_long_sum *sum);

/* From inside a task: computes the sum on this thread. */
void tbe_compute_long_sum(tbe_summation *summation, const tbe_long_sum *sum);

/* Likewise, except that it puts a heavy sum off. */
void tbe_add_long_sum(tbe_summation *summation, const tbe_long_sum *sum);

#endif
