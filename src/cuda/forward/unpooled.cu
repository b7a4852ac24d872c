/* No pooling. A thread owns one vector of the rows of a few consecutive ids. Those may lie in
 * several tables, so each of the layout's formats has a launch, which passes over the others' ids.
 */
#include "cuda/device/blocks.cuh"
#include "cuda/device/faults.cuh"
#include "cuda/device/rows.cuh"
#include "cuda/host/launch.cuh"
#include "cuda/host/resident.cuh"
#include "cuda/operations.cuh"

namespace tbe_cuda {
namespace {

/* A thread keeps each load's id, factor and address too, so it needs more registers than pooling.
 */
constexpr int gather_loads = 8;

template <class Blocks> struct gather_job {
    tbe_lookup lookup;
    fault_policy policy;
    const char *weights;
    char *output;
    tbe_dtype output_dtype;
    int64_t width;
    bool checks_offsets; /* one launch does, and also takes the ids outside them */
    Blocks blocks;

    /* The positions that the launch covers. Only fixed-length bags come as listed blocks. */
    __host__ TBE_DEVICE int64_t first_id() const {
        if constexpr (std::is_same_v<Blocks, listed_blocks>) {
            return blocks.first_ids[0];
        } else {
            return 0;
        }
    }
    __host__ TBE_DEVICE int64_t end_id() const {
        if constexpr (std::is_same_v<Blocks, listed_blocks>) {
            return blocks.first_ids[blocks.count];
        } else {
            return lookup.num_ids;
        }
    }
};

/* Finds the tables of ascending positions, and searches only where the feature changes. */
template <class Blocks> class table_finder {
  public:
    TBE_DEVICE explicit table_finder(const gather_job<Blocks> &job)
        : job_(job), begin_(feature_start(0)),
          end_(tbe_min(feature_start(job.blocks.count), job.lookup.num_ids)) {}

    TBE_DEVICE const tbe_table_desc *table() const { return &table_; }

    /* Finds the position's table, or returns false outside the offsets. */
    TBE_DEVICE bool move_to(int64_t position) {
        if (position < begin_ || position >= end_) {
            return false;
        }
        if (position >= feature_end_) {
            const int feature = last_where(0, job_.blocks.count,
                                           [&](int f) { return feature_start(f) <= position; });
            table_ = *job_.blocks.at(job_.lookup, feature).table;
            feature_end_ = feature_start(feature + 1);
        }
        return true;
    }

  private:
    TBE_DEVICE int64_t feature_start(int feature) const {
        return job_.blocks.first_id(job_.lookup, feature);
    }

    const gather_job<Blocks> &job_;
    int64_t begin_;
    int64_t end_;
    int64_t feature_end_ = 0;
    tbe_table_desc table_ = {}; /* a copy, so that each id does not load it again */
};

/* Returns the number of bad ids. */
template <tbe_dtype Type, class Blocks>
TBE_DEVICE unsigned gather_lane(const gather_job<Blocks> &job, int64_t first, int64_t lane) {
    const tbe_lookup &lookup = job.lookup;
    const int64_t column = lane * lane_columns(Type);
    const auto columns = static_cast<int>(tbe_min(job.width - column, lane_columns(Type)));
    int64_t ids[gather_loads];
    float factors[gather_loads];
    TBE_UNROLL
    for (int i = 0; i < gather_loads; i++) {
        const int64_t position = tbe_min(first + i, lookup.num_ids - 1);
        ids[i] = tbe_index_at(lookup.ids, position);
        factors[i] = tbe_sample_weight(&lookup, position);
    }

    table_finder<Blocks> finder(job);
    const char *sources[gather_loads];
    const int bytes = stored_bytes(columns, Type);
    const int64_t to_scaling = has_codes(Type) ? stored_bytes(job.width - column, Type) : 0;
    load_shape shape = {bytes, static_cast<unsigned>(bytes | to_scaling)};
    unsigned own = 0;
    unsigned used = 0;
    unsigned bad_ids = 0;
    TBE_UNROLL
    for (int i = 0; i < gather_loads; i++) {
        const bool is_inside = finder.move_to(first + i);
        const bool is_own = is_inside ? finder.table()->dtype == Type
                                      : job.checks_offsets && first + i < lookup.num_ids;
        const tbe_id_kind kind =
            is_inside && is_own ? tbe_classify_id(finder.table(), ids[i]) : TBE_ID_PADDING;
        own |= static_cast<unsigned>(is_own) << i;
        used |= static_cast<unsigned>(kind == TBE_ID_USED) << i;
        bad_ids += kind == TBE_ID_BAD;
        sources[i] = job.weights + (kind == TBE_ID_USED ? tbe_row_byte(finder.table(), ids[i]) +
                                                              lane * lane_bytes(Type)
                                                        : 0);
        shape.misfit |= low_bits(sources[i]);
    }
    uint4 rows[gather_loads] = {};
    load_lanes<Type>([&](int i) { return sources[i]; },
                     [&](int i) { return sources[i] + to_scaling; }, used, shape, rows);

    TBE_UNROLL
    for (int i = 0; i < gather_loads; i++) {
        if (has_bit(own, i)) {
            /* An ignored id's row is zeros, which its own factor could turn into -0 or NaN. */
            const float factor = has_bit(used, i) ? factors[i] : 1.0F;
            auto values = values_of<lane_columns(Type)>({rows[i], {}}, Type);
            TBE_UNROLL
            for (float &value : values.at) {
                value *= factor;
            }
            const int64_t element = tbe_id_output(&lookup, first + i) + column;
            store_floats(job.output + element * float_bytes(job.output_dtype), job.output_dtype,
                         columns, values);
        }
    }
    return bad_ids;
}

template <tbe_dtype Type, class Blocks>
__global__ void __launch_bounds__(block_threads, resident_blocks(128))
    gather_rows(const __grid_constant__ gather_job<Blocks> job) {
    const int64_t lanes = row_lanes(job.width, Type);
    const int64_t first = job.first_id() + thread_index() / lanes * gather_loads;
    const int64_t lane = thread_index() % lanes;
    findings found;
    if (first < job.end_id()) {
        const unsigned bad_ids = gather_lane<Type>(job, first, lane);
        found.bad_ids = lane == 0 ? bad_ids : 0;
    }
    if (job.checks_offsets) {
        check_offsets(job.lookup, 0, job.lookup.num_bags, found);
    }
    /* Whichever launch claims the record searches the ids of every format. */
    settle(found, job.policy, job.lookup, job.blocks);
}

template <tbe_dtype Type, class Blocks>
tbe_status gather_format(const tbe_call &call, gather_job<Blocks> &job) {
    if (!(call.layout->formats >> Type & 1U)) {
        return TBE_OK;
    }
    const int64_t for_rows =
        tbe_ceil_div(job.end_id() - job.first_id(), gather_loads) * row_lanes(job.width, Type);
    const int64_t for_offsets =
        job.checks_offsets ? tbe_min(job.lookup.num_bags, call.layout->resident->filling_threads)
                           : 0;
    TBE_TRY(launch(gather_rows<Type, Blocks>, tbe_max(for_rows, for_offsets), call, job));
    job.checks_offsets = false;
    return TBE_OK;
}

} // namespace

tbe_status unpooled_forward(const tbe_call &call, const tbe_lookup &lookup, const char *weights,
                            const tbe_matrix &output) {
    const tbe_layout &layout = *call.layout;
    return for_each_launch(layout, lookup, [&](const auto &blocks) -> tbe_status {
        using blocks_type = std::decay_t<decltype(blocks)>;
        gather_job<blocks_type> job = {lookup_on_device(layout, lookup),
                                       {call.record, nullptr, call.skip_bad_ids},
                                       weights,
                                       static_cast<char *>(output.data),
                                       output.dtype,
                                       layout.output_width,
                                       !blocks.has_lengths,
                                       blocks};
#define TBE_GATHER(name, ...) TBE_TRY(gather_format<TBE_##name>(call, job));
        TBE_FORMATS(TBE_GATHER)
#undef TBE_GATHER
        return TBE_OK;
    });
}

} // namespace tbe_cuda
