/* Interleaved timing, so that drift in the machine's speed falls on all contenders alike. */
#ifndef BENCH_TIMING_H
#define BENCH_TIMING_H

#include "ceiling.h"

typedef enum operation { FORWARD, CEILING, BACKWARD, ACCUMULATE } operation;

typedef struct contender {
    operation operation;
    int variant; /* of the ceiling */
    feed *feed;
    tbe_pool *pool;
    const ceiling_table *tables;
    /* Results, in microseconds. */
    double median;
    double lower_quartile;
    double upper_quartile;
} contender;

double now_microseconds(void);

/* Any operation but the ceiling. */
void run_pass(const feed *f, operation pass, tbe_pool *pool);

/* Sorts the times. */
double median(double *times, int64_t count);

void race(contender *contenders, int count, int64_t rounds);

#endif
