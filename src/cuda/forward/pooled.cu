/* Sum and mean. A thread owns 16 bytes of every row that a run of bags names, and its neighbours
 * own the rest. They all read the same ids, which the cache broadcasts, so none waits for another.
 */
#include "cuda/device/blocks.cuh"
#include "cuda/device/faults.cuh"
#include "cuda/forward/chunks.cuh"
#include "cuda/forward/row_stream.cuh"
#include "cuda/operations.cuh"

namespace tbe_cuda {
namespace {

template <class Blocks> struct pooling_job {
    tbe_lookup lookup;
    fault_policy policy;
    const char *weights;
    char *output;
    tbe_dtype output_dtype;
    int bags_per_run;
    Blocks blocks;
};

/* Where a lane's finished sums go, bag after bag. */
struct bag_writer {
    char *target;
    int64_t step_bytes;
    tbe_dtype dtype;
    tbe_pooling pooling;
    int columns;

    template <int Count> TBE_DEVICE void write(floats<Count> sum, int used_ids) {
        const float divisor = tbe_bag_divisor(pooling, used_ids);
        if (divisor != 1.0F) {
            TBE_UNROLL
            for (int i = 0; i < Count; i++) {
                sum.at[i] /= divisor;
            }
        }
        store_floats(target, dtype, columns, sum);
        target += step_bytes;
    }
};

/* Returns false at a bad offset. */
template <tbe_dtype Type>
TBE_DEVICE bool pool_run(chunk_cursor cursor, row_stream &stream, bag_writer writer) {
    if (!cursor.start()) {
        return false;
    }
    floats<lane_columns(Type)> sum = {};
    floats<lane_columns(Type)> levels[upper_levels];
    int used_ids = 0;
    unsigned first = cursor.bag_begin();
    stream.load_ids(first, cursor.run_end());
    bool is_drained = true;
    while (true) {
        if (is_drained) {
            stream.load_rows(first, cursor.run_end());
        }
        used_ids += stream.take<Type>(cursor.chunk_end() - first, sum);
        is_drained = cursor.chunk_end() - first > forward_loads;
        if (is_drained) {
            first += forward_loads;
            continue;
        }
        if (cursor.bag_is_long()) {
            fold_chunk(sum, levels, cursor.chunk(), cursor.chunks());
        }
        const bool bag_is_done = cursor.is_last_chunk();
        if (bag_is_done) {
            writer.write(sum, used_ids);
            used_ids = 0;
        }
        if (bag_is_done && cursor.is_last_bag()) {
            return true;
        }
        if (!(bag_is_done ? cursor.next_bag() : cursor.next_chunk())) {
            return false;
        }
        sum = {};
    }
}

template <tbe_dtype Type, class Blocks>
TBE_DEVICE findings pool_lane(const pooling_job<Blocks> &job, int64_t thread) {
    const int k = job.blocks.of_thread(thread);
    const tbe_block block = job.blocks.at(job.lookup, k);
    const int64_t lanes = row_lanes(block.table->width, Type);
    const int64_t in_block = thread - job.blocks.first_thread(k);
    const int64_t run = in_block / lanes;
    const int64_t lane = in_block - run * lanes;
    const int64_t column = lane * lane_columns(Type);
    const auto columns = static_cast<int>(tbe_min(block.table->width - column, lane_columns(Type)));
    const int64_t first_bag = block.first_bag + run * job.bags_per_run;
    const int64_t end_bag = tbe_min(first_bag + job.bags_per_run, block.end_bag);
    const int64_t element_bytes = tbe_dtype_bytes(job.output_dtype);

    row_stream stream(job.lookup, *block.table, job.weights, lane, bytes_of(columns, Type));
    const bool offsets_are_valid = pool_run<Type>(
        chunk_cursor(job.lookup, static_cast<int>(first_bag), static_cast<int>(end_bag)), stream,
        {job.output + (tbe_bag_output(&block, first_bag) + column) * element_bytes,
         block.output_step * element_bytes, job.output_dtype, block.pooling, columns});
    return {lane == 0 ? stream.bad_ids() : 0, !offsets_are_valid};
}

template <tbe_dtype Type, class Blocks>
__global__ void __launch_bounds__(block_threads, forward_blocks)
    pool_bags(const __grid_constant__ pooling_job<Blocks> job) {
    findings found;
    if (thread_index() < job.blocks.threads) {
        found = pool_lane<Type>(job, thread_index());
    } else if (job.lookup.num_bags == 0) {
        check_offsets(job.lookup, 0, 0, found);
    }
    settle(found, job.policy, job.lookup, job.blocks);
}

/* Enough short bags to fill a lane's loads, as long as that leaves enough threads to fill the GPU.
 */
int choose_bags_per_run(const tbe_layout &layout, const tbe_lookup &lookup) {
    const int64_t threads = lookup.num_bags * (layout.resident->total_lanes / layout.num_features);
    const int64_t to_fill_loads = forward_loads * lookup.num_bags / tbe_max(lookup.num_ids, 1);
    const int64_t affordable = threads / layout.resident->filling_threads;
    return static_cast<int>(tbe_max(tbe_min(tbe_min(to_fill_loads, affordable), forward_loads), 1));
}

} // namespace

tbe_status pooled_forward(const tbe_call &call, const tbe_lookup &lookup, const char *weights,
                          const tbe_matrix &output) {
    const tbe_layout &layout = *call.layout;
    const int bags_per_run = choose_bags_per_run(layout, lookup);
    return for_each_launch(layout, lookup, bags_per_run, [&](const auto &blocks) {
        using blocks_type = std::decay_t<decltype(blocks)>;
        const pooling_job<blocks_type> job = {lookup_on_device(layout, lookup),
                                              {call.record, nullptr, call.skip_bad_ids},
                                              weights,
                                              static_cast<char *>(output.data),
                                              output.dtype,
                                              bags_per_run,
                                              blocks};
        return with_dtype(layout.dtype, [&](auto type) {
            return launch(pool_bags<decltype(type)::value, blocks_type>, job.blocks.threads, call,
                          job);
        });
    });
}

} // namespace tbe_cuda
