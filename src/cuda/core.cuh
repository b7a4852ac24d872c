/* The core's C headers, as the CUDA back end sees them. */
#ifndef TBE_CUDA_CORE_CUH
#define TBE_CUDA_CORE_CUH

/* First, because in C++ they hold templates, which cannot have C linkage. */
#include <cmath>
#include <cstring>

#include <cuda_runtime.h>

extern "C" {
#include "core/layout.h"
}

#endif
