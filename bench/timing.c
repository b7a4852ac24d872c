#include "timing.h"

#include <stdlib.h>
#include <time.h>

/* Short calls are repeated within a round, until they add up to this much. */
enum { ROUND_MICROSECONDS = 1000, MAX_REPEATS = 64 };

/* A call this long moves far more than the caches hold, and needs no warm-up. */
enum { LONG_CALL_MICROSECONDS = 20000 };

double now_microseconds(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

void run_pass(const feed *f, operation pass, tbe_pool *pool) {
    if (pass == FORWARD) {
        run_forward(f, pool);
    } else {
        run_backward(f, pass == ACCUMULATE ? TBE_ACCUMULATE : TBE_OVERWRITE, pool);
    }
}

static double time_once(const contender *c) {
    refill(c->feed);
    const double start = now_microseconds();
    if (c->operation == CEILING) {
        run_ceiling(c->feed, c->tables, c->variant, c->pool);
    } else {
        run_pass(c->feed, c->operation, c->pool);
    }
    return now_microseconds() - start;
}

static int compare_times(const void *left, const void *right) {
    const double a = *(const double *)left;
    const double b = *(const double *)right;
    return (a > b) - (a < b);
}

double median(double *times, int64_t count) {
    qsort(times, (size_t)count, sizeof *times, compare_times);
    return times[count / 2];
}

static double time_round(const contender *c) {
    /* A warm-up, so that the caches hold what this contender leaves and not the last one. */
    const double first = time_once(c);
    if (first > LONG_CALL_MICROSECONDS) {
        return first;
    }
    double times[MAX_REPEATS];
    int64_t count = 0;
    double total = 0;
    while (count < MAX_REPEATS && total < ROUND_MICROSECONDS) {
        times[count] = time_once(c);
        total += times[count++];
    }
    return median(times, count);
}

void race(contender *contenders, int count, int64_t rounds) {
    double(*times)[MAX_ROUNDS] = allocate((size_t)count, sizeof *times);
    for (int64_t round = 0; round < rounds; round++) {
        for (int i = 0; i < count; i++) {
            times[i][round] = time_round(&contenders[i]);
        }
    }
    for (int i = 0; i < count; i++) {
        contenders[i].median = median(times[i], rounds);
        contenders[i].lower_quartile = times[i][rounds / 4];
        contenders[i].upper_quartile = times[i][rounds * 3 / 4];
    }
    free(times);
}
