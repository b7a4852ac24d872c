/* The pool, the caller's parallel-for, and calls from many threads at once. */
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/fixture.h"

static fixture *large_enough_for_threads(void) {
    problem p = {.dtype = TBE_FP16};
    add_table(&p, 500, 32, TBE_POOL_SUM);
    add_table(&p, 3, 20, TBE_POOL_MEAN);
    fill_batch(&p, 300, 10);
    return verify(&p);
}

static void pool_works_in_a_forked_child(void) {
    const fixture *expected = large_enough_for_threads();
    fixture *parent = clone_fixture(expected);
    fixture *f = clone_fixture(expected);
    f->context.pool = parent->context.pool = open_pool(4);
    run_both(parent);
    const pid_t child = fork();
    if (child == 0) {
        alarm(60);
        run_both(f);
        expect_same_results(f, expected);
        release_test_resources();
        _exit(0);
    }
    int status = -1;
    EXPECT(child > 0 && waitpid(child, &status, 0) == child);
    EXPECT_EQUAL(status, 0);
    run_both(f);
    expect_same_results(f, expected);
}

static loop_log log_of(tbe_status (*run)(fixture *), fixture *f, int64_t num_threads) {
    loop_log log = {0};
    f->context.parallel_for = run_tasks_reversed;
    f->context.parallel_for_user = &log;
    f->context.num_threads = num_threads;
    EXPECT_OK(run(f));
    f->context.parallel_for_user = NULL;
    return log;
}

static void callers_parallel_for_gives_the_same_bits(void) {
    const fixture *expected = large_enough_for_threads();
    fixture *f = clone_fixture(expected);
    EXPECT_EQUAL(log_of(run_forward, f, 3).widest, 3);
    EXPECT_EQUAL(log_of(run_backward, f, 3).widest, 3);
    expect_same_results(f, expected);

    f->context.pool = open_pool(2);
    EXPECT_ERROR(run_forward(f), TBE_INVALID_ARGUMENT, "both a pool and a parallel_for");
    f->context.pool = NULL;
    f->context.num_threads = 0;
    EXPECT_ERROR(run_forward(f), TBE_INVALID_ARGUMENT, "num_threads is 0");
}

static void small_calls_run_inline(void) {
    problem p = small_problem(TBE_FP16, TBE_POOL_SUM);
    fill_batch(&p, 8, 20);
    fixture *f = open_fixture(&p);
    EXPECT_EQUAL(log_of(run_forward, f, 8).calls, 0);
    EXPECT_EQUAL(log_of(run_backward, f, 8).calls, 0);
}

/* One loop goes over the bags or rows; any more are the threads sharing this one sum's chunks. */
static void one_giant_bag_on_one_row_is_shared_out(void) {
    problem p = {.dtype = TBE_FP16, .mode = TBE_ACCUMULATE};
    add_table(&p, 1, 32, TBE_POOL_MEAN);
    fill_batch(&p, 1, 16000);
    const fixture *expected = verify(&p);
    fixture *f = clone_fixture(expected);
    EXPECT(log_of(run_forward, f, TBE_MAX_THREADS).calls > 1);
    const int64_t for_the_row = log_of(run_backward, f, TBE_MAX_THREADS).calls;
    expect_same_results(f, expected);

    p.tables[0].rows = 1000;
    fill_batch(&p, 1, 16000);
    EXPECT(for_the_row > log_of(run_backward, open_fixture(&p), TBE_MAX_THREADS).calls);
}

typedef struct output_watch {
    const fixture *f;
    int64_t written; /* samples, by the end of the latest loop */
} output_watch;

static void run_and_watch(void *user, int64_t count, tbe_task_fn task, void *arg) {
    run_tasks_reversed(&(loop_log){0}, count, task, arg);
    output_watch *watch = user;
    const problem *p = &watch->f->problem;
    watch->written = 0;
    for (int64_t bag = 0; bag < num_bags(p); bag++) {
        watch->written +=
            get_element(watch->f->output.data, TBE_FP32, locate_bag(p, bag).output) > 0;
    }
}

/* Each bag is more than a task's share, and too short to split among all the threads. */
static void many_long_bags_run_side_by_side(void) {
    static const int64_t shapes[][3] = {{2, 60, 500}, {16, 250, 700}, {16, 20, 1000}};
    for (int64_t i = 0; i < COUNT(shapes); i++) {
        problem p = {.dtype = TBE_FP16, .value = counting_value};
        add_table(&p, 10, 128, TBE_POOL_SUM);
        fill_batch(&p, shapes[i][1], shapes[i][2]);
        fixture *f = open_forward_fixture(&p);
        output_watch watch = {f, 0};
        f->context = (tbe_context){sizeof f->context, .parallel_for = run_and_watch,
                                   .parallel_for_user = &watch, .num_threads = shapes[i][0]};
        EXPECT_OK(run_forward(f));
        EXPECT_EQUAL(watch.written, shapes[i][1]);
        EXPECT(log_of(run_forward, f, shapes[i][0]).calls <= 2);
    }
}

static void equal_tables_are_sorted_side_by_side(void) {
    problem p = {.dtype = TBE_FP16};
    for (int t = 0; t < 8; t++) {
        add_table(&p, 6000, 1, TBE_POOL_SUM);
    }
    fill_batch(&p, 512, 40);
    fixture *f = open_fixture(&p);
    const int64_t with_few_threads = log_of(run_backward, f, 2).calls;
    EXPECT_EQUAL(log_of(run_backward, f, 16).calls, with_few_threads);
}

typedef struct caller {
    fixture *f;
    int64_t bad_id;
    bool succeeded;
} caller;

static void *call_repeatedly(void *arg) {
    caller *self = arg;
    const tbe_batch bad = {sizeof bad, .ids64 = &self->bad_id, .num_ids = 1,
                           .offsets64 = (const int64_t[]){0, 1, 1}, .num_offsets = 3};
    char own_message[32];
    (void)snprintf(own_message, sizeof own_message, "bad id %" PRId64, self->bad_id);
    fixture *f = self->f;
    self->succeeded = true;
    for (int round = 0; round < 20; round++) {
        self->succeeded &=
            tbe_forward(f->layout, f->weights, &bad, &f->output, NULL) == TBE_BAD_ID &&
            run_forward(f) == TBE_OK && run_backward(f) == TBE_OK &&
            strstr(tbe_last_error(), own_message) != NULL;
    }
    return NULL;
}

static void concurrent_callers_share_layout_weights_and_pool(void) {
    const fixture *expected = large_enough_for_threads();
    caller callers[6];
    pthread_t threads[COUNT(callers)];
    for (int64_t i = 0; i < COUNT(callers); i++) {
        callers[i] = (caller){clone_fixture(expected), 1000 + i, false};
        callers[i].f->context.pool = i % 3 ? open_pool(3) : NULL;
        EXPECT(pthread_create(&threads[i], NULL, call_repeatedly, &callers[i]) == 0);
    }
    for (int64_t i = 0; i < COUNT(callers); i++) {
        EXPECT(pthread_join(threads[i], NULL) == 0);
        EXPECT(callers[i].succeeded);
        expect_same_results(callers[i].f, expected);
    }
}

static void count_visit(void *visits, int64_t index) { ((int *)visits)[index]++; }

static void run_nested(void *visits, int64_t index) {
    tbe_pool_run(open_pool(4), 8, count_visit, (int *)visits + index * 8);
}

static void pool_runs_each_task_once(void) {
    tbe_pool *pool = open_pool(4);
    EXPECT_EQUAL(tbe_pool_num_threads(pool), 4);
    for (int64_t round = 0; round < 2000; round++) {
        int visits[64] = {0};
        const int64_t count = round % 9;
        if (round % 200 == 0) {
            usleep(2000); /* long enough for the workers to fall asleep */
        }
        tbe_pool_run(pool, count, run_nested, visits);
        for (int64_t i = 0; i < COUNT(visits); i++) {
            EXPECT_EQUAL(visits[i], i < count * 8);
        }
    }
    EXPECT(tbe_pool_num_threads(open_pool(0)) >= 1);
    EXPECT_ERROR(tbe_pool_create(-1, &pool), TBE_INVALID_ARGUMENT, "num_threads is -1");
    EXPECT_ERROR(tbe_pool_create(TBE_MAX_THREADS + 1, &pool), TBE_TOO_LARGE, "limit of 1024");
}

static void meet(void *barrier, int64_t index) {
    (void)index;
    (void)pthread_barrier_wait(barrier);
}

/* The tasks finish only if three threads hold one each, so sleeping workers must have woken. */
static void pool_wakes_all_its_threads(void) {
    pthread_barrier_t barrier;
    EXPECT(pthread_barrier_init(&barrier, NULL, 3) == 0);
    for (int round = 0; round < 10; round++) {
        tbe_pool_run(open_pool(3), 3, meet, &barrier);
        usleep(1000);
    }
    EXPECT(pthread_barrier_destroy(&barrier) == 0);
}

typedef struct policy_poll {
    pthread_barrier_t barrier;
    int policies[3];
} policy_poll;

static void note_policy(void *arg, int64_t index) {
    policy_poll *poll = arg;
    poll->policies[index] = sched_getscheduler(0);
    meet(&poll->barrier, index);
}

/* That keeps the tail short on busy cores, which bench/latency.py measures. */
static void workers_do_not_preempt_their_caller(void) {
    const int callers = sched_getscheduler(0);
    policy_poll poll;
    EXPECT(pthread_barrier_init(&poll.barrier, NULL, 3) == 0);
    tbe_pool_run(open_pool(3), 3, note_policy, &poll);
    EXPECT(pthread_barrier_destroy(&poll.barrier) == 0);
    int64_t changed = 0;
    for (int64_t i = 0; i < COUNT(poll.policies); i++) {
        EXPECT(poll.policies[i] == callers || poll.policies[i] == SCHED_BATCH);
        changed += poll.policies[i] != callers;
    }
    EXPECT_EQUAL(changed, callers == SCHED_OTHER ? 2 : 0);
    EXPECT_EQUAL(sched_getscheduler(0), callers);
}

const test_case threads_cases[] = {
    CASE(pool_works_in_a_forked_child),
    CASE(callers_parallel_for_gives_the_same_bits),
    CASE(small_calls_run_inline),
    CASE(one_giant_bag_on_one_row_is_shared_out),
    CASE(many_long_bags_run_side_by_side),
    CASE(equal_tables_are_sorted_side_by_side),
    CASE(concurrent_callers_share_layout_weights_and_pool),
    CASE(pool_runs_each_task_once),
    CASE(pool_wakes_all_its_threads),
    CASE(workers_do_not_preempt_their_caller),
    {0},
};
