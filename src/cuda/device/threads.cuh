/* A thread's place in the flat grid that every kernel is launched with. */
#ifndef TBE_CUDA_DEVICE_THREADS_CUH
#define TBE_CUDA_DEVICE_THREADS_CUH

#include "cuda/core.cuh"
#include "cuda/tuning.cuh"

namespace tbe_cuda {

__device__ inline int64_t thread_index() {
    return static_cast<int64_t>(blockIdx.x) * block_threads + threadIdx.x;
}

__device__ inline int64_t thread_count() { return static_cast<int64_t>(gridDim.x) * block_threads; }

} // namespace tbe_cuda

#endif
