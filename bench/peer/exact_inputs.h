/* Inputs on which cuEmbed's backward cannot round. It adds in FP16, partly by atomics in no fixed
 * order, so on a hot row any safe tolerance would also let a wrong result pass. But FP16 holds
 * every whole number up to 2,048. If the terms are whole and their sizes add up to no more, every
 * order gives the same sum, and the gradients must be equal. */
#ifndef BENCH_PEER_EXACT_INPUTS_H
#define BENCH_PEER_EXACT_INPUTS_H

#include "stacks.h"

enum { LARGEST_SAMPLE_WEIGHT = 2 };

/* As refill, with each sample weight 1 or 2. */
void refill_with_whole_weights(feed *f);

/* Gives the feed and the backward's stacks an upstream gradient of -1, 0 and 1 that is exact for
 * the latest batch. Returns false if it had to be zero for every id. */
bool send_exact_upstream(feed *f, const stacks *s);

#endif
