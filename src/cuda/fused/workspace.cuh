/* A fused call's workspace: a backward's for the ids of all its micro-batches, and more. */
#ifndef TBE_CUDA_FUSED_WORKSPACE_CUH
#define TBE_CUDA_FUSED_WORKSPACE_CUH

#include "cuda/backward/workspace.cuh"
#include "cuda/step/job.cuh"

namespace tbe_cuda {

struct alignas(16) touched_row {
    int64_t key;
    int first_entry; /* in the sorted list */
    int end_entry;
};

struct fused_header {
    unsigned largest_upstream; /* the bits of a magnitude, or of a NaN */
    unsigned largest_factor;
    unsigned num_rows; /* stays 0 after a fault */
    tbe_norm_tally tally;
};

struct fused_workspace {
    fused_header *header; /* comes first, and so is zeroed with the list's */
    workspace list;
    touched_row *rows; /* in any order */
    float *run_sums;   /* see run_sum_start */
    step_gate *gate;
};

tbe_status carve_fused_workspace(const tbe_call &call, const tbe_sources &sources,
                                 fused_workspace *space);

} // namespace tbe_cuda

#endif
