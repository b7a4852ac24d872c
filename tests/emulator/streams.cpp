/* Streams, launches, events and graphs. No stream waits for another, not even the default ones. */
#include <chrono>
#include <list>
#include <utility>
#include <vector>

#include "emulator/prelude.h"
#include "emulator/runtime.h"

using work_list = std::vector<std::function<void()>>;

struct CUgraph_st {
    work_list nodes;
    bool is_ruined = false;
};

struct CUgraphExec_st {
    work_list nodes;
};

struct CUstream_st {
    int device = 0;
    work_list queued;
    CUgraph_st *capture = nullptr;
};

struct CUevent_st {
    cudaStream_t stream = nullptr;
    bool has_happened = false;
    std::chrono::steady_clock::time_point time;
};

namespace emulator {
namespace {

std::list<CUstream_st> streams;
unsigned latest_blocks = 0;
bool drops_kernels = false;

cudaStream_t add_stream() {
    streams.emplace_back().device = current_device();
    return &streams.back();
}

cudaStream_t resolve(cudaStream_t stream) {
    static cudaStream_t legacy[EMULATED_GPUS];
    static thread_local cudaStream_t per_thread[EMULATED_GPUS];
    if (stream && stream != cudaStreamLegacy && stream != cudaStreamPerThread) {
        return stream;
    }
    cudaStream_t &implied = (stream == cudaStreamPerThread ? per_thread : legacy)[current_device()];
    return implied = implied ? implied : add_stream();
}

void finish(cudaStream_t stream) {
    if (!stream->queued.empty()) {
        open_device_memory(stream->device, true);
        for (const auto &work : std::exchange(stream->queued, {})) {
            work();
        }
        open_device_memory(stream->device, false);
    }
}

cudaError_t wait_for(cudaStream_t stream) {
    const cudaError_t error = refuse_during_capture();
    if (error == cudaSuccess) {
        finish(resolve(stream));
    }
    return error;
}

} // namespace

cudaError_t queue(cudaStream_t stream, std::function<void()> work) {
    CUstream_st &target = *resolve(stream);
    if (target.device != current_device()) {
        return cudaErrorInvalidResourceHandle;
    }
    if (target.capture && target.capture->is_ruined) {
        return cudaErrorStreamCaptureInvalidated;
    }
    (target.capture ? target.capture->nodes : target.queued).push_back(std::move(work));
    if (shares_host_memory()) {
        finish(&target);
    }
    return cudaSuccess;
}

bool is_capturing(cudaStream_t stream) { return resolve(stream)->capture != nullptr; }

void finish_all_streams() {
    for (CUstream_st &stream : streams) {
        finish(&stream);
    }
}

cudaError_t refuse_during_capture() {
    cudaError_t error = cudaSuccess;
    for (CUstream_st &stream : streams) {
        if (stream.capture) {
            stream.capture->is_ruined = true;
            error = cudaErrorStreamCaptureUnsupported;
        }
    }
    return error;
}

cudaError_t queue_kernel(const cudaLaunchConfig_t &config, const void *parameters, size_t bytes,
                         std::function<void()> thread_body) {
    return runtime_call([&] {
        const dim3 grid = config.gridDim;
        const dim3 block = config.blockDim;
        if (grid.y * grid.z * block.y * block.z != 1 || config.dynamicSmemBytes != 0) {
            fail("only flat grids with static shared memory are emulated");
        }
        if (grid.x == 0 || grid.x > INT32_MAX || block.x == 0 || block.x > most_block_threads) {
            return cudaErrorInvalidConfiguration;
        }
        check_no_host_pointers(parameters, bytes);
        latest_blocks = grid.x;
        if (drops_kernels) {
            return cudaSuccess;
        }
        return queue(config.stream, [grid, block, body = std::move(thread_body)] {
            run_grid(
                grid.x, block.x,
                [](const void *own) { (*static_cast<const std::function<void()> *>(own))(); },
                &body);
        });
    });
}

} // namespace emulator

using namespace emulator;

int64_t emulator_latest_blocks(void) { return latest_blocks; }

void tbe_emulator_drop_kernels(void) { drops_kernels = true; }

int64_t emulator_queued_work(void) {
    size_t count = 0;
    for (const CUstream_st &stream : streams) {
        count += stream.queued.size();
    }
    return static_cast<int64_t>(count);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned /*flags*/) {
    return runtime_call([&] { return *pStream = add_stream(), cudaSuccess; });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    bool has_waited = false;
    const cudaError_t error = runtime_call([&] { return has_waited = true, wait_for(stream); });
    if (!has_waited) { /* a planned failure: a real one leaves no work behind either */
        runtime_call([&] { return wait_for(stream); });
    }
    return error;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *pCaptureStatus) {
    return runtime_call([&] {
        *pCaptureStatus =
            is_capturing(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
        return cudaSuccess;
    });
}

/* Every capture is as strict as the global mode. */
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
    return runtime_call([&] {
        if (!stream || stream == cudaStreamLegacy || is_capturing(stream)) {
            return cudaErrorIllegalState;
        }
        return resolve(stream)->capture = new CUgraph_st, cudaSuccess;
    });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
    return runtime_call([&] {
        *pGraph = std::exchange(resolve(stream)->capture, nullptr);
        if (*pGraph && (*pGraph)->is_ruined) {
            delete std::exchange(*pGraph, nullptr);
            return cudaErrorStreamCaptureInvalidated;
        }
        return *pGraph ? cudaSuccess : cudaErrorIllegalState;
    });
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *numNodes) {
    return runtime_call([&] {
        return *numNodes = graph->nodes.size(), nodes ? cudaErrorNotSupported : cudaSuccess;
    });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
    return runtime_call(
        [&] { return *pGraphExec = new CUgraphExec_st{graph->nodes}, cudaSuccess; });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
    return runtime_call([&] {
        return queue(stream, [nodes = graphExec->nodes] {
            for (const auto &node : nodes) {
                node();
            }
        });
    });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    return runtime_call([&] { return delete graph, cudaSuccess; });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
    return runtime_call([&] { return delete graphExec, cudaSuccess; });
}

cudaError_t cudaEventCreate(cudaEvent_t *event) {
    return runtime_call([&] { return *event = new CUevent_st, cudaSuccess; });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    return runtime_call([&] {
        finish_all_streams();
        return delete event, cudaSuccess;
    });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return runtime_call([&] {
        *event = {resolve(stream), false, {}};
        return queue(stream, [event] {
            *event = {event->stream, true, std::chrono::steady_clock::now()};
        });
    });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    return runtime_call([&] { return wait_for(event->stream); });
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
    return runtime_call([&] {
        *ms = std::chrono::duration<float, std::milli>(end->time - start->time).count();
        return start->has_happened && end->has_happened ? cudaSuccess : cudaErrorNotReady;
    });
}
