/* Batches for the fused calls, and the gradient that they stand for. */
#ifndef TESTS_SUPPORT_MICRO_BATCHES_H
#define TESTS_SUPPORT_MICRO_BATCHES_H

#include "support/training.h"

enum { MAX_MICRO_BATCHES = 16 };

/* Of problems with the same tables. It starts as zeros. */
typedef struct micro_batches {
    int64_t count;
    fixture *each[MAX_MICRO_BATCHES];
    tbe_micro_batch list[MAX_MICRO_BATCHES];
} micro_batches;

fixture *add_micro_batch(micro_batches *m, const problem *p);

/* So many random batches for the tables of draw_problem(seed). */
micro_batches draw_micro_batches(uint64_t seed, int64_t count);

/* Changes an element of the flat upstream gradient, in a copy. */
void set_upstream(fixture *f, int64_t element, double value);

/* Gives the training a workspace of exactly the needed size, and the batches' policy on bad ids. */
void fit_context(training *t, const micro_batches *m);

/* Both call fit_context. The norms take the optimizer's gradient scale, and the weights only
 * where a feature takes the maximum. */
tbe_status run_fused_step(training *t, const micro_batches *m);
tbe_status run_norms(training *t, const micro_batches *m, tbe_norms *norms);
tbe_norms measure_norms(training *t, const micro_batches *m); /* which must succeed */

/* A sparse gradient, from the portable path's backward on the training's weights: its own for one
 * micro-batch, and for several the touched rows of a dense FP32 gradient that they were accumulated
 * in. */
tbe_gradients stored_gradient(const training *t, const micro_batches *m, int64_t *skipped_ids);

/* Takes a fused step. It must have the bits of the portable path's step on stored_gradient, on the
 * CPU also at 2 and 7 threads. */
void verify_fused_step(training *t, const micro_batches *m);

/* The norms must be those of stored_gradient in FP64, to rounding, and have the bits of the
 * portable path's at 2 and 7 threads. */
void verify_norms(const micro_batches *m, const float *scale);

#endif
