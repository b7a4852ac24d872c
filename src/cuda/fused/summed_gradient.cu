/* One stable sort groups all the micro-batches' terms by row, and within a row into runs. The
 * backward's kernels then sum the long runs, so that no lane group is left alone with a hot row. */
#include "cuda/fused/summed_gradient.cuh"

#include "cuda/backward/steps.cuh"
#include "cuda/fused/terms.cuh"

namespace tbe_cuda {

tbe_status prepare_gradient(const tbe_call &call, const tbe_sources &sources, const char *weights,
                            prepared_gradient *gradient) {
    const tbe_matrix &upstream = sources.each[0].upstream;
    *gradient = {{}, sources.num_ids, upstream.dtype};
    fused_workspace &space = gradient->space;
    TBE_TRY(carve_fused_workspace(call, sources, &space));
    TBE_TRY(list_terms(call, sources, weights, space));
    if (sources.num_ids == 0) {
        return TBE_OK;
    }
    tbe_lookup all = {}; /* the terms are resolved, so only their number is needed */
    all.num_ids = sources.num_ids;
    TBE_TRY(clear_and_sort(call, all, space.list, {}));
    const row_sink sink = {reinterpret_cast<char *>(space.run_sums), TBE_FP32, false};
    TBE_TRY(sum_chunks(call, all, space.list, upstream, sink));
    return fold_hot_rows(call, all, space.list, sink);
}

} // namespace tbe_cuda
