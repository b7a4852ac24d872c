#include "cuda/backward/sort.cuh"

/* CUB learns of a failed launch from the thread's last error, and clears that after every step. In
 * a static link it may be an error that the caller has yet to read, which is neither the sort's
 * failure nor the sort's to clear. So CUB gets a view that shows only the errors since it began. */
[[maybe_unused]] static thread_local cudaError_t callers_error = cudaSuccess;

__host__ __device__ static cudaError_t error_of_the_sort() {
#ifdef __CUDA_ARCH__
    /* CUB's launching code also compiles for the device, and never runs there. */
    return cudaSuccess;
#else
    const cudaError_t latest = cudaPeekAtLastError();
    return latest == callers_error ? cudaSuccess : latest;
#endif
}

/* The view would hide a failure with the same code as the caller's error. The launches that come
 * before and after on the stream show every failure but one: no memory to load CUB's kernels into.
 * So that code alone is cleared. The call that caused it has also returned it. */
static void note_callers_error() {
    if (cudaPeekAtLastError() == cudaErrorMemoryAllocation) {
        (void)cudaGetLastError();
    }
    callers_error = cudaPeekAtLastError();
}

/* CUB includes this. Its code is in no namespace of ours, so a program may come to share it. */
#if __has_include(<cuda/std/__cuda/ensure_current_device.h>)
#include <cuda/std/__cuda/ensure_current_device.h>
#endif

#define cudaGetLastError error_of_the_sort
#define cudaPeekAtLastError error_of_the_sort

/* Namespaces of their own keep these copies apart from a program's other ones. */
#define THRUST_CUB_WRAPPED_NAMESPACE tbe_cuda
#define CCCL_DISABLE_NVTX
#include <cub/device/device_radix_sort.cuh>

#undef cudaGetLastError
#undef cudaPeekAtLastError

namespace tbe_cuda {

cudaError_t sort_pairs(sort_scratch &scratch, double_buffer &keys, double_buffer &values, int count,
                       int key_bits, cudaStream_t stream) {
    cub::DoubleBuffer<unsigned> key_buffers(keys.current, keys.spare);
    cub::DoubleBuffer<unsigned> value_buffers(values.current, values.spare);
    note_callers_error();
    const cudaError_t error = cub::DeviceRadixSort::SortPairs(
        scratch.data, scratch.bytes, key_buffers, value_buffers, count, 0, key_bits, stream);
    keys = {key_buffers.Current(), key_buffers.Alternate()};
    values = {value_buffers.Current(), value_buffers.Alternate()};
    return error;
}

} // namespace tbe_cuda
