/* The step's own kernels, on a gradient that they sum as they go. */
#include "cuda/fused/summed_gradient.cuh"
#include "cuda/operations.cuh"
#include "cuda/step/update.cuh"

namespace tbe_cuda {

/* A bad micro-batch claims the fault record, and that shuts the gate. */
tbe_status fused_step(const tbe_call &call, const tbe_sources &sources, const tbe_update &update) {
    return with_summed_gradient(call, sources, update.weights, [&](auto gradient) {
        return check_and_update(
            call, make_step_job(call, update, &gradient.space.header->gate, gradient));
    });
}

} // namespace tbe_cuda
