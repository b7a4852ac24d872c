#include "cuda/tables/piece.cuh"

#include "cuda/device/vectors.cuh"
#include "cuda/host/launch.cuh"

namespace tbe_cuda {
namespace {

constexpr int count = 8;

TBE_DEVICE char *address(const piece_side &side, int64_t row, int64_t column) {
    return side.data + row * side.stride_bytes + column * tbe_dtype_bytes(side.dtype);
}

__global__ void __launch_bounds__(block_threads) move_piece(const __grid_constant__ piece work) {
    const int64_t lanes = tbe_ceil_div(work.columns, count);
    const int64_t i = thread_index() / lanes;
    const row_pair pair = i >= work.rows ? row_pair{-1, i}
                          : work.pairs   ? work.pairs[i]
                                         : row_pair{i, i};
    if (pair.table_row < 0) {
        return;
    }
    const int64_t column = thread_index() % lanes * count;
    const auto columns = static_cast<int>(tbe_min(work.columns - column, count));
    char *inside = address(work.table, pair.table_row, column);
    char *outside = address(work.matrix, pair.matrix_row, column);
    const tbe_dtype from = work.is_import ? work.matrix.dtype : work.table.dtype;
    const tbe_dtype to = work.is_import ? work.table.dtype : work.matrix.dtype;
    const packed source =
        load_packed<count>(work.is_import ? outside : inside, bytes_of(columns, from));
    const floats<count> values = unpack<count>(source, from);
    if (!work.overflow) {
        /* Within one type the bytes are copied, so even NaN payloads survive. */
        store_packed<count>(work.is_import ? inside : outside, bytes_of(columns, to),
                            from == to ? source : pack(values, to));
        return;
    }
    TBE_UNROLL
    for (int k = 0; k < count; k++) {
        if (tbe_overflows(values.at[k], to)) {
            const int64_t element = work.first_element + pair.matrix_row * work.width + column + k;
            atomicMax(work.overflow, ~static_cast<unsigned long long>(element));
            return;
        }
    }
}

} // namespace

tbe_status queue_piece(const tbe_call &call, const piece &work) {
    return launch(move_piece, work.rows * tbe_ceil_div(work.columns, count), call, work);
}

} // namespace tbe_cuda
