/* The gradients that backward computes from a grouping. */
#ifndef TBE_CPU_GRADIENTS_H
#define TBE_CPU_GRADIENTS_H

#include "cpu/grouping.h"

/* Writes each touched row's sum to the dense gradient, or zeros where `upstream` is NULL. The
 * tables must be sorted. */
void tbe_reduce_rows(const tbe_grouping *grouping, const tbe_matrix *upstream,
                     const tbe_gradients *gradients);

void tbe_sample_weight_gradient(const tbe_grouping *grouping, const char *weights,
                                const tbe_matrix *upstream, float *gradient);

#endif
