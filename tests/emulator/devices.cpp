/* The emulated GPUs, and the runtime's errors. */
#include <cstdio>
#include <mutex>
#include <utility>

#include "emulator/runtime.h"

namespace emulator {
namespace {

std::mutex lock;
int64_t calls_seen = 0;
int64_t failing_call = -1;
cudaError_t planned_error = cudaSuccess;
thread_local cudaError_t last_error = cudaSuccess;
thread_local int chosen_device = 0;

template <class Answer> cudaError_t ask_device(int index, Answer answer) {
    return runtime_call([&] {
        if (index < 0 || index >= EMULATED_GPUS) {
            return cudaErrorInvalidDevice;
        }
        return answer();
    });
}

} // namespace

cudaError_t runtime_call(const std::function<cudaError_t()> &body) {
    const std::lock_guard<std::mutex> guard(lock);
    const cudaError_t error = calls_seen++ == failing_call ? planned_error : body();
    last_error = error != cudaSuccess ? error : last_error;
    return error;
}

int current_device() { return chosen_device; }

} // namespace emulator

using namespace emulator;

void emulator_fail_call(int64_t index, cudaError_t error) {
    calls_seen = 0;
    failing_call = index;
    planned_error = error;
}

int64_t emulator_calls_seen(void) { return calls_seen; }

cudaError_t cudaGetLastError(void) { return std::exchange(last_error, cudaSuccess); }

const char *cudaGetErrorString(cudaError_t error) {
    static thread_local char text[32];
    (void)snprintf(text, sizeof text, "emulated error %d", error);
    return error == cudaErrorMemoryAllocation ? "out of memory" : text;
}

cudaError_t cudaGetDeviceCount(int *count) {
    return runtime_call([&] { return *count = EMULATED_GPUS, cudaSuccess; });
}

cudaError_t cudaGetDevice(int *device) {
    return runtime_call([&] { return *device = current_device(), cudaSuccess; });
}

cudaError_t cudaSetDevice(int device) {
    return ask_device(device, [&] { return chosen_device = device, cudaSuccess; });
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attr, int device) {
    return ask_device(device, [&] {
        *value = EMULATED_MULTIPROCESSORS;
        return attr == cudaDevAttrMultiProcessorCount ? cudaSuccess : cudaErrorNotSupported;
    });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *prop, int device) {
    return ask_device(device, [&] {
        *prop = {};
        (void)snprintf(prop->name, sizeof prop->name, "emulated");
        prop->l2CacheSize = 1 << 16;
        return cudaSuccess;
    });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attr, const void * /*func*/) {
    return runtime_call([&] { return *attr = {}, cudaSuccess; });
}
