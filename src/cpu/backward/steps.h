/* Backward's steps, which backward.c and the fused optimizer step put in order. */
#ifndef TBE_CPU_BACKWARD_STEPS_H
#define TBE_CPU_BACKWARD_STEPS_H

#include "cpu/backward/row_sink.h"
#include "cpu/backward/workspace.h"

/* Checks every id, and lists it as an entry of its table unless that is summed first. Writes to the
 * workspace alone. */
tbe_report tbe_list_entries(tbe_grouping *grouping, const tbe_call *call, const tbe_lookup *lookup,
                            const tbe_matrix *upstream, void *workspace);

/* By each table's count of entries. Listing the entries does this itself. */
void tbe_choose_routes(tbe_grouping *grouping);

/* For a batch that has passed its checks, before its rows are reduced. Without max pooling it does
 * nothing. */
void tbe_find_winners(const tbe_grouping *grouping, const char *weights);

void tbe_sort_tables(tbe_grouping *grouping);

/* The batches' tables must be sorted, and the merged ones come out so. */
void tbe_merge_groupings(tbe_grouping *merged, const tbe_grouping *batches, int64_t count,
                         void *workspace);

/* Fills `starts` and `rows`. The tables must be sorted, and each entry's row then becomes that
 * row's number among its table's touched ones. */
void tbe_list_sparse_rows(tbe_grouping *grouping, const tbe_sparse_gradient *sparse);

/* Gives the sink each touched row's sum, or zeros where there is no upstream. The tables must be
 * sorted. A merged grouping needs a sink with a function. */
void tbe_reduce_rows(const tbe_grouping *grouping, const tbe_row_sink *sink);

void tbe_sample_weight_gradient(const tbe_grouping *grouping, const char *weights, float *gradient);

#endif
