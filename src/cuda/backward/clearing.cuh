/* Clears a dense gradient before it is overwritten. Kernels do that and not a memset, which could
 * not leave the gradient alone after a fault. */
#ifndef TBE_CUDA_BACKWARD_CLEARING_CUH
#define TBE_CUDA_BACKWARD_CLEARING_CUH

#include "cuda/device/vectors.cuh"
#include "cuda/tuning.cuh"

namespace tbe_cuda {

struct clearing {
    static constexpr int vectors_per_thread = 8;
    static constexpr int64_t block_bytes =
        int64_t{block_threads} * vectors_per_thread * vector_bytes;

    char *data;
    int64_t bytes; /* 0 where there is nothing to clear */

    /* With a vector to spare, for an address that is not aligned. */
    int64_t thread_blocks() const {
        return bytes > 0 ? tbe_ceil_div(bytes + vector_bytes, block_bytes) : 0;
    }

    /* Vectors lie on the address's own grid, so only the two at the ends can be partial. */
    TBE_DEVICE void clear_part(unsigned thread_block) const {
        const int64_t first = thread_block * block_bytes - low_bits(data) % vector_bytes;
        TBE_UNROLL
        for (int64_t i = 0; i < vectors_per_thread; i++) {
            const int64_t start = first + (i * block_threads + threadIdx.x) * vector_bytes;
            const int64_t begin = tbe_max(start, 0);
            const int64_t end = tbe_min(start + vector_bytes, bytes);
            if (begin < end) {
                store_vector(data + begin, static_cast<int>(end - begin), make_uint4(0, 0, 0, 0));
            }
        }
    }
};

} // namespace tbe_cuda

#endif
