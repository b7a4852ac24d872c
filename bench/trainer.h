/* Whole training steps on a workload, by each route: a kind of gradient, with an algorithm. */
#ifndef BENCH_TRAINER_H
#define BENCH_TRAINER_H

#include "model.h"
#include "tbe/optimizer.h"

typedef enum gradient_kind { DENSE, SPARSE, FUSED } gradient_kind;

enum { ALGORITHMS = TBE_ROWWISE_ADAM + 1, ROUTES = (FUSED + 1) * ALGORITHMS, MICRO_BATCHES = 16 };

static inline gradient_kind kind_of(int route) { return (gradient_kind)(route / ALGORITHMS); }
static inline tbe_algorithm algorithm_of(int route) { return route % ALGORITHMS; }

/* Buffers come with the first route that needs them, and the others share them. */
typedef struct trainer {
    model model;
    feed feeds[MICRO_BATCHES];
    int num_feeds;
    tbe_pool *pool;
    tbe_buffer workspace;
    tbe_sparse_gradient sparse;
    tbe_optimizer optimizer;
} trainer;

/* In milliseconds. A fused step's `step` includes its backward. */
typedef struct step_times {
    double whole;
    double step;
} step_times;

/* The first allocates nothing large. */
void begin_trainer(trainer *t, const workload *shape, const options *chosen);
void fill_trainer(trainer *t, tbe_pool *pool);

/* On fresh ids. Only a fused route takes more than one micro-batch. */
step_times run_route(trainer *t, int route, int micro_batches);

#endif
