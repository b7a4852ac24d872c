/* The CUDA back end's table: whether a GPU can be used, and what surrounds each call. */
#include "cuda/host/memory.cuh"
#include "cuda/host/resident.cuh"
#include "cuda/host/runtime.cuh"
#include "cuda/operations.cuh"

extern "C" {
#include "cuda/backend.h"
}

namespace tbe_cuda {
namespace {

constexpr char call_without_record[] = "a call without context.fault_record";

template <class Run> tbe_status in_scope(const tbe_layout *layout, const char *name, Run run) {
    const call_scope scope(layout->device_index, name);
    TBE_TRY(scope.status());
    return run();
}

template <class Queue> tbe_status queue_and_wait(tbe_call call, Queue queue, tbe_report *report) {
    TBE_TRY(check_can_wait(stream_of(call), call_without_record));
    const borrowed_record borrowed(*call.layout);
    call.record = borrowed.get();
    TBE_TRY(check(cudaMemsetAsync(call.record, 0, sizeof *call.record, stream_of(call)),
                  "clear a record"));
    const tbe_status queued = queue(call);
    /* Even after a failure: what did get queued must not write to the record's next borrower. */
    tbe_fault_record record = {};
    TBE_TRY(copy_and_wait(&record, call.record, sizeof record, stream_of(call)));
    TBE_TRY(queued);
    *report = tbe_record_report(&record);
    return TBE_OK;
}

template <class Queue> tbe_report run_pass(const tbe_call *call, const char *name, Queue queue) {
    tbe_report report = tbe_clean_report(-1);
    const tbe_status status = in_scope(call->layout, name, [&] {
        return call->record ? queue(*call) : queue_and_wait(*call, queue, &report);
    });
    report.status = status != TBE_OK ? status : report.status;
    return report;
}

tbe_status on_workspace_bytes(const tbe_layout *layout, int64_t num_ids, int64_t num_bags,
                              int64_t *bytes) {
    return in_scope(layout, "tbe_workspace_bytes",
                    [&] { return workspace_bytes(*layout, num_ids, num_bags, bytes); });
}

/* Like a pass, it waits unless there is a record. Any stream can then use the weights. */
tbe_status on_initialise(const tbe_call *call, const tbe_fill *fill) {
    const call_scope scope(call->layout->device_index,
                           fill->distribution.is_normal ? "tbe_init_normal" : "tbe_init_uniform");
    TBE_TRY(scope.status());
    if (!call->record) {
        TBE_TRY(check_can_wait(stream_of(*call), call_without_record));
    }
    for (int64_t index = 0; index < fill->count; index++) {
        TBE_TRY(initialise(*call, *fill, index));
    }
    return call->record ? TBE_OK : wait_for(stream_of(*call));
}

tbe_status on_transfer(const tbe_call *call, const tbe_transfer *transfer, tbe_misfit *misfit) {
    return in_scope(call->layout, transfer->is_import ? "tbe_import" : "tbe_export",
                    [&] { return transfer_rows(*call, *transfer, misfit); });
}

tbe_report on_forward(const tbe_call *call, const tbe_lookup *lookup, const char *weights,
                      const tbe_matrix *output) {
    return run_pass(call, "tbe_forward", [&](const tbe_call &recorded) {
        return (call->layout->is_pooled ? pooled_forward : unpooled_forward)(recorded, *lookup,
                                                                             weights, *output);
    });
}

tbe_report on_backward(const tbe_call *call, const tbe_lookup *lookup, const char *weights,
                       const tbe_matrix *upstream, const tbe_gradients *gradients) {
    return run_pass(call, "tbe_backward", [&](const tbe_call &recorded) {
        return backward(recorded, *lookup, weights, *upstream, *gradients);
    });
}

tbe_report on_zero_gradient_rows(const tbe_call *call, const tbe_lookup *lookup,
                                 const tbe_gradients *gradients) {
    return run_pass(call, "tbe_zero_gradient_rows", [&](const tbe_call &recorded) {
        return zero_gradient_rows(recorded, *lookup, *gradients);
    });
}

tbe_report on_step(const tbe_call *call, const tbe_update *update) {
    return run_pass(call, "tbe_step",
                    [&](const tbe_call &recorded) { return step(recorded, *update); });
}

tbe_status on_fused_workspace_bytes(const tbe_layout *layout, int64_t /*num_sources*/,
                                    int64_t num_ids, int64_t num_bags, int64_t *bytes) {
    return in_scope(layout, "tbe_fused_workspace_bytes",
                    [&] { return fused_workspace_bytes(*layout, num_ids, num_bags, bytes); });
}

tbe_report on_fused_step(const tbe_call *call, const tbe_sources *sources,
                         const tbe_update *update) {
    return run_pass(call, "tbe_fused_step", [&](const tbe_call &recorded) {
        return fused_step(recorded, *sources, *update);
    });
}

tbe_report on_gradient_norms(const tbe_call *call, const tbe_sources *sources, const char *weights,
                             const float *scale, tbe_norms *norms) {
    return run_pass(call, "tbe_gradient_norms", [&](const tbe_call &recorded) {
        return gradient_norms(recorded, *sources, weights, scale, norms);
    });
}

constexpr tbe_backend table = {"cuda",
                               nullptr,
                               TBE_DEVICE_CUDA,
                               attach,
                               detach,
                               check_reach,
                               allocate,
                               release,
                               copy,
                               on_workspace_bytes,
                               on_initialise,
                               on_transfer,
                               on_forward,
                               on_backward,
                               on_zero_gradient_rows,
                               on_step,
                               on_fused_workspace_bytes,
                               on_fused_step,
                               on_gradient_norms};

tbe_status check_gpu_exists(int32_t device_index) {
    int count = 0;
    const cudaError_t error = cudaGetDeviceCount(&count);
    if (error != cudaSuccess) {
        (void)cudaGetLastError();
        /* The runtime's own words for this error speak of an old driver, where most have none. */
        if (error == cudaErrorInsufficientDriver) {
            return TBE_FAIL(
                TBE_UNSUPPORTED,
                "CUDA is unavailable: there is no NVIDIA driver, or it is too old for CUDA %d",
                CUDART_VERSION / 1000);
        }
        return TBE_FAIL(TBE_UNSUPPORTED, "CUDA is unavailable: %s", cudaGetErrorString(error));
    }
    if (device_index >= count) {
        return TBE_FAIL(TBE_UNSUPPORTED,
                        "CUDA is unavailable: there is no GPU %" PRId32 "; the last is GPU %d",
                        device_index, count - 1);
    }
    return TBE_OK;
}

tbe_status check_gpu_runs_kernels(int32_t device_index) {
    const call_scope scope(device_index, "tbe_choose_device");
    if (scope.status() != TBE_OK) {
        return TBE_UNSUPPORTED; /* with the scope's message */
    }
    const cudaError_t error = find_kernel_image();
    if (error != cudaSuccess) {
        (void)cudaGetLastError();
        return TBE_FAIL(TBE_UNSUPPORTED,
                        "CUDA is unavailable: GPU %" PRId32 " cannot load the kernels: %s",
                        device_index, cudaGetErrorString(error));
    }
    return TBE_OK;
}

} // namespace
} // namespace tbe_cuda

tbe_status tbe_cuda_backend(int32_t device_index, const tbe_backend **backend) {
    TBE_TRY(tbe_cuda::check_gpu_exists(device_index));
    TBE_TRY(tbe_cuda::check_gpu_runs_kernels(device_index));
    *backend = &tbe_cuda::table;
    return TBE_OK;
}
