/* Manners towards the CUDA runtime: errors, the current device, waiting, and profiling. */
#ifndef TBE_CUDA_HOST_RUNTIME_CUH
#define TBE_CUDA_HOST_RUNTIME_CUH

#include "cuda/core.cuh"

namespace tbe_cuda {

/* Turns the runtime's error into a status and a message. `action` completes "CUDA failed to". */
tbe_status check(cudaError_t error, const char *action);

inline cudaStream_t stream_of(const tbe_call &call) {
    return static_cast<cudaStream_t>(call.stream);
}

tbe_status is_capturing(cudaStream_t stream, bool *answer);

/* A wait would ruin a capture, so a call that is going to wait asks this before it does anything.
 */
tbe_status check_can_wait(cudaStream_t stream, const char *who_waits);

tbe_status wait_for(cudaStream_t stream);

/* In any direction, after the stream's earlier work. */
tbe_status copy_and_wait(void *target, const void *source, size_t bytes, cudaStream_t stream);

/* While it lives, a GPU is the thread's current one, and a profiler sees an NVTX range. */
class call_scope {
  public:
    call_scope(int device_index, const char *range_name);
    ~call_scope();
    call_scope(const call_scope &) = delete;
    call_scope &operator=(const call_scope &) = delete;

    tbe_status status() const { return status_; }

  private:
    int device_to_restore_ = -1;
    tbe_status status_;
};

} // namespace tbe_cuda

#endif
