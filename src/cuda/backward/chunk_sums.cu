/* Sums the sorted list chunk by chunk. A block takes an equal tile of the list and owns the chunks
 * that start there, so a hot row's chunks fall to many blocks. Its lane groups then share them. */
#include "cuda/backward/steps.cuh"
#include "cuda/backward/tile_plan.cuh"
#include "cuda/host/launch.cuh"
#include "cuda/host/resident.cuh"

namespace tbe_cuda {
namespace {

struct summing_job {
    sorted_list list;
    row_sink sink;
    unsigned slices; /* blocks per tile, each with its share of the columns */
};

/* The width of a lane group where blocks split the columns: a warp. */
constexpr int slice_lanes = 32;

/* Most rows of a large table have one term, so a lane takes several to keep loads in flight. Half
 * as many as terms, since each may come with a load of the old gradient. */
constexpr int singles_at_once = (backward_loads + 1) / 2;

/* How a block's threads form lane groups. Any that are left over have the group number `count`. */
struct lane_groups {
    int lanes;
    int count;
    int own;
};

/* One vector of the rows of a given width. `Type` is the upstream gradient's. */
template <tbe_dtype Type, bool HasMax> class lane {
  public:
    TBE_DEVICE lane(const summing_job &job, const tile_plan &plan, const term_wins *wins, int width,
                    int64_t column)
        : job_(job), plan_(plan), wins_(wins), column_(column),
          columns_(static_cast<int>(tbe_min(tbe_max(width - column, 0), count))) {}

    TBE_DEVICE void sum_chunk(const chunk &own) const {
        const packed old = load_old(own);
        floats<count> sum = {};
        uint4 rows[backward_loads] = {};
        TBE_KEEP_LOOP
        for (int first = own.first_term; first < own.end_term; first += backward_loads) {
            const unsigned wanted =
                first_bits(static_cast<unsigned>(own.end_term - first), backward_loads);
            load_terms([&](int i) { return first + i; }, wanted, rows);
            TBE_UNROLL
            for (int i = 0; i < backward_loads; i++) {
                if (has_bit(wanted, i)) {
                    add_term<Type>(sum, plan_.factors[first + i], rows[i]);
                }
            }
        }
        store(own, sum, old);
    }

    /* Every thread of the block calls it. The terms must be added in order, so the first group does
     * that, from shared memory, while all the groups load the next round. */
    TBE_DEVICE void sum_shared_chunk(const chunk &own, lane_groups groups) const {
        __shared__ uint4 staged[backward_loads * block_threads];
        const auto thread = static_cast<int>(threadIdx.x);
        const bool loads = groups.own < groups.count && columns_ > 0;
        const bool adds = groups.own == 0 && columns_ > 0;
        const int round = groups.count * backward_loads;
        const packed old = adds ? load_old(own) : packed{};
        floats<count> sum = {};
        uint4 rows[backward_loads] = {};
        TBE_KEEP_LOOP
        for (int next = own.first_term; next - round < own.end_term; next += round) {
            const auto term = [&](int i) { return next + i * groups.count + groups.own; };
            unsigned wanted = 0;
            TBE_UNROLL
            for (int i = 0; i < backward_loads; i++) {
                wanted |= loads && term(i) < own.end_term ? 1U << i : 0;
            }
            load_terms(term, wanted, rows);
            const int first = next - round;
            const int ready =
                adds && first >= own.first_term ? min(own.end_term - first, round) : 0;
            for (int i = 0; i < ready; i++) {
                add_term<Type>(sum, plan_.factors[first + i], staged[i * groups.lanes + thread]);
            }
            __syncthreads();
            TBE_UNROLL
            for (int i = 0; i < backward_loads; i++) {
                if (has_bit(wanted, i)) {
                    staged[i * groups.count * groups.lanes + thread] = rows[i];
                }
            }
            __syncthreads();
        }
        if (adds) {
            store(own, sum, old);
        }
    }

    TBE_DEVICE void sum_singles(const chunk *singles, int available) const {
        const unsigned wanted = first_bits(static_cast<unsigned>(available), singles_at_once);
        uint4 rows[singles_at_once] = {};
        packed old[singles_at_once] = {};
        load_terms([&](int i) { return singles[i].first_term; }, wanted, rows);
        TBE_UNROLL
        for (int i = 0; i < singles_at_once; i++) {
            if (has_bit(wanted, i)) {
                old[i] = job_.sink.load_old<count>(singles[i].gradient + column_, columns_);
            }
        }
        TBE_UNROLL
        for (int i = 0; i < singles_at_once; i++) {
            if (has_bit(wanted, i)) {
                floats<count> sum = {};
                add_term<Type>(sum, plan_.factors[singles[i].first_term], rows[i]);
                job_.sink.store(singles[i].gradient + column_, columns_, sum, old[i]);
            }
        }
    }

  private:
    static constexpr int count = lane_columns(Type);

    /* Before the sum, so that its latency passes with the first terms'. */
    TBE_DEVICE packed load_old(const chunk &own) const {
        return own.slot < 0 ? job_.sink.load_old<count>(own.gradient + column_, columns_)
                            : packed{};
    }

    TBE_DEVICE void store(const chunk &own, const floats<count> &sum, const packed &old) const {
        if (own.slot < 0) {
            job_.sink.store(own.gradient + column_, columns_, sum, old);
        } else {
            store_floats(reinterpret_cast<char *>(slot_sums(job_.list.space, own.slot) + column_),
                         TBE_FP32, count, sum);
        }
    }

    /* Loads term(i) for each bit i of `wanted`. */
    template <int Count, class Term>
    TBE_DEVICE void load_terms(Term term, unsigned wanted, uint4 (&rows)[Count]) const {
        load_vectors([&](int i) { return source(term(i)); }, wanted, shape(), rows);
        if constexpr (HasMax) {
            job_.list.space.wins.keep_won<count>(
                [&](int i) { return has_bit(wanted, i) ? (*wins_)[term(i)] : not_by_max; },
                [&](int) { return column_; }, Type, rows);
        }
    }

    TBE_DEVICE const char *source(int term) const {
        return in_global_memory(plan_.upstream[term]) + column_ * float_bytes(Type);
    }

    TBE_DEVICE load_shape shape() const {
        const int bytes = bytes_of(columns_, Type);
        return {bytes, plan_.upstream_bits | static_cast<unsigned>(bytes)};
    }

    const summing_job &job_;
    const tile_plan &plan_;
    const term_wins *wins_; /* only with HasMax */
    int64_t column_;
    int columns_;
};

template <tbe_dtype Type, bool HasMax>
__global__ void __launch_bounds__(block_threads, HasMax ? max_backward_blocks : backward_blocks)
    sum_tile(const __grid_constant__ summing_job job) {
    __shared__ tile_plan plan;
    if (job.list.space.header->has_failed) {
        return;
    }
    const unsigned slice = blockIdx.x % job.slices;
    const int tile_start = static_cast<int>(blockIdx.x / job.slices) * block_threads;
    plan_tile(job.list, tile_start, slice == 0, plan);
    if (plan.widest == 0) {
        return;
    }
    const term_wins *wins = nullptr;
    if constexpr (HasMax) {
        __shared__ term_wins staged;
        plan_maxima(job.list, tile_start, plan, staged);
        wins = &staged;
    }
    using own_lane = lane<Type, HasMax>;
    /* The list is in table order, so nearly every tile has one width and its groups fit exactly. */
    const int most_lanes = job.slices > 1 ? slice_lanes : block_threads;
    const auto lanes = static_cast<int>(tbe_min(row_lanes(plan.widest, Type), most_lanes));
    const int groups = block_threads / lanes;
    const int group = static_cast<int>(threadIdx.x) / lanes;
    const int slice_column = static_cast<int>(slice) * lanes * lane_columns(Type);
    const int lane_column = static_cast<int>(threadIdx.x) % lanes * lane_columns(Type);
    const int step = static_cast<int>(job.slices) * lanes * lane_columns(Type);
    for (int k = 0; k < plan.num_shared; k++) {
        const chunk &own = plan.shared_chunks[k];
        for (int64_t column = slice_column; column < own.width; column += step) {
            const own_lane part(job, plan, wins, own.width, column + lane_column);
            if (groups > 1) {
                part.sum_shared_chunk(own, {lanes, groups, group});
            } else if (group == 0 && column + lane_column < own.width) {
                part.sum_chunk(own); /* there is no other group to help */
            }
        }
    }
    if (group == groups) {
        return;
    }
    const int first_column = slice_column + lane_column;
    const int batched = plan.narrowest == plan.widest ? plan.num_singles : 0;
    const int apart = plan.num_chunks + plan.num_singles - batched;
    for (int k = group; k < apart; k += groups) {
        const chunk &own = plan.chunks[k < plan.num_chunks ? k : block_threads - apart + k];
        for (int64_t column = first_column; column < own.width; column += step) {
            own_lane(job, plan, wins, own.width, column).sum_chunk(own);
        }
    }
    /* From the last group down, as the first ones may have had a long chunk. */
    for (int k = (groups - 1 - group) * singles_at_once; k < batched;
         k += groups * singles_at_once) {
        for (int64_t column = first_column; column < plan.widest; column += step) {
            own_lane(job, plan, wins, plan.widest, column)
                .sum_singles(plan.chunks + block_threads - batched + k, batched - k);
        }
    }
}

} // namespace

tbe_status sum_chunks(const tbe_call &call, const tbe_lookup &lookup, const workspace &space,
                      const tbe_matrix &upstream, const row_sink &sink) {
    const tbe_resident &resident = *call.layout->resident;
    const int64_t tile_threads = tbe_ceil_div(lookup.num_ids, block_threads) * block_threads;
    /* Where the tiles are too few to fill the GPU, several blocks split a tile's wide rows. */
    const int64_t slices =
        tbe_max(tbe_min(resident.filling_threads / tile_threads,
                        row_lanes(resident.widest_trained, upstream.dtype) / slice_lanes),
                1);
    const summing_job job = {{lookup_on_device(*call.layout, lookup), space, sink.starts,
                              static_cast<const char *>(upstream.data), upstream.dtype},
                             sink,
                             static_cast<unsigned>(slices)};
    const bool has_max = space.wins.data && job.list.has_terms();
    return with_float_format(upstream.dtype, [&](auto type) {
        constexpr tbe_dtype dtype = decltype(type)::value;
        return launch(has_max ? sum_tile<dtype, true> : sum_tile<dtype, false>,
                      tile_threads * slices, call, job);
    });
}

} // namespace tbe_cuda
