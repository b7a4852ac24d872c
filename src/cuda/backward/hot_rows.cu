/* Adds a hot row's chunk sums, 256 at a time and in order. Each level of that is a launch, and each
 * group of 256 a block, which leaves its sum in the group's first slot for the level above. */
#include "cuda/backward/steps.cuh"
#include "cuda/host/launch.cuh"
#include "cuda/host/resident.cuh"

namespace tbe_cuda {
namespace {

constexpr int count = lane_columns(TBE_FP32);

/* Few blocks run here, so registers are free, and the time is all latency. */
constexpr int fold_loads = 16;

struct folding_job {
    workspace space;
    row_sink sink;
    int stride; /* in chunks, between the sums that this level adds */
};

TBE_DEVICE uint4 *sums_at(const workspace &space, const fold_task &task, int chunk,
                          int64_t column) {
    return reinterpret_cast<uint4 *>(slot_sums(space, chunk_slot(task.row_start, chunk)) + column);
}

TBE_DEVICE void fold_lane(const folding_job &job, const fold_task &task, int64_t column) {
    const auto columns = static_cast<int>(tbe_min(task.width - column, count));
    const int terms =
        min((task.chunks - 1 - task.chunk) / job.stride + 1, static_cast<int>(TBE_CHUNK_TERMS));
    const bool is_last_level = task.chunks <= job.stride * TBE_CHUNK_TERMS;
    const int64_t element = task.gradient + column;
    const packed old = is_last_level ? job.sink.load_old<count>(element, columns) : packed{};
    floats<count> sum = {};
    TBE_KEEP_LOOP
    for (int first = 0; first < terms; first += fold_loads) {
        /* Slots are whole vectors. What lies past a row's last column is summed and never stored.
         */
        uint4 sums[fold_loads];
        TBE_UNROLL
        for (int i = 0; i < fold_loads; i++) {
            sums[i] = *sums_at(job.space, task, task.chunk + min(first + i, terms - 1) * job.stride,
                               column);
        }
        TBE_UNROLL
        for (int i = 0; i < fold_loads; i++) {
            if (first + i < terms) {
                add_term<TBE_FP32>(sum, 1.0F, sums[i]);
            }
        }
    }
    if (is_last_level) {
        job.sink.store(element, columns, sum, old);
    } else {
        *sums_at(job.space, task, task.chunk, column) = pack(sum, TBE_FP32).low;
    }
}

__global__ void __launch_bounds__(block_threads, 1)
    fold_level(const __grid_constant__ folding_job job) {
    /* After a fault there are no tasks. */
    for (unsigned t = blockIdx.x; t < job.space.header->fold_tasks; t += gridDim.x) {
        const fold_task task = job.space.fold_tasks[t];
        if (task.chunks <= job.stride || task.chunk % (job.stride * TBE_CHUNK_TERMS) != 0) {
            continue;
        }
        for (int64_t lane = threadIdx.x; lane * count < task.width; lane += block_threads) {
            fold_lane(job, task, lane * count);
        }
    }
}

} // namespace

tbe_status fold_hot_rows(const tbe_call &call, const tbe_lookup &lookup, const workspace &space,
                         const row_sink &sink) {
    const int64_t threads = tbe_min(most_fold_tasks(lookup.num_ids) * block_threads,
                                    call.layout->resident->filling_threads);
    /* As many levels as a batch with all its ids on one row would need. */
    for (int64_t stride = 1; stride * TBE_CHUNK_TERMS < lookup.num_ids; stride *= TBE_CHUNK_TERMS) {
        TBE_TRY(
            launch(fold_level, threads, call, folding_job{space, sink, static_cast<int>(stride)}));
    }
    return TBE_OK;
}

} // namespace tbe_cuda
