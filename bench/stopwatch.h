/* Times work on GPU 0 between two events on the default stream, and empties its L2 cache. */
#ifndef BENCH_STOPWATCH_H
#define BENCH_STOPWATCH_H

#include <cuda_runtime_api.h>

#include "model.h"

/* One flush would do for the cache. The others keep the GPU busy until the host has queued the
 * whole of a timed call. */
enum { FLUSHES_PER_CALL = 5 };

/* A lookup of every row of a table of its own. A memset would leave the cache dirty, and the timed
 * call would pay for writing it back. */
typedef struct flusher {
    workload shape;
    model model;
    feed feed;
} flusher;

typedef struct stopwatch {
    struct cudaDeviceProp card;
    flusher flusher;
    cudaEvent_t start;
    cudaEvent_t stop;
} stopwatch;

void require_cuda(cudaError_t error);

void open_stopwatch(stopwatch *watch, const options *chosen);
void close_stopwatch(stopwatch *watch);

/* These two only queue their work. */
void flush_cache(const stopwatch *watch, int64_t times);
void start_clock(const stopwatch *watch);

/* Waits, and returns microseconds. */
double stop_clock(const stopwatch *watch);

#endif
