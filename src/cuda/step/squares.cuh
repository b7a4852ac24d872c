/* A row's sum of squares, in the order that TBE_SQUARE_LANES describes. */
#ifndef TBE_CUDA_STEP_SQUARES_CUH
#define TBE_CUDA_STEP_SQUARES_CUH

#include "cuda/step/job.cuh"

namespace tbe_cuda {

/* So many of a group's first lanes hold the partial sums. */
constexpr int square_holders = TBE_SQUARE_LANES / step_columns;
static_assert(square_holders <= warp_lanes, "shuffles reach them all");

TBE_DEVICE int group_leader(int lanes) {
    return static_cast<int>(threadIdx.x) % warp_lanes / lanes * lanes;
}

TBE_DEVICE unsigned group_mask(int lanes) {
    return whole_warp >> (warp_lanes - lanes) << group_leader(lanes);
}

/* Every lane of a group calls it, and the first gets the answer. It calls load(first column, number
 * of columns) for the lane's share of the row. A group too small to hold all the partial sums
 * covers the widest row, so the rest are +0. */
template <class Load> TBE_DEVICE float sum_squares(int lanes, int64_t width, Load load) {
    const unsigned group = group_mask(lanes);
    step_floats sums = {};
    for (int64_t start = 0; start < width; start += static_cast<int64_t>(lanes) * step_columns) {
        const int64_t column = start + first_column(lanes);
        const auto columns = static_cast<int>(tbe_min(width - column, step_columns));
        step_floats squares = columns > 0 ? load(column, columns) : step_floats{};
        TBE_UNROLL
        for (int i = 0; i < step_columns; i++) {
            squares.at[i] = i < columns ? squares.at[i] * squares.at[i] : 0.0F;
            sums.at[i] += squares.at[i];
        }
        const int64_t busy_lanes = tbe_min(row_lanes(width - start, TBE_FP32), lanes);
        for (int apart = square_holders; apart < busy_lanes; apart += square_holders) {
            TBE_UNROLL
            for (int i = 0; i < step_columns; i++) {
                sums.at[i] += __shfl_xor_sync(group, squares.at[i], apart);
            }
        }
    }
    for (int apart = min(lanes, square_holders) / 2; apart > 0; apart /= 2) {
        TBE_UNROLL
        for (float &sum : sums.at) {
            sum += __shfl_xor_sync(group, sum, apart);
        }
    }
    return (sums.at[0] + sums.at[2]) + (sums.at[1] + sums.at[3]);
}

} // namespace tbe_cuda

#endif
