/* The back end's operations. Each runs with the layout's GPU current. The passes only queue their
 * kernels on the call's stream, and find their faults' place in call.record. */
#ifndef TBE_CUDA_OPERATIONS_CUH
#define TBE_CUDA_OPERATIONS_CUH

#include "cuda/device/wins.cuh"

namespace tbe_cuda {

tbe_status pooled_forward(const tbe_call &call, const tbe_lookup &lookup, const char *weights,
                          const tbe_matrix &output);
tbe_status unpooled_forward(const tbe_call &call, const tbe_lookup &lookup, const char *weights,
                            const tbe_matrix &output);

/* The forward's max features once more, for a gradient. It follows the kernel that checks the
 * batch, and does nothing if that set `has_failed`, or if there are no `wins` to mark. */
tbe_status mark_winners(const tbe_call &call, const tbe_lookup &lookup, const char *weights,
                        const win_bits &wins, const unsigned *has_failed);

tbe_status backward(const tbe_call &call, const tbe_lookup &lookup, const char *weights,
                    const tbe_matrix &upstream, const tbe_gradients &gradients);
tbe_status zero_gradient_rows(const tbe_call &call, const tbe_lookup &lookup,
                              const tbe_gradients &gradients);
tbe_status workspace_bytes(const tbe_layout &layout, int64_t num_ids, int64_t num_bags,
                           int64_t *bytes);

tbe_status step(const tbe_call &call, const tbe_update &update);

tbe_status fused_step(const tbe_call &call, const tbe_sources &sources, const tbe_update &update);
tbe_status gradient_norms(const tbe_call &call, const tbe_sources &sources, const char *weights,
                          const float *scale, tbe_norms *norms);
tbe_status fused_workspace_bytes(const tbe_layout &layout, int64_t num_ids, int64_t num_bags,
                                 int64_t *bytes);

tbe_status initialise(const tbe_call &call, const tbe_fill &fill, int64_t index);
tbe_status transfer_rows(const tbe_call &call, const tbe_transfer &transfer, tbe_misfit *misfit);

/* Whether the library holds code that the current GPU can run. */
cudaError_t find_kernel_image();

} // namespace tbe_cuda

#endif
