/* A stable radix sort of 32-bit pairs. sort.cu is the only user of CUB. */
#ifndef TBE_CUDA_BACKWARD_SORT_CUH
#define TBE_CUDA_BACKWARD_SORT_CUH

#include <cuda_runtime.h>

namespace tbe_cuda {

/* An array, and room of the same size. A sort may swap the two. */
struct double_buffer {
    unsigned *current;
    unsigned *spare;
};

struct sort_scratch {
    void *data;
    size_t bytes;
};

/* By the low `key_bits` bits, 1 to 32. With no scratch.data, it only sets scratch.bytes. */
cudaError_t sort_pairs(sort_scratch &scratch, double_buffer &keys, double_buffer &values, int count,
                       int key_bits, cudaStream_t stream);

} // namespace tbe_cuda

#endif
