/* Backward's steps. Those after the first do nothing on the device if it found a fault. */
#ifndef TBE_CUDA_BACKWARD_STEPS_CUH
#define TBE_CUDA_BACKWARD_STEPS_CUH

#include "cuda/backward/clearing.cuh"
#include "cuda/backward/row_sink.cuh"
#include "cuda/backward/workspace.cuh"

namespace tbe_cuda {

/* Checks the batch, and gives each id its use and its key. The workspace has been zeroed. */
tbe_status list_uses(const tbe_call &call, const tbe_lookup &lookup, const workspace &space);

/* It leaves the used ids first in space.keys and space.positions: ordered by row, and by position
 * within a row. The rest of the keys are ignored_key. The other two are its ways to do that. */
tbe_status clear_and_sort(const tbe_call &call, const tbe_lookup &lookup, workspace &space,
                          const clearing &gradient);
tbe_status sort_large_batch(const tbe_call &call, const tbe_lookup &lookup, workspace &space);
tbe_status clear_and_sort_small_batch(const tbe_call &call, const tbe_lookup &lookup,
                                      workspace &space, const clearing &gradient);

/* Follows the sort. Fills `starts` and `rows`, and the workspace's row_numbers(). */
tbe_status list_sparse_rows(const tbe_call &call, const tbe_lookup &lookup, const workspace &space,
                            const tbe_sparse_gradient &sparse);

tbe_status sample_weight_gradient(const tbe_call &call, const tbe_lookup &lookup,
                                  const workspace &space, const char *weights,
                                  const tbe_matrix &upstream, float *gradient);

/* Sums each chunk of each row's terms. A row of one chunk goes to the sink, and a hot row's sums to
 * their slots. With no upstream.data, every named row goes to the sink as zeros.
 *
 * With space.terms it writes the run_marks, and sums the long runs alone. The sink takes each of
 * those at its run_sum_start. */
tbe_status sum_chunks(const tbe_call &call, const tbe_lookup &lookup, const workspace &space,
                      const tbe_matrix &upstream, const row_sink &sink);

/* Adds the hot rows' chunk sums in order, and hands those rows to the sink. */
tbe_status fold_hot_rows(const tbe_call &call, const tbe_lookup &lookup, const workspace &space,
                         const row_sink &sink);

} // namespace tbe_cuda

#endif
