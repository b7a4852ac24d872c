/* Device memory. These are entries of the back end's table, and need no call_scope. */
#ifndef TBE_CUDA_HOST_MEMORY_CUH
#define TBE_CUDA_HOST_MEMORY_CUH

#include "cuda/core.cuh"

namespace tbe_cuda {

tbe_status allocate(tbe_memory *memory);
void release(const tbe_memory *memory);
tbe_status copy(const tbe_call *call, void *target, const void *source, size_t bytes);
tbe_status check_reach(const tbe_call *call, const void *data, tbe_reader reader, const char *name);

tbe_status is_device_memory(const void *data, bool *answer);

} // namespace tbe_cuda

#endif
