#include "system/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "core/error.h"

/* About what waking a sleeping thread costs. It bridges the steps of one backward. */
enum { SPIN_NANOSECONDS = 100 * 1000 };

/* Where threads wait for one condition to come true. */
typedef struct gate {
    pthread_mutex_t mutex;
    pthread_cond_t opened;
    atomic_int sleepers;
} gate;

struct tbe_pool {
    pid_t process;
    int64_t num_workers;
    atomic_bool busy;
    atomic_bool stopping;

    /* The job. A thread reads it only while it holds a claim, and so while it cannot change. */
    tbe_task_fn task;
    void *arg;
    int64_t count;
    _Atomic int64_t unclaimed;
    _Atomic int64_t unfinished;

    gate work;
    gate done;
    pthread_t workers[];
};

static int64_t now_nanoseconds(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static bool has_work(tbe_pool *pool) { return pool->unclaimed > 0 || pool->stopping; }
static bool is_done(tbe_pool *pool) { return pool->unfinished == 0; }

static void wait_until(tbe_pool *pool, bool (*ready)(tbe_pool *), gate *at) {
    const int64_t deadline = now_nanoseconds() + SPIN_NANOSECONDS;
    while (now_nanoseconds() < deadline) {
        if (ready(pool)) {
            return;
        }
    }
    pthread_mutex_lock(&at->mutex);
    at->sleepers++;
    while (!ready(pool)) {
        pthread_cond_wait(&at->opened, &at->mutex);
    }
    at->sleepers--;
    pthread_mutex_unlock(&at->mutex);
}

/* Call after making the condition true: a waiter then either sees that, or is seen here. */
static void wake(gate *at) {
    if (at->sleepers > 0) {
        pthread_mutex_lock(&at->mutex);
        pthread_mutex_unlock(&at->mutex);
        pthread_cond_broadcast(&at->opened);
    }
}

static void run_unclaimed(tbe_pool *pool) {
    int64_t left = pool->unclaimed;
    while (left > 0) {
        if (atomic_compare_exchange_weak(&pool->unclaimed, &left, left - 1)) {
            pool->task(pool->arg, pool->count - left);
            if (atomic_fetch_sub(&pool->unfinished, 1) == 1) {
                wake(&pool->done);
            }
            left = pool->unclaimed;
        }
    }
}

/* On busy cores a worker is often woken on its caller's. A batch thread does not preempt, so the
 * caller need not wait out the worker's spin, and then another program's turn. */
static void give_way_when_woken(void) {
#ifdef SCHED_BATCH
    if (sched_getscheduler(0) == SCHED_OTHER) {
        (void)sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    }
#endif
}

static void *worker_main(void *arg) {
    tbe_pool *pool = arg;
    give_way_when_woken();
    while (!pool->stopping) {
        run_unclaimed(pool);
        wait_until(pool, has_work, &pool->work);
    }
    return NULL;
}

/* A forked child has the pool's memory, with its locks in any state, and none of its threads. */
static bool has_threads(const tbe_pool *pool) { return pool->process == getpid(); }

void tbe_pool_run(tbe_pool *pool, int64_t count, tbe_task_fn task, void *arg) {
    if (!pool || count < 2 || !has_threads(pool) || atomic_exchange(&pool->busy, true)) {
        for (int64_t index = 0; index < count; index++) {
            task(arg, index);
        }
        return;
    }
    pool->task = task;
    pool->arg = arg;
    pool->count = count;
    pool->unfinished = count;
    pool->unclaimed = count;
    wake(&pool->work);
    run_unclaimed(pool);
    wait_until(pool, is_done, &pool->done);
    pool->busy = false;
}

/* Returns 0 or pthread_create's error. The workers inherit a mask that leaves the program's
 * signals to its own threads; a fault has to stay with the thread that caused it. */
static int start_workers(tbe_pool *pool, int64_t count) {
    sigset_t blocked;
    sigset_t saved;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_BLOCK, &blocked, &saved);
    int error = 0;
    while (pool->num_workers < count && error == 0) {
        error = pthread_create(&pool->workers[pool->num_workers], NULL, worker_main, pool);
        pool->num_workers += error == 0;
    }
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    return error;
}

tbe_status tbe_start_pool(int64_t num_threads, tbe_pool **pool) {
    tbe_pool *created = calloc(1, sizeof *created + (size_t)num_threads * sizeof(pthread_t));
    if (!created) {
        return TBE_FAIL(TBE_OUT_OF_MEMORY, "out of memory for a thread pool");
    }
    created->process = getpid();
    created->work = (gate){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0};
    created->done = (gate){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0};
    const int error = start_workers(created, num_threads - 1);
    if (error != 0) {
        const int64_t started = tbe_pool_num_threads(created);
        tbe_pool_destroy(created);
        return TBE_FAIL(TBE_OUT_OF_MEMORY,
                        "out of memory or threads after %" PRId64 " of %" PRId64
                        " threads (error %d from pthread_create)",
                        started, num_threads, error);
    }
    *pool = created;
    return TBE_OK;
}

static void destroy_gate(gate *at) {
    pthread_cond_destroy(&at->opened);
    pthread_mutex_destroy(&at->mutex);
}

void tbe_pool_destroy(tbe_pool *pool) {
    if (pool && has_threads(pool)) {
        pool->stopping = true;
        wake(&pool->work);
        for (int64_t i = 0; i < pool->num_workers; i++) {
            pthread_join(pool->workers[i], NULL);
        }
        destroy_gate(&pool->work);
        destroy_gate(&pool->done);
    }
    free(pool);
}

int64_t tbe_pool_num_threads(const tbe_pool *pool) { return pool ? pool->num_workers + 1 : 1; }
