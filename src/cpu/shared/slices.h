/* Shares a batch's bags and ids among tasks. The offsets must be valid. */
#ifndef TBE_CPU_SHARED_SLICES_H
#define TBE_CPU_SHARED_SLICES_H

#include "cpu/kernels/bag_starts.h"
#include "cpu/shared/tasks.h"

/* What falls to one task of one block. Work by bag takes the bags, whole. Work by id takes the
 * positions, which may begin and end inside a bag, so that a giant bag is shared out too. */
typedef struct tbe_slice {
    int64_t block_index;
    tbe_block block;
    tbe_bag_starts starts;
    int64_t first_bag;
    int64_t end_bag;
    int64_t first_position;
    int64_t end_position;
    int64_t first_position_bag; /* first_bag, or the bag before it where that one is cut */
} tbe_slice;

void tbe_plan_slices(tbe_plan *plan, const tbe_threads *threads, const tbe_lookup *lookup);

/* Gives the task's slice number `index`, or false after its last. */
bool tbe_task_slice(const tbe_plan *plan, const tbe_lookup *lookup, int64_t task, int64_t index,
                    tbe_slice *slice);

/* Calls `body` on every slice of the batch, in parallel. */
typedef void (*tbe_slice_fn)(void *arg, const tbe_slice *slice);
void tbe_run_slices(const tbe_threads *threads, const tbe_lookup *lookup, tbe_slice_fn body,
                    void *arg);

#endif
