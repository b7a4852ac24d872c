/* A batch's offsets, as kernels read them. Fixed-length bags have none: see device/blocks.cuh. */
#ifndef TBE_CUDA_DEVICE_OFFSETS_CUH
#define TBE_CUDA_DEVICE_OFFSETS_CUH

#include "cuda/device/formats.cuh"

namespace tbe_cuda {

TBE_DEVICE bool has_offsets(const tbe_lookup &lookup) { return lookup.offsets.data != nullptr; }

TBE_DEVICE int64_t offset_at(const tbe_lookup &lookup, int64_t index) {
    return tbe_index_at(lookup.offsets, index);
}

/* The core's functions have a branch for fixed-length bags, which reads host memory. With this as
 * their argument, the compiler leaves it out. */
TBE_DEVICE tbe_lookup offsets_alone(const tbe_lookup &lookup) {
    tbe_lookup result = {};
    result.offsets = lookup.offsets;
    result.num_ids = lookup.num_ids;
    return result;
}

TBE_DEVICE bool is_bad_offset_at(const tbe_lookup &lookup, int64_t index) {
    const tbe_lookup offsets = offsets_alone(lookup);
    return tbe_is_bad_offset_at(&offsets, index);
}

TBE_DEVICE tbe_report bad_offset_report(const tbe_lookup &lookup, int64_t index) {
    const tbe_lookup offsets = offsets_alone(lookup);
    return tbe_bad_offset_report(&offsets, index);
}

} // namespace tbe_cuda

#endif
