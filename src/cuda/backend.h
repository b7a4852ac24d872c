/* The way into the CUDA back end. */
#ifndef TBE_CUDA_BACKEND_H
#define TBE_CUDA_BACKEND_H

#include "core/backend.h"

/* Fails, and says why, where the build or the machine cannot run kernels on this GPU. */
tbe_status tbe_cuda_backend(int32_t device_index, const tbe_backend **backend);

#endif
