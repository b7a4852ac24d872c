#include "cuda/host/runtime.cuh"

#include <nvtx3/nvToolsExt.h>

namespace tbe_cuda {

tbe_status check(cudaError_t error, const char *action) {
    if (error == cudaSuccess) {
        return TBE_OK;
    }
    (void)cudaGetLastError(); /* it is reported here, and must not stay pending for the caller */
    return TBE_FAIL(error == cudaErrorMemoryAllocation ? TBE_OUT_OF_MEMORY : TBE_DEVICE_ERROR,
                    "CUDA failed to %s: %s", action, cudaGetErrorString(error));
}

tbe_status is_capturing(cudaStream_t stream, bool *answer) {
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    TBE_TRY(check(cudaStreamIsCapturing(stream, &capture), "query the stream"));
    *answer = capture != cudaStreamCaptureStatusNone;
    return TBE_OK;
}

tbe_status check_can_wait(cudaStream_t stream, const char *who_waits) {
    bool captures = false;
    TBE_TRY(is_capturing(stream, &captures));
    if (captures) {
        return TBE_INVALID("the stream is capturing a graph, and %s has to wait for it", who_waits);
    }
    return TBE_OK;
}

tbe_status wait_for(cudaStream_t stream) {
    return check(cudaStreamSynchronize(stream), "finish the stream's work");
}

tbe_status copy_and_wait(void *target, const void *source, size_t bytes, cudaStream_t stream) {
    TBE_TRY(check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream), "copy"));
    return wait_for(stream);
}

call_scope::call_scope(int device_index, const char *range_name) {
    nvtxRangePushA(range_name);
    int current = device_index;
    status_ = check(cudaGetDevice(&current), "name the current GPU");
    if (status_ == TBE_OK && current != device_index) {
        status_ = check(cudaSetDevice(device_index), "switch to the layout's GPU");
        device_to_restore_ = current;
    }
}

call_scope::~call_scope() {
    if (device_to_restore_ >= 0 && cudaSetDevice(device_to_restore_) != cudaSuccess) {
        (void)cudaGetLastError();
    }
    nvtxRangePop();
}

} // namespace tbe_cuda
