/* Usage: planted_bugs BUG. Runs a small program with that one bug in it, or with "none". The
 * emulator must stop each bug, and let the same program pass without. */
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

constexpr int threads = 64;
constexpr unsigned whole_warp = ~0U;

enum bug {
    none,
    missing_barrier,
    divergent_barrier,
    mask_names_exited_lane,
    mask_omits_source,
    masks_disagree,
    misaligned_load,
    read_past_the_guard,
    read_past_the_end,
    write_past_shared_memory,
    host_pointer,
    host_reads_device_memory,
    missing_wait,
    empty_grid,
    sync_in_capture,
    allocation_in_capture,
    num_bugs
};

const char *const names[num_bugs] = {"none",
                                     "missing_barrier",
                                     "divergent_barrier",
                                     "mask_names_exited_lane",
                                     "mask_omits_source",
                                     "masks_disagree",
                                     "misaligned_load",
                                     "read_past_the_guard",
                                     "read_past_the_end",
                                     "write_past_shared_memory",
                                     "host_pointer",
                                     "host_reads_device_memory",
                                     "missing_wait",
                                     "empty_grid",
                                     "sync_in_capture",
                                     "allocation_in_capture"};

struct job {
    const float4 *input; /* one per thread, and one more */
    float *output;
    bug planted;
};

/* Reverses the inputs' first numbers through shared memory, then swaps neighbours by a shuffle. */
__global__ void reverse_and_swap(job work) {
    __shared__ float staged[threads];
    const unsigned t = threadIdx.x;
    const int skew = work.planted == misaligned_load ? 4 : 0;
    const int beyond = work.planted == read_past_the_end     ? 2
                       : work.planted == read_past_the_guard ? 20
                                                             : 0;
    const float4 loaded = *reinterpret_cast<const float4 *>(
        reinterpret_cast<const char *>(work.input + t + beyond) + skew);
    staged[t + (work.planted == write_past_shared_memory)] = loaded.x;
    if (work.planted != missing_barrier && (work.planted != divergent_barrier || t != 5)) {
        __syncthreads();
    }
    if ((work.planted == mask_names_exited_lane || work.planted == divergent_barrier) && t == 5) {
        return;
    }
    const unsigned mask = work.planted == mask_omits_source          ? 1U << t % 32
                          : work.planted == masks_disagree && t == 5 ? 0xffU
                                                                     : whole_warp;
    work.output[t] = __shfl_xor_sync(mask, staged[threads - 1 - t], 1);
}

void require(cudaError_t error, const char *step) {
    if (error != cudaSuccess) {
        (void)fprintf(stderr, "%s failed: %s\n", step, cudaGetErrorString(error));
        _Exit(EXIT_FAILURE);
    }
}

cudaGraphExec_t capture(const job &work, cudaStream_t stream) {
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(work.planted == empty_grid ? 0 : 1);
    config.blockDim = dim3(threads);
    config.stream = stream;
    require(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), "starting the capture");
    require(cudaLaunchKernelEx(&config, reverse_and_swap, work), "the launch");
    /* Their errors are ignored, as careless code would. The capture fails all the same. */
    void *unused = nullptr;
    if (work.planted == sync_in_capture) {
        (void)cudaStreamSynchronize(stream);
    } else if (work.planted == allocation_in_capture) {
        (void)cudaMalloc(&unused, 1);
    }
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t ready = nullptr;
    require(cudaStreamEndCapture(stream, &graph), "the capture");
    require(cudaGraphInstantiate(&ready, graph, 0), "instantiating");
    require(cudaGraphDestroy(graph), "freeing the graph");
    return ready;
}

bool gives_the_right_result(bug planted) {
    float4 input[threads + 1] = {};
    float output[threads] = {};
    for (int t = 0; t < threads; t++) {
        input[t].x = static_cast<float>(t + 1);
    }
    cudaStream_t stream = nullptr;
    float4 *device_input = nullptr;
    float *device_output = nullptr;
    require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
    require(cudaMalloc(&device_input, sizeof input), "allocating");
    require(cudaMalloc(&device_output, sizeof output), "allocating");
    require(cudaMemcpyAsync(device_input, input, sizeof input, cudaMemcpyDefault, stream),
            "copying");
    cudaGraphExec_t graph =
        capture({planted == host_pointer ? input : device_input, device_output, planted}, stream);
    require(cudaGraphLaunch(graph, stream), "replaying");
    require(cudaMemcpyAsync(output, device_output, sizeof output, cudaMemcpyDefault, stream),
            "copying");
    if (planted != missing_wait) {
        require(cudaStreamSynchronize(stream), "waiting");
    }
    require(cudaGraphExecDestroy(graph), "freeing the graph");
    const float *result = planted == host_reads_device_memory ? device_output : output;
    bool is_right = true;
    for (int t = 0; t < threads; t++) {
        is_right &= result[t] == static_cast<float>(threads - (t ^ 1));
    }
    return is_right;
}

} // namespace

int main(int argc, char **argv) {
    for (int planted = 0; planted < num_bugs && argc == 2; planted++) {
        if (strcmp(argv[1], names[planted]) == 0) {
            const bool is_right = gives_the_right_result(static_cast<bug>(planted));
            (void)fputs(is_right ? "" : "wrong result\n", stderr);
            return is_right ? EXIT_SUCCESS : EXIT_FAILURE;
        }
    }
    (void)fputs("unknown bug\n", stderr);
    return 2;
}
