/* A plain stand-in for cuEmbed behind bench/peer/peer.h, so that the comparison runs on the
 * emulator. The environment variable STAND_IN_BUG plants one of the bugs below. */
#include <cstdlib>
#include <cuda_fp16.h>
#include <string_view>

#include "peer/peer.h"

namespace {

struct job {
    peer_call call;
    bool drops_last_id;
};

bool has_bug(std::string_view name) {
    const char *planted = std::getenv("STAND_IN_BUG");
    return planted != nullptr && name == planted;
}

int32_t start_of_bag(const job &work, int32_t bag) {
    const peer_call &call = work.call;
    const int32_t start = call.bag_length > 0 ? bag * call.bag_length : call.offsets[bag];
    return min(start, call.num_ids - (work.drops_last_id ? 1 : 0));
}

__half &element(void *matrix, int64_t row, int64_t column, const peer_call &call) {
    return static_cast<__half *>(matrix)[row * call.width + column];
}

float weighted(__half value, int32_t position, const peer_call &call) {
    const auto *weights = static_cast<const __half *>(call.sample_weights);
    return __half2float(value) * (weights != nullptr ? __half2float(weights[position]) : 1);
}

/* From the last id to the first, so that it rounds differently from densetbe. */
__global__ void sum_bags(job work) {
    const peer_call &call = work.call;
    for (int32_t bag = 0; bag < call.num_bags; bag++) {
        for (int32_t c = 0; c < call.width; c++) {
            float sum = 0;
            for (int32_t i = start_of_bag(work, bag + 1) - 1; i >= start_of_bag(work, bag); i--) {
                sum += weighted(element(call.rows, call.ids[i], c, call), i, call);
            }
            element(call.bags, bag, c, call) = __float2half(sum);
        }
    }
}

/* It rounds to FP16 after every term, which is the worst that cuEmbed's atomics can do. */
__global__ void add_to_rows(job work) {
    const peer_call &call = work.call;
    for (int32_t bag = 0; bag < call.num_bags; bag++) {
        for (int32_t i = start_of_bag(work, bag); i < start_of_bag(work, bag + 1); i++) {
            for (int32_t c = 0; c < call.width; c++) {
                __half &sum = element(call.rows, call.ids[i], c, call);
                sum = __float2half(__half2float(sum) +
                                   weighted(element(call.bags, bag, c, call), i, call));
            }
        }
    }
}

void launch_one_thread(void (*kernel)(job), const peer_call &call, bool drops_last_id) {
    cudaLaunchConfig_t config = {};
    config.gridDim = config.blockDim = 1;
    (void)cudaLaunchKernelEx(&config, kernel, job{call, drops_last_id});
}

void require_within_limits(bool holds) {
    if (!holds) {
        std::abort(); /* as cuEmbed does, where it notices */
    }
}

} // namespace

/* Far below cuEmbed's, so that small shapes reach them. */
peer_limits peer_limits_for(bool /*weighted*/) {
    return {/*ids=*/1 << 24, /*fixed_bag_length=*/1000, /*backward_elements=*/1 << 20};
}

bool peer_takes_width(int64_t width) { return width % 2 == 0; }

size_t peer_workspace_bytes(const peer_call *call) { return static_cast<size_t>(call->num_ids); }

void peer_forward(const peer_call *call) {
    require_within_limits(peer_takes_width(call->width) &&
                          call->bag_length <= peer_limits_for(false).fixed_bag_length);
    const bool is_fixed = call->bag_length > 0;
    if (!(is_fixed && has_bug("fixed_forward_does_nothing"))) {
        launch_one_thread(sum_bags, *call, !is_fixed && has_bug("csr_forward_drops_an_id"));
    }
}

void peer_backward(const peer_call *call, bool clears) {
    const int64_t most_rows = peer_limits_for(false).backward_elements / call->width;
    require_within_limits(call->num_rows <= most_rows && call->num_bags <= most_rows &&
                          call->workspace_bytes >= peer_workspace_bytes(call));
    if (clears && !has_bug("backward_does_not_clear")) {
        const auto elements = static_cast<size_t>(int64_t{call->num_rows} * call->width);
        (void)cudaMemsetAsync(call->rows, 0, elements * sizeof(__half), nullptr);
    }
    launch_one_thread(add_to_rows, *call,
                      has_bug(clears ? "backward_drops_an_id" : "accumulate_drops_an_id"));
}
