#include "cpu/shared/tasks.h"

#include "core/float_mode.h"
#include "cpu/kernels/prefetch.h"

/* Costs are estimates, since cached rows are far cheaper, so each thread gets many small tasks.
 * The smallest is some microseconds of work. */
enum { TASKS_PER_THREAD = 32, MIN_TASK_COST = 128 * 1024 };

const tbe_threads tbe_this_thread = {.count = 1};

int64_t tbe_task_count(const tbe_threads *threads, int64_t cost) {
    if (threads->count == 1) {
        return 1;
    }
    const int64_t most = tbe_min(threads->count * TASKS_PER_THREAD, TBE_MAX_TASKS);
    return tbe_max(1, tbe_min(cost / MIN_TASK_COST, most));
}

/* Each thread starts on a share of its own, and then helps with the others. So a table goes to the
 * same core from call to call, and stays in that core's cache alone. */
enum { MAX_SHARES = 32 };

typedef struct task_share {
    _Alignas(TBE_CACHE_LINE) _Atomic int64_t next;
    int64_t end;
} task_share;

typedef struct task_queue {
    tbe_task_fn task;
    void *arg;
    int64_t num_shares;
    task_share *shares;
} task_queue;

/* The caller's parallel-for gets one of these per thread, so even a static schedule balances. */
__attribute__((noinline)) static void drain(void *arg, int64_t thread) {
    const task_queue queue = *(const task_queue *)arg;
    const tbe_float_mode mode = tbe_float_mode_enter();
    for (int64_t turn = 0; turn < queue.num_shares; turn++) {
        task_share *share = &queue.shares[(thread + turn) % queue.num_shares];
        for (int64_t index = share->next++; index < share->end; index = share->next++) {
            queue.task(queue.arg, index);
        }
    }
    tbe_float_mode_leave(mode);
}

void tbe_run_tasks(const tbe_threads *threads, int64_t count, tbe_task_fn task, void *arg) {
    const int64_t wanted = tbe_min(threads->count, count);
    task_share shares[MAX_SHARES];
    task_queue queue = {task, arg, tbe_min(wanted, MAX_SHARES), shares};
    for (int64_t i = 0; i < queue.num_shares; i++) {
        atomic_init(&shares[i].next, tbe_piece_start(count, queue.num_shares, i));
        shares[i].end = tbe_piece_start(count, queue.num_shares, i + 1);
    }
    if (wanted > 1) {
        threads->parallel_for(threads->user, wanted, drain, &queue);
    } else if (count > 0) {
        drain(&queue, 0);
    }
}

typedef struct range_job {
    tbe_range_fn body;
    void *arg;
    int64_t count;
    int64_t pieces;
} range_job;

static void run_piece(void *arg, int64_t index) {
    const range_job *job = arg;
    job->body(job->arg, tbe_piece_start(job->count, job->pieces, index),
              tbe_piece_start(job->count, job->pieces, index + 1));
}

void tbe_run_range(const tbe_threads *threads, int64_t count, int64_t item_cost, tbe_range_fn body,
                   void *arg) {
    int64_t cost;
    if (__builtin_mul_overflow(count, item_cost, &cost)) {
        cost = INT64_MAX;
    }
    range_job job = {body, arg, count, tbe_min(count, tbe_task_count(threads, cost))};
    tbe_run_tasks(threads, job.pieces, run_piece, &job);
}

void tbe_make_plan(tbe_plan *plan, const tbe_threads *threads, int64_t num_segments,
                   tbe_measure_fn measure, const void *arg) {
    int64_t total = 0;
    for (int64_t s = 0; s < num_segments && threads->count > 1; s++) {
        const tbe_segment segment = measure(arg, s);
        total += segment.units * segment.unit_cost;
    }
    plan->num_tasks = tbe_task_count(threads, total);
    const int64_t task_cost = total / plan->num_tasks;
    plan->heavy_cost =
        plan->num_tasks > 1 ? tbe_max(task_cost, total / (2 * threads->count)) : INT64_MAX;
    plan->cuts[0] = (struct tbe_cut){0, 0};
    plan->cuts[plan->num_tasks] = (struct tbe_cut){num_segments, 0};

    int64_t before = 0;
    for (int64_t s = 0, task = 1; task < plan->num_tasks; s++) {
        const tbe_segment segment = measure(arg, s);
        const int64_t after = before + segment.units * segment.unit_cost;
        for (; task < plan->num_tasks && task * task_cost < after; task++) {
            const int64_t unit = (task * task_cost - before) / segment.unit_cost;
            plan->cuts[task] = (struct tbe_cut){s, unit};
        }
        before = after;
    }
}
