/* peer.h over NVIDIA's cuEmbed, whose headers the user brings. */
#include <cuembed/include/embedding_lookup.cuh>
#include <cuembed/include/index_transforms.cuh>

#include "peer.h"

namespace {

/* The workspace: four arrays with an entry for each id, and then the sort's scratch space. */
enum part { BAG_OF_ID, SORTED_IDS, SORTED_BAGS, SORTED_WEIGHTS, SCRATCH };

size_t start_of(part which, const peer_call &call) {
    constexpr size_t alignment = 256; /* as if each had come from cudaMalloc */
    return which * (call.num_ids * sizeof(int32_t) / alignment + 1) * alignment;
}

template <class Element> Element *locate(part which, const peer_call &call) {
    return reinterpret_cast<Element *>(static_cast<char *>(call.workspace) + start_of(which, call));
}

const __half *weights_of(const peer_call &call) {
    return static_cast<const __half *>(call.sample_weights);
}

void sort_by_id(const peer_call &call) {
    int32_t *bag_of_id = locate<int32_t>(BAG_OF_ID, call);
    if (call.bag_length > 0) {
        cuembed::ExtractRowIdsFromFixed(call.num_bags, call.bag_length, bag_of_id);
    } else {
        cuembed::ExtractRowIdsFromCSR(call.offsets, call.num_bags, bag_of_id);
    }
    size_t scratch_bytes = call.workspace_bytes - start_of(SCRATCH, call);
    cuembed::Transpose<int32_t, __half>(
        bag_of_id, call.ids, weights_of(call), call.num_ids, locate<int32_t>(SORTED_IDS, call),
        locate<int32_t>(SORTED_BAGS, call), locate<__half>(SORTED_WEIGHTS, call),
        locate<char>(SCRATCH, call), &scratch_bytes);
}

} // namespace

/* cuEmbed aborts or overflows past these. */
peer_limits peer_limits_for(bool weighted) {
    const int64_t shared_bytes_per_id = sizeof(int32_t) + (weighted ? sizeof(__half) : 0);
    peer_limits limits;
    limits.ids = INT32_MAX / 2; /* it doubles the count in an int */
    limits.fixed_bag_length = (MAX_SHMEM_BYTES_PER_CTA - 1) / shared_bytes_per_id;
    limits.backward_elements = INT32_MAX; /* it multiplies row by width in an int */
    return limits;
}

/* One block covers a row, and each of its threads loads 2, 4 or 8 elements. */
bool peer_takes_width(int64_t width) {
    const int64_t per_thread = width % 8 == 0 ? 8 : width % 4 == 0 ? 4 : 2;
    return width % 2 == 0 && width / per_thread <= MAX_THREADS_PER_CTA;
}

size_t peer_workspace_bytes(const peer_call *call) {
    size_t scratch_bytes = 0;
    cuembed::Transpose<int32_t, __half>(nullptr, nullptr, weights_of(*call), call->num_ids, nullptr,
                                        nullptr, nullptr, nullptr, &scratch_bytes);
    return start_of(SCRATCH, *call) + scratch_bytes;
}

/* It sums in FP32, which is its default and what densetbe does. */
void peer_forward(const peer_call *call) {
    cuembed::EmbeddingForward<__half, __half, int32_t, int32_t>(
        static_cast<const __half *>(call->rows), call->width, call->ids,
        call->bag_length > 0 ? nullptr : call->offsets, weights_of(*call), call->num_bags,
        call->bag_length, cuembed::CombineMode::kSum, static_cast<__half *>(call->bags));
}

void peer_backward(const peer_call *call, bool clears) {
    if (call->num_ids == 0) { /* cuEmbed would launch an empty grid, which is an error */
        const size_t bytes = sizeof(__half) * call->num_rows * call->width;
        cudaMemsetAsync(call->rows, 0, clears ? bytes : 0);
        return;
    }
    sort_by_id(*call);
    cuembed::EmbeddingBackward<__half, int32_t>(
        static_cast<const __half *>(call->bags), call->width, call->num_rows, call->num_ids,
        locate<int32_t>(SORTED_IDS, *call), locate<int32_t>(SORTED_BAGS, *call),
        /*transpose_remapped_indices=*/nullptr,
        call->sample_weights ? locate<__half>(SORTED_WEIGHTS, *call) : nullptr,
        /*skip_grad_init=*/!clears, static_cast<__half *>(call->rows), /*inverse_mapping=*/nullptr);
}
