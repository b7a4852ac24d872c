/* Runs a pass on both sides, on the batch that they hold, and compares every element. */
#ifndef BENCH_PEER_AGREEMENT_H
#define BENCH_PEER_AGREEMENT_H

#include "stacks.h"

typedef struct difference {
    double largest;      /* relative to densetbe's value, or to 1 if that is smaller */
    int64_t unexplained; /* elements that differ by more than rounding can cause */
} difference;

/* Adds what it finds to `found`. The backward's passes need the upstream of exact_inputs.h. */
void compare_pass(const stacks *s, operation pass, bag_form form, difference *found);

#endif
