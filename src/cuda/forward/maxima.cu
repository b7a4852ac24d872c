/* Max pooling, on the same tiles as the sums. It has a kernel of its own because a lane also keeps
 * where each maximum came from, which takes more registers. A forward writes the values. A gradient
 * needs those positions, and so runs the kernel again to mark them. */
#include "cuda/forward/maxima.cuh"

#include "cuda/device/wins.cuh"
#include "cuda/forward/long_bags.cuh"
#include "cuda/forward/pooling_job.cuh"
#include "cuda/host/launch.cuh"
#include "cuda/operations.cuh"

namespace tbe_cuda {
namespace {

template <class Grid> struct maxima_job {
    pooling_job<Grid> pooling;
    win_bits wins; /* these two for a gradient, whose batch has been checked */
    const unsigned *has_failed;
};

/* A lane's maxima so far. Without a used id they stay +0. */
template <int Count> struct running_max {
    floats<Count> values = {};
    unsigned winners[Count] = {no_position};

    TBE_DEVICE bool is_empty() const { return winners[0] == no_position; }

    /* position_of(i) is where the later value of column i came from. */
    template <class Position>
    TBE_DEVICE void offer(const floats<Count> &later, Position position_of) {
        const bool is_first = is_empty();
        TBE_UNROLL
        for (int i = 0; i < Count; i++) {
            const bool wins = tbe_takes_maximum(later.at[i], values.at[i]) || is_first;
            values.at[i] = wins ? later.at[i] : values.at[i];
            winners[i] = wins ? position_of(i) : winners[i];
        }
    }
};

/* The positions that go with a tile's chunks.sums. */
TBE_DEVICE unsigned &chunk_winner(int column, unsigned thread) {
    __shared__ unsigned winners[lane_columns(TBE_FP16)][block_threads];
    return winners[column][thread];
}

/* A Pool for long_bags.cuh. */
template <tbe_dtype Type> class chunked_max {
    static constexpr int count = lane_columns(Type);

  public:
    static constexpr tbe_dtype type = Type;

    TBE_DEVICE explicit chunked_max(const win_bits &wins) : wins_(wins) {}

    TBE_DEVICE running_max<count> reduce(const tbe_lookup &lookup, bag_tile &tile, unsigned first,
                                         unsigned end) const {
        running_max<count> best;
        stream_rows<Type, forward_loads>(
            lookup, tile, first, end, [&](const auto &rows, unsigned position) {
                rows.for_each_used([&](unsigned index, const floats<count> &values) {
                    best.offer(values, [&](int) { return position + index; });
                });
            });
        return best;
    }

    TBE_DEVICE void write(const bag_tile &tile, int bag, const running_max<count> &best) const {
        if (has_codes(Type) || !wins_.data) {
            write_values<Type>(tile, bag, best.values);
        } else if (!best.is_empty()) {
            wins_.mark(best.winners, tile.first_column + static_cast<int>(tile.own_lane()) * count);
        }
    }

    TBE_DEVICE void hand_on(bag_tile &tile, const running_max<count> &best) const {
        TBE_UNROLL
        for (int i = 0; i < count; i++) {
            tile.chunks.sums[threadIdx.x].at[i] = best.values.at[i];
            chunk_winner(i, threadIdx.x) = best.winners[i];
        }
    }

    TBE_DEVICE void fold(const bag_tile &tile, int group, const chunk_cursor &chunk) {
        const unsigned peer = tile.peer_in(group);
        if (chunk_winner(0, peer) != no_position) {
            floats<count> values;
            TBE_UNROLL
            for (int i = 0; i < count; i++) {
                values.at[i] = tile.chunks.sums[peer].at[i];
            }
            unfinished_.offer(values, [&](int i) { return chunk_winner(i, peer); });
        }
        if (chunk.index + 1 == chunk.bag_chunks()) {
            write(tile, chunk.bag, unfinished_);
            unfinished_ = {};
        }
    }

  private:
    const win_bits &wins_;
    running_max<count> unfinished_;
};

template <class Grid>
__global__ void __launch_bounds__(block_threads, maxima_blocks)
    pool_maxima(const __grid_constant__ maxima_job<Grid> whole) {
    const pooling_job<Grid> &job = whole.pooling;
    const bool is_for_gradient = whole.wins.data != nullptr;
    if (is_for_gradient && *whole.has_failed) {
        return;
    }
    const findings found = pool_tile(
        job,
        [&](const bag_tile &tile) {
            return tile.pooling == TBE_POOL_MAX &&
                   !(is_for_gradient && has_codes(tile.table.dtype));
        },
        [&](auto type, bag_tile &tile, bool /*has_long_bag*/) {
            chunked_max<decltype(type)::value> best(whole.wins);
            return pool_chunks(job.lookup, tile, best);
        });
    if (!is_for_gradient) {
        settle(found, job.policy, job.lookup, job.grid.blocks);
    }
}

template <class Blocks>
tbe_status launch_maxima(const tbe_call &call, const tbe_lookup &lookup, const char *weights,
                         const tbe_matrix &output, const Blocks &blocks, const win_bits &wins,
                         const unsigned *has_failed) {
    tiling cut = choose_tiling(*call.layout, lookup);
    cut.bags_per_run = 1; /* a group would take a run's bags one at a time */
    auto job = make_pooling_job(call, lookup, weights, output, cut, blocks);
    job.lookup.sample_weights = nullptr; /* they do not apply, and so need no loads */
    using grid_type = decltype(job.grid);
    return launch(pool_maxima<grid_type>, job.grid.size * block_threads, call,
                  maxima_job<grid_type>{job, wins, has_failed});
}

} // namespace

template <class Blocks>
tbe_status pool_by_max(const tbe_call &call, const tbe_lookup &lookup, const char *weights,
                       const tbe_matrix &output, const Blocks &blocks) {
    return launch_maxima(call, lookup, weights, output, blocks, {}, nullptr);
}

template tbe_status pool_by_max(const tbe_call &, const tbe_lookup &, const char *,
                                const tbe_matrix &, const fixed_blocks &);
template tbe_status pool_by_max(const tbe_call &, const tbe_lookup &, const char *,
                                const tbe_matrix &, const listed_blocks &);

tbe_status mark_winners(const tbe_call &call, const tbe_lookup &lookup, const char *weights,
                        const win_bits &wins, const unsigned *has_failed) {
    if (!wins.data || lookup.num_ids == 0) {
        return TBE_OK;
    }
    return for_each_launch(*call.layout, lookup, [&](const auto &blocks) {
        return launch_maxima(call, lookup, weights, {}, blocks, wins, has_failed);
    });
}

} // namespace tbe_cuda
