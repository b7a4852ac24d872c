/* Which columns of its bag each id has won, in max pooling. An id has a byte for every 4 columns,
 * with a bit for each. No two lanes share such a byte, so none needs an atomic. */
#ifndef TBE_CUDA_DEVICE_WINS_CUH
#define TBE_CUDA_DEVICE_WINS_CUH

#include "cuda/device/vectors.cuh"

namespace tbe_cuda {

constexpr int win_columns = lane_columns(TBE_FP32);

/* In place of the position of a term that counts in every column. */
constexpr unsigned not_by_max = ~0U;

/* For whole lanes of 8 columns. */
inline int64_t win_bytes(int64_t width) { return tbe_ceil_div(width, 8) * (8 / win_columns); }

struct win_bits {
    uint8_t *data; /* zero at first; null unless a float table is pooled by max */
    int64_t id_bytes;

    /* `winners` has the position that won each of a lane's columns, from `column` on. */
    template <int Columns>
    TBE_DEVICE void mark(const unsigned (&winners)[Columns], int column) const {
        TBE_UNROLL
        for (int i = 0; i < Columns; i++) {
            const int first = i - i % win_columns;
            unsigned bits = 0;
            TBE_UNROLL
            for (int k = 0; k < win_columns; k++) {
                bits |= static_cast<unsigned>(winners[first + k] == winners[i]) << k;
            }
            if (bits % (1U << (i - first)) == 0) { /* or an earlier column has stored them */
                *byte_at(winners[i], column + first) = static_cast<uint8_t>(bits);
            }
        }
    }

    /* Makes +0 of the columns of vectors[i] that the id at position(i) has lost. Multiplying would
     * turn an infinite one into NaN. The lane has `Columns` of them, from column(i) on. */
    template <int Columns, int Count, class Position, class Column>
    TBE_DEVICE void keep_won(Position position, Column column, tbe_dtype dtype,
                             uint4 (&vectors)[Count]) const {
        using piece = std::conditional_t<Columns == win_columns, uint8_t, uint16_t>;
        unsigned won[Count];
        TBE_UNROLL
        for (int i = 0; i < Count; i++) {
            won[i] = position(i) == not_by_max
                         ? ~0U
                         : *reinterpret_cast<const piece *>(byte_at(position(i), column(i)));
        }
        TBE_UNROLL
        for (int i = 0; i < Count; i++) {
            vectors[i].x &= word_mask(won[i], 0, dtype);
            vectors[i].y &= word_mask(won[i], 1, dtype);
            vectors[i].z &= word_mask(won[i], 2, dtype);
            vectors[i].w &= word_mask(won[i], 3, dtype);
        }
    }

  private:
    TBE_DEVICE uint8_t *byte_at(unsigned position, int64_t column) const {
        return data + position * id_bytes + static_cast<unsigned>(column) / win_columns;
    }

    static TBE_DEVICE unsigned word_mask(unsigned won, int word, tbe_dtype dtype) {
        const auto has_won = [&](int i) {
            return has_bit(won, i / win_columns * 8 + i % win_columns);
        };
        if (dtype == TBE_FP32) {
            return has_won(word) ? ~0U : 0U;
        }
        return (has_won(2 * word) ? 0xFFFFU : 0U) | (has_won(2 * word + 1) ? 0xFFFF0000U : 0U);
    }
};

} // namespace tbe_cuda

#endif
