#include "cuda/host/memory.cuh"

#include "cuda/host/runtime.cuh"

namespace tbe_cuda {
namespace {

tbe_status out_of_memory(const tbe_memory &wanted) {
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    (void)cudaMemGetInfo(&free_bytes, &total_bytes);
    (void)cudaGetLastError();
    return TBE_FAIL(TBE_OUT_OF_MEMORY,
                    "out of memory on GPU %" PRId32
                    ": %zu bytes are needed, and %zu of %zu are free",
                    wanted.device_index, wanted.bytes, free_bytes, total_bytes);
}

/* It waits, so that the zeros are there for every stream. */
tbe_status clear(const tbe_memory &memory) {
    TBE_TRY(check(cudaMemsetAsync(memory.data, 0, memory.bytes, cudaStreamPerThread),
                  "clear a buffer"));
    return wait_for(cudaStreamPerThread);
}

tbe_status describe(const void *data, cudaPointerAttributes *attributes) {
    return check(cudaPointerGetAttributes(attributes, data), "look up a pointer");
}

tbe_status call_is_captured(const tbe_call &call, bool *answer) {
    const call_scope scope(call.layout->device_index, "tbe_check_pointer");
    TBE_TRY(scope.status());
    return is_capturing(stream_of(call), answer);
}

} // namespace

tbe_status allocate(tbe_memory *memory) {
    const call_scope scope(memory->device_index, "tbe_buffer_alloc");
    TBE_TRY(scope.status());
    const cudaError_t error = cudaMalloc(&memory->data, memory->bytes);
    if (error != cudaSuccess) {
        memory->data = nullptr;
        return error == cudaErrorMemoryAllocation ? out_of_memory(*memory)
                                                  : check(error, "allocate");
    }
    const tbe_status status = clear(*memory);
    if (status != TBE_OK) {
        release(memory);
        memory->data = nullptr;
    }
    return status;
}

void release(const tbe_memory *memory) {
    const call_scope scope(memory->device_index, "tbe_buffer_free");
    if (cudaFree(memory->data) != cudaSuccess) {
        (void)cudaGetLastError();
    }
}

tbe_status copy(const tbe_call *call, void *target, const void *source, size_t bytes) {
    const call_scope scope(call->layout->device_index, "tbe_copy");
    TBE_TRY(scope.status());
    TBE_TRY(check_can_wait(stream_of(*call), "this call"));
    return copy_and_wait(target, source, bytes, stream_of(*call));
}

/* A kernel that touched the wrong memory would end the CUDA context for the whole process. */
tbe_status check_reach(const tbe_call *call, const void *data, tbe_reader reader,
                       const char *name) {
    const tbe_layout *layout = call->layout;
    cudaPointerAttributes memory = {};
    TBE_TRY(describe(data, &memory));
    const bool is_on_a_gpu = memory.type == cudaMemoryTypeDevice;
    if (reader == TBE_HOST_READS) {
        return is_on_a_gpu ? TBE_INVALID("%s is GPU memory, and must be host memory", name)
                           : TBE_OK;
    }
    /* Ordinary memory has a device pointer where the GPU can use it, as on Grace Hopper. */
    if (memory.type == cudaMemoryTypeUnregistered && !memory.devicePointer) {
        /* What cudaMallocAsync gives during a capture exists only once the graph runs. */
        bool may_be_the_graphs = false;
        TBE_TRY(call_is_captured(*call, &may_be_the_graphs));
        return may_be_the_graphs
                   ? TBE_OK
                   : TBE_INVALID("%s is host memory, and the layout is on GPU %" PRId32, name,
                                 layout->device_index);
    }
    if (is_on_a_gpu && memory.device != layout->device_index) {
        return TBE_INVALID("%s is on GPU %d, and the layout is on GPU %" PRId32, name,
                           memory.device, layout->device_index);
    }
    return TBE_OK;
}

tbe_status is_device_memory(const void *data, bool *answer) {
    cudaPointerAttributes memory = {};
    TBE_TRY(describe(data, &memory));
    *answer = memory.type == cudaMemoryTypeDevice;
    return TBE_OK;
}

} // namespace tbe_cuda
