/* A fixture's backward, into a sparse gradient. */
#ifndef TESTS_SUPPORT_SPARSE_H
#define TESTS_SUPPORT_SPARSE_H

#include "support/fixture.h"

/* In guarded memory, of exactly the size for this many ids. */
tbe_sparse_gradient *new_sparse_gradient(const tbe_layout *layout, int64_t num_ids);

tbe_status run_sparse_backward(const fixture *f, const tbe_sparse_gradient *sparse);

/* After a dense backward: the sparse one has the batch's rows, and the sums behind the dense rows.
 */
void expect_sparse_like_dense(const fixture *f);

#endif
