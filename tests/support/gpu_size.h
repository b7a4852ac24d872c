#ifndef TESTS_SUPPORT_GPU_SIZE_H
#define TESTS_SUPPORT_GPU_SIZE_H

#include <cuda_runtime_api.h>

#include "support/on_device.h"

/* What the library counts as enough threads to fill the GPU. */
static inline int64_t filling_threads(void) {
    int multiprocessors = 0;
    EXPECT_CUDA(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
    return (int64_t)multiprocessors * 1024;
}

#endif
