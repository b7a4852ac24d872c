/* A call's tbe_batch and its output's shape, as python/densetbe/_batch.py makes them. */
#ifndef TBE_TORCH_BATCH_H
#define TBE_TORCH_BATCH_H

#include "torch/arguments.h"
#include "torch/layouts.h"

typedef struct shaped_batch {
    tbe_batch batch;
    int64_t ndim;     /* of the output */
    int64_t shape[2]; /* a flat output has 1 in the second */
    /* The host arrays that the batch points to. */
    int64_t *bag_lengths;
    int64_t *bag_starts;
    int64_t *output_starts;
} shaped_batch;

/* Into a zeroed one, after read_tensors(). Free it after a failure too. */
bool describe_batch(const arguments *a, const known_layout *known, shaped_batch *b);

void free_batch(const shaped_batch *b);

#endif
