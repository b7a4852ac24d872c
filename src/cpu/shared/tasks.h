/* Cutting work into tasks of equal cost, and running them on the caller's threads.
 * A cost is roughly the bytes that the work moves. Costs steer speed alone, never a result. */
#ifndef TBE_CPU_SHARED_TASKS_H
#define TBE_CPU_SHARED_TASKS_H

#include <stdatomic.h>

#include "core/backend.h"

enum { TBE_MAX_TASKS = 256 };

/* For work that is itself inside a task. */
extern const tbe_threads tbe_this_thread;

/* The cost of reading or writing one row. The cap keeps a whole batch's cost within 64 bits. */
static inline int64_t tbe_row_cost(int64_t width) { return 64 + 2 * tbe_min(width, 1 << 24); }

/* How many tasks work of this cost deserves: 1 where waking a thread would cost more. */
int64_t tbe_task_count(const tbe_threads *threads, int64_t cost);

/* Whether to split an item `ways` ways, or to run it whole beside others, `items` in all. */
static inline bool tbe_is_worth_sharing(const tbe_threads *threads, int64_t ways, int64_t items) {
    return ways > 1 && ways >= tbe_min(threads->count, items);
}

/* Runs each task once, in the default floating-point mode. Threads take tasks as they get free. */
void tbe_run_tasks(const tbe_threads *threads, int64_t count, tbe_task_fn task, void *arg);

/* Runs `body` over pieces of [0, count). */
typedef void (*tbe_range_fn)(void *arg, int64_t begin, int64_t end);
void tbe_run_range(const tbe_threads *threads, int64_t count, int64_t item_cost, tbe_range_fn body,
                   void *arg);

/* Where piece `index` of `pieces` begins, when `count` items are shared out evenly. */
static inline int64_t tbe_piece_start(int64_t count, int64_t pieces, int64_t index) {
    return count / pieces * index + tbe_min(index, count % pieces);
}

/* Keeps the largest of the values that tasks find. */
static inline void tbe_raise_to(_Atomic uint32_t *largest, uint32_t value) {
    uint32_t seen = atomic_load_explicit(largest, memory_order_relaxed);
    while (value > seen && !atomic_compare_exchange_weak(largest, &seen, value)) {
    }
}

/* Uneven work is a row of segments (blocks, or tables), each made of units of one cost. */
typedef struct tbe_segment {
    int64_t units;
    int64_t unit_cost;
} tbe_segment;

typedef tbe_segment (*tbe_measure_fn)(const void *arg, int64_t segment);

typedef struct tbe_plan {
    int64_t num_tasks;
    int64_t heavy_cost; /* an item above this would leave threads idle; no less than a task's */
    struct tbe_cut {
        int64_t segment;
        int64_t unit;
    } cuts[TBE_MAX_TASKS + 1];
} tbe_plan;

void tbe_make_plan(tbe_plan *plan, const tbe_threads *threads, int64_t num_segments,
                   tbe_measure_fn measure, const void *arg);

/* The units of one segment that fall to a task. */
typedef struct tbe_span {
    int64_t segment;
    int64_t begin;
    int64_t end; /* INT64_MAX for the segment's end */
} tbe_span;

/* Gives the task's span number `index`, or false after its last. */
static inline bool tbe_task_span(const tbe_plan *plan, int64_t task, int64_t index,
                                 tbe_span *span) {
    const struct tbe_cut from = plan->cuts[task];
    const struct tbe_cut to = plan->cuts[task + 1];
    span->segment = from.segment + index;
    span->begin = index == 0 ? from.unit : 0;
    span->end = span->segment == to.segment ? to.unit : INT64_MAX;
    return span->segment <= to.segment && span->begin < span->end;
}

#endif
