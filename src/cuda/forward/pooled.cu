/* Sum and mean. A thread block checks its tile's offsets. Its lane groups then take a bag each, a
 * run of short ones, or the chunks of long ones. A lane owns one vector of every row that its group
 * sums. A tile has one table, so the thread block chooses the code for its format once. */
#include "cuda/forward/long_sums.cuh"
#include "cuda/forward/maxima.cuh"
#include "cuda/forward/pooling_job.cuh"
#include "cuda/host/launch.cuh"
#include "cuda/operations.cuh"

namespace tbe_cuda {
namespace {

/* For a tile whose bags are one chunk each, and no more than its groups. */
template <tbe_dtype Type> TBE_DEVICE void pool_one_each(const tbe_lookup &lookup, bag_tile &tile) {
    const running_sum<Type> sum =
        sum_rows<Type>(lookup, tile, tile.starts[min(tile.own_group(), tile.bags)],
                       tile.starts[min(tile.own_group() + 1, tile.bags)]);
    if (tile.own_group() < tile.bags && tile.own_columns(Type) > 0) {
        write_bag(tile, tile.own_group(), sum);
    }
}

/* For a tile of many short bags. A group's loads go on across the ends of its bags. */
template <tbe_dtype Type>
TBE_DEVICE void pool_runs(const tbe_lookup &lookup, bag_tile &tile, int bags_per_run) {
    const auto run_start = [&](int group) { return min(group * bags_per_run, tile.bags); };
    int bag = run_start(tile.own_group());
    running_sum<Type> sum;
    const auto finish_bag = [&] {
        write_bag(tile, bag++, sum);
        sum = {};
    };
    const auto take = [&](auto &rows, unsigned position) {
        TBE_KEEP_LOOP
        for (; !rows.is_empty(); position++) {
            while (tile.starts[bag + 1] <= position) {
                finish_bag();
            }
            rows.add_next(sum);
        }
    };
    stream_rows<Type, fewer_loads>(lookup, tile, tile.starts[bag],
                                   tile.starts[run_start(tile.own_group() + 1)], take);
    /* The run's last bag with any ids, and the empty ones after it. */
    while (bag < run_start(tile.own_group() + 1) && tile.own_columns(Type) > 0) {
        finish_bag();
    }
}

/* Returns false at a bad offset. */
template <tbe_dtype Type>
TBE_DEVICE bool pool_in_format(const tbe_lookup &lookup, bag_tile &tile, bool has_long_bag,
                               int bags_per_run) {
    if (has_long_bag) {
        chunked_sum<Type> sum;
        return pool_chunks(lookup, tile, sum);
    }
    if (bags_per_run == 1) {
        pool_one_each<Type>(lookup, tile);
    } else {
        pool_runs<Type>(lookup, tile, bags_per_run);
    }
    return true;
}

template <class Grid>
__global__ void __launch_bounds__(block_threads, forward_blocks)
    pool_bags(const __grid_constant__ pooling_job<Grid> job) {
    const findings found = pool_tile(
        job, [](const bag_tile &tile) { return tile.pooling != TBE_POOL_MAX; },
        [&](auto type, bag_tile &tile, bool has_long_bag) {
            return pool_in_format<decltype(type)::value>(job.lookup, tile, has_long_bag,
                                                         job.cut.bags_per_run);
        });
    settle(found, job.policy, job.lookup, job.grid.blocks);
}

} // namespace

/* Both kernels take some blocks before either takes the next, so the lowest bad id is met first. */
tbe_status pooled_forward(const tbe_call &call, const tbe_lookup &lookup, const char *weights,
                          const tbe_matrix &output) {
    const tbe_layout &layout = *call.layout;
    const tiling cut = choose_tiling(layout, lookup);
    return for_each_launch(layout, lookup, [&](const auto &blocks) -> tbe_status {
        if (layout.resident->has_sums) {
            const auto job = make_pooling_job(call, lookup, weights, output, cut, blocks);
            TBE_TRY(
                launch(pool_bags<decltype(job.grid)>, job.grid.size * block_threads, call, job));
        }
        return layout.has_max ? pool_by_max(call, lookup, weights, output, blocks) : TBE_OK;
    });
}

} // namespace tbe_cuda
