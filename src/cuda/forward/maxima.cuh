#ifndef TBE_CUDA_FORWARD_MAXIMA_CUH
#define TBE_CUDA_FORWARD_MAXIMA_CUH

#include "cuda/device/blocks.cuh"

namespace tbe_cuda {

/* Checks and pools those of the blocks whose feature pools by max. */
template <class Blocks>
tbe_status pool_by_max(const tbe_call &call, const tbe_lookup &lookup, const char *weights,
                       const tbe_matrix &output, const Blocks &blocks);

} // namespace tbe_cuda

#endif
