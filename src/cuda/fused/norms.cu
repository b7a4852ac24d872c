/* The norms of a summed gradient. Its rows' sums of squares are tallied as integers, first in each
 * block and then for the grid, so their order changes no bit. */
#include "cuda/fused/summed_gradient.cuh"
#include "cuda/operations.cuh"

namespace tbe_cuda {
namespace {

template <class Gradient>
TBE_DEVICE void tally_own_rows(const gradient_job<Gradient> &whole, tbe_norm_tally &tally) {
    const step_job &job = whole.step;
    const float scale = tbe_gradient_scale(&job.update);
    unsigned largest = 0;
    for_each_row<gradient_row, step_loads>(
        whole,
        [&](int table, int64_t item, gradient_row &row) {
            row = {item, static_cast<int>(job.update.tables[table].width)};
            return true;
        },
        [&](auto group, const gradient_row &row, auto read) {
            const float sum = group.sum_squares(row.width, [&](const auto &share) {
                auto values = read(share);
                TBE_UNROLL
                for (int i = 0; i < share.size; i++) {
                    values.at[i] *= scale;
                    largest =
                        share.has(i) ? max(largest, tbe_magnitude_bits(values.at[i])) : largest;
                }
                return values;
            });
            if (group.own_lane() == 0) {
                atomicAdd(&tally.significands[tbe_exponent_of(sum)],
                          static_cast<unsigned long long>(tbe_significand_of(sum)));
            }
        });
    atomicMax(&tally.largest, largest);
}

template <class Gradient>
__global__ void __launch_bounds__(block_threads, Gradient::blocks)
    tally_rows(const __grid_constant__ gradient_job<Gradient> whole) {
    __shared__ tbe_norm_tally block;
    tbe_norm_tally &grid = whole.gradient.space.header->tally;
    for (unsigned exponent = threadIdx.x; exponent < TBE_EXPONENTS; exponent += block_threads) {
        block.significands[exponent] = 0;
    }
    if (threadIdx.x == 0) {
        block.largest = 0;
    }
    __syncthreads();
    tally_own_rows(whole, block);
    __syncthreads();
    for (unsigned exponent = threadIdx.x; exponent < TBE_EXPONENTS; exponent += block_threads) {
        if (block.significands[exponent] != 0) {
            atomicAdd(&grid.significands[exponent], block.significands[exponent]);
        }
    }
    if (threadIdx.x == 0) {
        atomicMax(&grid.largest, block.largest);
    }
}

struct writing_job {
    fused_workspace space;
    const float *scale;
    tbe_norms *norms;
};

__global__ void __launch_bounds__(block_threads)
    write_norms(const __grid_constant__ writing_job job) {
    if (threadIdx.x == 0 && !job.space.list.header->has_failed) {
        *job.norms = tbe_tallied_norms(&job.space.header->tally, job.scale ? *job.scale : 1.0F);
    }
}

} // namespace

tbe_status gradient_norms(const tbe_call &call, const tbe_sources &sources, const char *weights,
                          const float *scale, tbe_norms *norms) {
    tbe_update rows_alone = {};
    rows_alone.num_tables = call.layout->num_tables;
    rows_alone.scale = scale;
    return with_summed_gradient(call, sources, weights, [&](auto gradient) -> tbe_status {
        const auto job = make_step_job(call, rows_alone, nullptr, gradient);
        TBE_TRY(launch(tally_rows<decltype(gradient)>, job.threads(step_waves), call, job));
        return launch(write_norms, 1, call, writing_job{gradient.space, scale, norms});
    });
}

} // namespace tbe_cuda
