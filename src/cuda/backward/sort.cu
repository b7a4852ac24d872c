#include "cuda/backward/sort.cuh"

/* A namespace of its own keeps these kernels apart from a program's other copies of CUB. */
#define CUB_WRAPPED_NAMESPACE tbe_cuda
#define CCCL_DISABLE_NVTX
#include <cub/device/device_radix_sort.cuh>

namespace tbe_cuda {

cudaError_t sort_pairs(sort_scratch &scratch, double_buffer &keys, double_buffer &values, int count,
                       int key_bits, cudaStream_t stream) {
    cub::DoubleBuffer<unsigned> key_buffers(keys.current, keys.spare);
    cub::DoubleBuffer<unsigned> value_buffers(values.current, values.spare);
    /* CUB returns any error that the thread has left pending, as if it were its own. */
    (void)cudaGetLastError();
    const cudaError_t error = cub::DeviceRadixSort::SortPairs(
        scratch.data, scratch.bytes, key_buffers, value_buffers, count, 0, key_bits, stream);
    keys = {key_buffers.Current(), key_buffers.Alternate()};
    values = {value_buffers.Current(), value_buffers.Alternate()};
    return error;
}

} // namespace tbe_cuda
