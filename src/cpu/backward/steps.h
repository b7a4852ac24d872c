/* The steps that backward.c puts in order. */
#ifndef TBE_CPU_BACKWARD_STEPS_H
#define TBE_CPU_BACKWARD_STEPS_H

#include "cpu/backward/workspace.h"

/* Checks every id, and lists it as an entry of its table unless that is summed first. Writes to the
 * workspace alone. */
tbe_report tbe_list_entries(tbe_grouping *grouping, const tbe_call *call, const tbe_lookup *lookup,
                            const tbe_matrix *upstream);

void tbe_sort_tables(tbe_grouping *grouping);

/* Fills `starts` and `rows`. The tables must be sorted, and each entry's row then becomes that
 * row's number among its table's touched ones. */
void tbe_list_sparse_rows(tbe_grouping *grouping, const tbe_sparse_gradient *sparse);

/* Writes each touched row's sum to the dense or the sparse gradient, or zeros where there is no
 * upstream. The tables must be sorted. */
void tbe_reduce_rows(const tbe_grouping *grouping, const tbe_gradients *gradients);

void tbe_sample_weight_gradient(const tbe_grouping *grouping, const char *weights, float *gradient);

#endif
