/* The dot product of each id's row with its upstream row. Four lanes share an id, and each holds 8
 * of the 32 interleaved partial sums, so each still loads whole vectors. */
#include "cuda/backward/steps.cuh"
#include "cuda/host/launch.cuh"
#include "cuda/host/resident.cuh"

namespace tbe_cuda {
namespace {

constexpr int count = lane_codes;
constexpr int lanes_per_id = TBE_DOT_LANES / count;

struct dot_job {
    tbe_lookup lookup;
    workspace space;
    const char *weights;
    const char *upstream;
    float *gradient;
    tbe_dtype upstream_dtype;
};

TBE_DEVICE floats<count> partial_sums(const row_reader &row, const char *upstream,
                                      tbe_dtype upstream_dtype, int64_t width, int lane) {
    constexpr int steps = 2; /* in flight, of two to four loads each */
    floats<count> sums = {};
    TBE_KEEP_LOOP
    for (int64_t first = int64_t{lane} * count; first < width;
         first += int64_t{steps} * TBE_DOT_LANES) {
        int columns[steps];
        packed lefts[steps];
        packed rights[steps];
        TBE_UNROLL
        for (int s = 0; s < steps; s++) {
            const int64_t column = first + int64_t{s} * TBE_DOT_LANES;
            columns[s] = static_cast<int>(tbe_min(width - column, count));
            lefts[s] = columns[s] > 0 ? row.load(column, columns[s]) : packed{};
            rights[s] = columns[s] > 0
                            ? load_packed<count>(upstream + column * float_bytes(upstream_dtype),
                                                 bytes_of(columns[s], upstream_dtype))
                            : packed{};
        }
        TBE_UNROLL
        for (int s = 0; s < steps; s++) {
            const floats<count> a = row.values(lefts[s]);
            const floats<count> b = unpack<count>(rights[s], upstream_dtype);
            TBE_UNROLL
            for (int i = 0; i < count; i++) {
                /* Adding 0 x 0 for a missing column would turn a -0 into +0. */
                sums.at[i] = i < columns[s] ? fmaf(a.at[i], b.at[i], sums.at[i]) : sums.at[i];
            }
        }
    }
    return sums;
}

/* The documented tree: 16 apart and 8 apart are other lanes, and 4, 2 and 1 apart are this one. */
TBE_DEVICE float combine(floats<count> sums) {
    TBE_UNROLL
    for (int apart = lanes_per_id / 2; apart > 0; apart /= 2) {
        TBE_UNROLL
        for (float &sum : sums.at) {
            sum += __shfl_xor_sync(whole_warp, sum, apart);
        }
    }
    const float *s = sums.at;
    return ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]));
}

__global__ void __launch_bounds__(block_threads) dot_rows(const __grid_constant__ dot_job job) {
    if (job.space.header->has_failed) {
        return;
    }
    const int64_t position = thread_index() / lanes_per_id;
    const auto lane = static_cast<int>(threadIdx.x % lanes_per_id);
    const bool exists = position < job.lookup.num_ids;
    const id_use use = exists ? job.space.uses[position] : ignored_use();
    floats<count> sums = {};
    float divisor = 1.0F;
    if (use.feature >= 0 && !is_maximum(use, job.lookup)) {
        const tbe_table_desc &table = table_of(use, job.lookup);
        const int64_t row = tbe_index_at(job.lookup.ids, position);
        divisor = divisor_of(use, job.lookup, job.space);
        sums = partial_sums({job.weights + tbe_row_byte(&table, row), table.width, table.dtype},
                            job.upstream + use.upstream * float_bytes(job.upstream_dtype),
                            job.upstream_dtype, table.width, lane);
    }
    const float dot = combine(sums); /* by every lane, with an id or without */
    if (exists && lane == 0) {
        job.gradient[position] = dot / divisor;
    }
}

} // namespace

tbe_status sample_weight_gradient(const tbe_call &call, const tbe_lookup &lookup,
                                  const workspace &space, const char *weights,
                                  const tbe_matrix &upstream, float *gradient) {
    const dot_job job = {lookup_on_device(*call.layout, lookup),   space,    weights,
                         static_cast<const char *>(upstream.data), gradient, upstream.dtype};
    return launch(dot_rows, lookup.num_ids * lanes_per_id, call, job);
}

} // namespace tbe_cuda
