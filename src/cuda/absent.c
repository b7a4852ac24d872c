/* Stands in for the CUDA back end in a build without it. */
#include "core/error.h"
#include "cuda/backend.h"

tbe_status tbe_cuda_backend(int32_t device_index, const tbe_backend **backend) {
    (void)device_index;
    (void)backend;
    return TBE_FAIL(TBE_UNSUPPORTED, "CUDA is unavailable: this library was built without it");
}
