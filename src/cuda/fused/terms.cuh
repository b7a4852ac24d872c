#ifndef TBE_CUDA_FUSED_TERMS_CUH
#define TBE_CUDA_FUSED_TERMS_CUH

#include "cuda/fused/workspace.cuh"

namespace tbe_cuda {

/* Checks the micro-batches in order, and lists their ids one after another, each with its term.
 * Only max pooling reads the weights. */
tbe_status list_terms(const tbe_call &call, const tbe_sources &sources, const char *weights,
                      const fused_workspace &space);

} // namespace tbe_cuda

#endif
