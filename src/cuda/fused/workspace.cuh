/* A fused call's workspace: a backward's for the ids of all its micro-batches, and more. */
#ifndef TBE_CUDA_FUSED_WORKSPACE_CUH
#define TBE_CUDA_FUSED_WORKSPACE_CUH

#include "cuda/backward/workspace.cuh"
#include "cuda/step/job.cuh"

namespace tbe_cuda {

struct fused_header {
    unsigned largest_upstream; /* the bits of a magnitude, or of a NaN */
    unsigned largest_factor;
    unsigned has_misfit; /* some upstream row is whole vectors, and is not aligned */
    step_gate gate;
    tbe_norm_tally tally;
};

struct fused_workspace {
    fused_header *header; /* comes first, and so is zeroed with the list's */
    workspace list;
    float *run_sums; /* see run_sum_start */
};

tbe_status carve_fused_workspace(const tbe_call &call, const tbe_sources &sources,
                                 fused_workspace *space);

} // namespace tbe_cuda

#endif
