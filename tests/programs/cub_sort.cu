/* The host's half of CUB's sort, which the emulator replaces, over a mock of an H100's runtime that
 * runs nothing. It shows what becomes of a caller's pending error, and prints the stream
 * operations.
 */
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "cuda/backward/sort.cuh"

namespace {

cudaError_t last_error = cudaSuccess;
cudaError_t launch_result = cudaSuccess;
int operations = 0;

cudaError_t count_launch() {
    operations++;
    last_error = launch_result != cudaSuccess ? launch_result : last_error;
    return launch_result;
}

cudaError_t sort(int count, int key_bits) {
    unsigned unused = 0;
    tbe_cuda::double_buffer keys = {&unused, &unused};
    tbe_cuda::double_buffer values = keys;
    tbe_cuda::sort_scratch scratch = {};
    const cudaError_t sized = sort_pairs(scratch, keys, values, count, key_bits, nullptr);
    scratch.data = &unused;
    operations = 0;
    return sized != cudaSuccess ? sized
                                : sort_pairs(scratch, keys, values, count, key_bits, nullptr);
}

struct outcome {
    const char *name;
    cudaError_t pending_before, launch, returned, pending_after;
};

constexpr cudaError_t none = cudaSuccess;
constexpr cudaError_t callers = cudaErrorInvalidConfiguration;
constexpr cudaError_t no_memory = cudaErrorMemoryAllocation;

constexpr outcome outcomes[] = {
    {"the caller's error stays, and fails no sort", callers, none, none, callers},
    {"a failed launch is returned", none, no_memory, no_memory, no_memory},
    {"and so it is after the caller's error", callers, no_memory, no_memory, no_memory},
    {"and after the same error", no_memory, no_memory, no_memory, no_memory},
    {"an earlier lack of memory fails no sort", no_memory, none, none, none},
    {"a clean sort leaves no error", none, none, none, none}};

} // namespace

/* The linker routes the calls here. Most of their arguments do not matter, and are left out. */
extern "C" {
cudaError_t __wrap_cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t __wrap_cudaPeekAtLastError() { return last_error; }
cudaError_t __wrap_cudaGetDevice(int *device) { return *device = 0, cudaSuccess; }
cudaError_t __wrap_cudaGetDeviceCount(int *count) { return *count = 1, cudaSuccess; }
cudaError_t __wrap_cudaDeviceGetAttribute(int *value) { return *value = 132, cudaSuccess; }
cudaError_t __wrap_cudaFuncGetAttributes(cudaFuncAttributes *attributes) {
    return attributes->ptxVersion = 90, cudaSuccess;
}
cudaError_t __wrap_cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks) {
    return *blocks = 4, cudaSuccess;
}
cudaError_t __wrap_cudaMemsetAsync() { return operations++, cudaSuccess; }
cudaError_t __wrap___cudaPushCallConfiguration() { return cudaSuccess; }
cudaError_t __wrap___cudaPopCallConfiguration() { return cudaSuccess; }
cudaError_t __wrap___cudaGetKernel() { return cudaSuccess; }
cudaError_t __wrap___cudaLaunchKernel() { return count_launch(); }
cudaError_t __wrap_cudaLaunchKernel() { return count_launch(); } /* before CUDA 13 */
}

int main() {
    int failures = 0;
    for (const outcome &wanted : outcomes) {
        last_error = wanted.pending_before;
        launch_result = wanted.launch;
        const cudaError_t returned = sort(100000, 26);
        const bool is_right =
            returned == wanted.returned && last_error == wanted.pending_after && operations > 0;
        printf("%-6s %s: returned %d, left %d\n", is_right ? "ok" : "FAILED", wanted.name, returned,
               last_error);
        failures += !is_right;
    }
    for (int key_bits = 8; key_bits <= 32; key_bits += 8) {
        failures += sort(100000, key_bits) != cudaSuccess;
        printf("keys of %d bits: %d stream operations\n", key_bits, operations);
    }
    return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
