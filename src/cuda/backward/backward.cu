/* Backward's steps, in order. The host never learns whether the batch was valid, so it queues them
 * all, and each looks at the workspace's flag before it writes. */
#include "cuda/backward/steps.cuh"
#include "cuda/host/launch.cuh"
#include "cuda/operations.cuh"

namespace tbe_cuda {
namespace {

struct clearing_job {
    const workspace_header *header;
    clearing gradient;
};

__global__ void __launch_bounds__(block_threads)
    clear_gradient(const __grid_constant__ clearing_job job) {
    if (!job.header->has_failed) {
        job.gradient.clear_part(blockIdx.x);
    }
}

tbe_status begin_list(const tbe_call &call, const tbe_lookup &lookup, workspace *space) {
    TBE_TRY(carve_workspace(call, lookup, space));
    TBE_TRY(check(cudaMemsetAsync(space->header, 0, space->zeroed_bytes, stream_of(call)),
                  "clear the workspace"));
    return list_uses(call, lookup, *space);
}

} // namespace

/* Clearing after the sort would push the sort's results out of the cache. */
tbe_status clear_and_sort(const tbe_call &call, const tbe_lookup &lookup, workspace &space,
                          const clearing &gradient) {
    if (is_small_batch(lookup.num_ids, space.ignored_key)) {
        return clear_and_sort_small_batch(call, lookup, space, gradient);
    }
    if (gradient.bytes > 0) {
        TBE_TRY(launch(clear_gradient, gradient.thread_blocks() * block_threads, call,
                       clearing_job{space.header, gradient}));
    }
    return sort_large_batch(call, lookup, space);
}

tbe_status backward(const tbe_call &call, const tbe_lookup &lookup, const char *weights,
                    const tbe_matrix &upstream, const tbe_gradients &gradients) {
    workspace space;
    TBE_TRY(begin_list(call, lookup, &space));
    if (gradients.sample_weights && lookup.num_ids > 0) {
        TBE_TRY(sample_weight_gradient(call, lookup, space, weights, upstream,
                                       gradients.sample_weights));
    }
    const tbe_sparse_gradient *sparse = gradients.sparse;
    if (!sparse && !gradients.tables.data) {
        return TBE_OK;
    }
    TBE_TRY(mark_winners(call, lookup, weights, space.wins, &space.header->has_failed));
    const row_sink sink = {
        static_cast<char *>(sparse ? sparse->values.data : gradients.tables.data), gradients.dtype,
        gradients.mode == TBE_ACCUMULATE,
        static_cast<const tbe_sparse_start *>(sparse ? sparse->starts.data : nullptr)};
    const int64_t cleared = sparse || sink.accumulates ? 0 : call.layout->gradient_elements;
    TBE_TRY(clear_and_sort(call, lookup, space,
                           {sink.gradient, cleared * tbe_dtype_bytes(sink.dtype)}));
    TBE_TRY(sparse ? list_sparse_rows(call, lookup, space, *sparse) : TBE_OK);
    if (lookup.num_ids == 0) {
        return TBE_OK;
    }
    TBE_TRY(sum_chunks(call, lookup, space, upstream, sink));
    return fold_hot_rows(call, lookup, space, sink);
}

/* Grouping first gives each row one writer, however often the batch names it. */
tbe_status zero_gradient_rows(const tbe_call &call, const tbe_lookup &lookup,
                              const tbe_gradients &gradients) {
    workspace space;
    TBE_TRY(begin_list(call, lookup, &space));
    if (lookup.num_ids == 0) {
        return TBE_OK;
    }
    TBE_TRY(clear_and_sort(call, lookup, space, {}));
    tbe_matrix no_upstream = {};
    no_upstream.dtype = gradients.dtype; /* so that a lane stores 16 bytes */
    return sum_chunks(call, lookup, space, no_upstream,
                      {static_cast<char *>(gradients.tables.data), gradients.dtype, false});
}

} // namespace tbe_cuda
