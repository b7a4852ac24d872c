/* Bad ids and offsets inside a kernel. Threads only note that they met one. The first block to
 * claim the record then searches the input alone for the lowest, so the report never depends on
 * timing, an earlier call's fault stays, and a clean batch pays for one barrier. */
#ifndef TBE_CUDA_DEVICE_FAULTS_CUH
#define TBE_CUDA_DEVICE_FAULTS_CUH

#include "cuda/device/offsets.cuh"
#include "cuda/device/search.cuh"
#include "cuda/device/threads.cuh"

namespace tbe_cuda {

struct fault_policy {
    tbe_fault_record *record;
    unsigned *has_failed; /* set by this call's faults alone, for its later kernels; or null */
    bool skip_bad_ids;
};

/* What one thread has met. */
struct findings {
    unsigned bad_ids = 0;
    bool bad_offsets = false;
};

/* The grid's threads share the offsets from `first` to `last`, inclusive. */
TBE_DEVICE void check_offsets(const tbe_lookup &lookup, int64_t first, int64_t last,
                              findings &found) {
    for (int64_t i = first + thread_index(); i <= last; i += thread_count()) {
        found.bad_offsets |= is_bad_offset_at(lookup, i);
    }
}

constexpr unsigned no_position = ~0U;

/* This thread's lowest, in its share of the block's search. */
template <class Test> TBE_DEVICE unsigned first_where(int64_t begin, int64_t end, Test is_bad) {
    TBE_KEEP_LOOP
    for (int64_t i = begin + threadIdx.x; i < end; i += block_threads) {
        if (is_bad(i)) {
            return static_cast<unsigned>(i);
        }
    }
    return no_position;
}

TBE_DEVICE unsigned lowest_in_block(unsigned position) {
    __shared__ unsigned lowest;
    __syncthreads(); /* an earlier answer has been read */
    if (threadIdx.x == 0) {
        lowest = no_position;
    }
    __syncthreads();
    atomicMin(&lowest, position);
    __syncthreads();
    return lowest;
}

/* Earlier launches of the call found no bad id in their blocks, or the record would be theirs. */
template <class Blocks>
TBE_DEVICE void describe_lowest_fault(const tbe_lookup &lookup, const Blocks &blocks,
                                      tbe_report *fault) {
    const int64_t num_offsets = blocks.has_lengths ? 0 : lookup.num_bags + 1;
    const unsigned offset = lowest_in_block(
        first_where(0, num_offsets, [&](int64_t i) { return is_bad_offset_at(lookup, i); }));
    if (offset != no_position) {
        if (threadIdx.x == 0) {
            *fault = bad_offset_report(lookup, offset);
        }
        return;
    }
    unsigned own = no_position;
    for (int k = 0; k < blocks.count && own == no_position; k++) {
        const tbe_block block = blocks.at(lookup, k);
        own =
            first_where(blocks.first_id(lookup, k), blocks.first_id(lookup, k + 1), [&](int64_t i) {
                return tbe_classify_id(block.table, tbe_index_at(lookup.ids, i)) == TBE_ID_BAD;
            });
    }
    const unsigned position = lowest_in_block(own);
    if (threadIdx.x != 0) {
        return;
    }
    if (position == no_position) { /* the input changed during the call */
        *fault = tbe_failure_report(TBE_BAD_ID);
        return;
    }
    const int bag = blocks.bag_holding(lookup, position);
    const int k = blocks.of_bag(lookup, bag);
    const tbe_block block = blocks.at(lookup, k);
    *fault = tbe_bad_id_report(&lookup, &block, blocks.first_sample(k) + (bag - block.first_bag),
                               position);
}

/* Every thread of a kernel that checks input ends with this. */
template <class Blocks>
TBE_DEVICE void settle(findings found, const fault_policy &policy, const tbe_lookup &lookup,
                       const Blocks &blocks) {
    if (policy.skip_bad_ids && found.bad_ids != 0) {
        atomicAdd(&policy.record->skipped_ids, static_cast<unsigned long long>(found.bad_ids));
    }
    if (!__syncthreads_or(found.bad_offsets || (found.bad_ids != 0 && !policy.skip_bad_ids))) {
        return;
    }
    const bool is_first = threadIdx.x == 0;
    if (is_first && policy.has_failed) {
        atomicExch(policy.has_failed, 1U);
    }
    if (__syncthreads_or(is_first && atomicExch(&policy.record->is_claimed, 1U) == 0)) {
        describe_lowest_fault(lookup, blocks, &policy.record->fault);
    }
}

} // namespace tbe_cuda

#endif
