/* The gradients that backward computes from a grouping. */
#ifndef TBE_CPU_GRADIENTS_H
#define TBE_CPU_GRADIENTS_H

#include "cpu/grouping.h"

/* Fills `starts` and `rows`. The tables must be sorted, and each entry's row then becomes that
 * row's number among its table's touched ones. */
void tbe_list_sparse_rows(tbe_grouping *grouping, const tbe_sparse_gradient *sparse);

/* Writes each touched row's sum to the dense or the sparse gradient, or zeros where there is no
 * upstream. The tables must be sorted. */
void tbe_reduce_rows(const tbe_grouping *grouping, const tbe_gradients *gradients);

void tbe_sample_weight_gradient(const tbe_grouping *grouping, const char *weights, float *gradient);

#endif
