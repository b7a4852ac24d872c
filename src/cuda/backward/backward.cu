/* Backward's steps, in order. The host never learns whether the batch was valid, so it queues them
 * all, and each looks at the workspace's flag before it writes. */
#include "cuda/backward/steps.cuh"
#include "cuda/host/launch.cuh"
#include "cuda/operations.cuh"

namespace tbe_cuda {
namespace {

struct clearing_job {
    const workspace_header *header;
    char *data;
    int64_t bytes;
};

constexpr int vectors_per_thread = 8;

/* A kernel and not a memset, which could not leave the gradient alone after a fault. */
__global__ void __launch_bounds__(block_threads)
    clear_gradient(const __grid_constant__ clearing_job job) {
    if (job.header->has_failed) {
        return;
    }
    /* Vectors lie on the address's own grid, so only the two at the ends can be partial. */
    const int64_t skew = low_bits(job.data) % vector_bytes;
    const int64_t first_vector = (thread_index() - threadIdx.x) * vectors_per_thread + threadIdx.x;
    TBE_UNROLL
    for (int64_t i = 0; i < vectors_per_thread; i++) {
        const int64_t start = (first_vector + i * block_threads) * vector_bytes - skew;
        const int64_t begin = tbe_max(start, 0);
        const int64_t end = tbe_min(start + vector_bytes, job.bytes);
        if (begin < end) {
            store_vector(job.data + begin, static_cast<int>(end - begin), make_uint4(0, 0, 0, 0));
        }
    }
}

tbe_status clear(const tbe_call &call, const workspace &space, const row_sink &sink) {
    const int64_t bytes = call.layout->gradient_elements * tbe_dtype_bytes(sink.dtype);
    const int64_t vectors = tbe_ceil_div(bytes, vector_bytes) + 1;
    return launch(clear_gradient, tbe_ceil_div(vectors, vectors_per_thread), call,
                  clearing_job{space.header, sink.gradient, bytes});
}

} // namespace

tbe_status backward(const tbe_call &call, const tbe_lookup &lookup, const char *weights,
                    const tbe_matrix &upstream, const tbe_gradients &gradients) {
    workspace space;
    TBE_TRY(carve_workspace(call, lookup, &space));
    TBE_TRY(list_uses(call, lookup, space));
    if (gradients.sample_weights && lookup.num_ids > 0) {
        TBE_TRY(sample_weight_gradient(call, lookup, space, weights, upstream,
                                       gradients.sample_weights));
    }
    const tbe_sparse_gradient *sparse = gradients.sparse;
    if (!sparse && !gradients.tables.data) {
        return TBE_OK;
    }
    const row_sink sink = {
        static_cast<char *>(sparse ? sparse->values.data : gradients.tables.data), gradients.dtype,
        gradients.mode == TBE_ACCUMULATE,
        static_cast<const tbe_sparse_start *>(sparse ? sparse->starts.data : nullptr)};
    /* Before the sort, which would otherwise find its results pushed out of the cache. */
    if (!sparse && !sink.accumulates) {
        TBE_TRY(clear(call, space, sink));
    }
    TBE_TRY(lookup.num_ids > 0 ? sort_by_row(call, lookup, space) : TBE_OK);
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
    TBE_TRY(carve_workspace(call, lookup, &space));
    TBE_TRY(list_uses(call, lookup, space));
    if (lookup.num_ids == 0) {
        return TBE_OK;
    }
    TBE_TRY(sort_by_row(call, lookup, space));
    tbe_matrix no_upstream = {};
    no_upstream.dtype = gradients.dtype; /* so that a lane stores 16 bytes */
    return sum_chunks(call, lookup, space, no_upstream,
                      {static_cast<char *>(gradients.tables.data), gradients.dtype, false});
}

} // namespace tbe_cuda
