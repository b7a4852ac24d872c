#ifndef TBE_CUDA_DEVICE_SEARCH_CUH
#define TBE_CUDA_DEVICE_SEARCH_CUH

#include "cuda/device/vectors.cuh"

namespace tbe_cuda {

/* The last index in [first, end) that `holds`, where it holds for `first` and then up to some
 * point. On unchecked input the answer may be wrong, and is still in range. */
template <class Test> TBE_DEVICE int last_where(int first, int end, Test holds) {
    while (end - first > 1) {
        const int middle = first + (end - first) / 2;
        if (holds(middle)) {
            first = middle;
        } else {
            end = middle;
        }
    }
    return first;
}

/* The same, in fewer steps where the answer is near `first`. */
template <class Test> TBE_DEVICE int last_nearby_where(int first, int end, Test holds) {
    int64_t step = 1;
    for (; first + step < end && holds(static_cast<int>(first + step)); step *= 2) {
        first += static_cast<int>(step);
    }
    return last_where(first, static_cast<int>(tbe_min(first + step, end)), holds);
}

} // namespace tbe_cuda

#endif
