/* How a step's lanes share a row. A group has up to 8 lanes, with 4 columns each in every stretch
 * of 32 columns. So each of a row's partial sums of squares stays in one lane, and a warp takes 4
 * rows at once. */
#ifndef TBE_CUDA_STEP_SHARES_CUH
#define TBE_CUDA_STEP_SHARES_CUH

#include "cuda/device/vectors.cuh"
#include "cuda/tuning.cuh"

namespace tbe_cuda {

constexpr int step_columns = lane_columns(TBE_FP32);
constexpr int stretch_columns = TBE_SQUARE_LANES;
constexpr int most_step_lanes = stretch_columns / step_columns;

/* Loads that a lane keeps in flight for one purpose. */
constexpr int step_loads = 4;

/* Whether 4 columns from there on are one load. */
TBE_DEVICE bool is_aligned(const void *address, tbe_dtype dtype) {
    return (low_bits(address) & static_cast<unsigned>(bytes_of(step_columns, dtype) - 1)) == 0;
}

/* A lane's vectors in `Count` stretches. With more than one, every vector is whole and aligned. */
template <int Count> struct lane_share {
    static constexpr int size = Count * step_columns;
    using values = floats<size>;

    int column;    /* the first */
    int remaining; /* from there to the row's end; above 0 */

    /* How far value `i` lies from the first. */
    static TBE_DEVICE int offset(int i) {
        return i / step_columns * stretch_columns + i % step_columns;
    }

    TBE_DEVICE bool has(int i) const {
        return offset(Count == 1 ? i : i - i % step_columns) < remaining;
    }

    /* From row(0) up to row(rows - 1), as many as fit, and zeros for all that is missing. */
    template <int Total, class Row>
    TBE_DEVICE void load_rows(Row row, int rows, tbe_dtype dtype, uint4 (&vectors)[Total]) const {
        unsigned wanted = 0;
        unsigned misfit = 0;
        TBE_UNROLL
        for (int i = 0; i < Total; i++) {
            vectors[i] = make_uint4(0, 0, 0, 0);
            wanted |= i / Count < rows && has(i % Count * step_columns) ? 1U << i : 0;
            misfit |= Count == 1 ? low_bits(row(i)) : 0;
        }
        const auto load = [&](tbe_dtype type) {
            const int bytes = bytes_of(vector_columns(), type);
            load_vectors([&](int i) { return at(row(i / Count), i % Count, type); }, wanted,
                         {bytes, misfit | static_cast<unsigned>(bytes)}, vectors);
        };
        if constexpr (Count == 1) {
            load(dtype);
        } else if (dtype == TBE_FP32) {
            load(TBE_FP32);
        } else {
            load(TBE_FP16);
        }
    }

    TBE_DEVICE void load(const void *row, tbe_dtype dtype, uint4 (&vectors)[Count]) const {
        load_rows([&](int) { return static_cast<const char *>(row); }, 1, dtype, vectors);
    }

    /* One row's vectors as floats. `Type` is a constant, so that one branch serves them all. */
    template <tbe_dtype Type> static TBE_DEVICE values widen(const uint4 *vectors) {
        values result;
        TBE_UNROLL
        for (int i = 0; i < size; i++) {
            result.at[i] =
                unpack<step_columns>({vectors[i / step_columns], {}}, Type).at[i % step_columns];
        }
        return result;
    }

    static TBE_DEVICE values widen(const uint4 *vectors, tbe_dtype dtype) {
        return with_float_constant(
            dtype, [&](auto type) { return widen<decltype(type)::value>(vectors); });
    }

    TBE_DEVICE values read(const void *row, tbe_dtype dtype) const {
        uint4 vectors[Count];
        load(row, dtype, vectors);
        return widen(vectors, dtype);
    }

    /* Stores value(i) for each of its columns. */
    template <tbe_dtype Type, class Value> TBE_DEVICE void write(void *row, Value value) const {
        TBE_UNROLL
        for (int first = 0; first < size; first += step_columns) {
            if (!has(first)) {
                break;
            }
            char *target = at(static_cast<char *>(row), first / step_columns, Type);
            __builtin_assume(Count == 1 || is_aligned(target, Type));
            store_floats<step_columns>(
                target, Type, vector_columns(),
                {value(first), value(first + 1), value(first + 2), value(first + 3)});
        }
    }

  private:
    TBE_DEVICE int vector_columns() const {
        return Count == 1 ? min(remaining, step_columns) : step_columns;
    }

    template <class Byte> TBE_DEVICE Byte *at(Byte *row, int vector, tbe_dtype dtype) const {
        return in_global_memory(row) + column * float_bytes(dtype) +
               bytes_of(vector * stretch_columns, dtype);
    }
};

/* A group has 8 lanes, or else covers its rows. */
template <int Count> struct lane_group {
    using share = lane_share<Count>;

    int bits; /* the log2 of its lanes */

    TBE_DEVICE int lanes() const { return 1 << bits; }
    TBE_DEVICE int own_lane() const { return static_cast<int>(threadIdx.x) & (lanes() - 1); }

    /* Whether no lane has a second share of such a row. */
    static TBE_DEVICE bool holds(int width) { return width <= Count * stretch_columns; }

    template <class Visit> TBE_DEVICE void for_each_share(int width, Visit visit) const {
        TBE_KEEP_LOOP
        for (int remaining = width - own_lane() * step_columns; remaining > 0;
             remaining -= Count * stretch_columns) {
            visit(share{width - remaining, remaining});
        }
    }

    /* In the order that TBE_SQUARE_LANES describes. Every lane calls it, and gets the answer. */
    template <class Load> TBE_DEVICE float sum_squares(int width, Load load) const {
        floats<step_columns> sums = {};
        for_each_share(width, [&](const share &own) {
            const typename share::values values = load(own);
            TBE_UNROLL
            for (int i = 0; i < share::size; i++) {
                sums.at[i % step_columns] += own.has(i) ? values.at[i] * values.at[i] : 0.0F;
            }
        });
        const int leader = static_cast<int>(threadIdx.x) % warp_lanes - own_lane();
        const unsigned mask = first_bits(static_cast<unsigned>(lanes()), most_step_lanes) << leader;
        for (int apart = lanes() / 2; apart > 0; apart /= 2) {
            TBE_UNROLL
            for (float &sum : sums.at) {
                sum += __shfl_xor_sync(mask, sum, apart);
            }
        }
        return (sums.at[0] + sums.at[2]) + (sums.at[1] + sums.at[3]);
    }
};

/* Some rows that a thread block has listed in shared memory, for its groups to take. A Row has a
 * `width`. */
template <class Row> struct row_list {
    Row rows[block_threads];
    int count;
    int widest;
    unsigned has_misfit;

    /* For one thread, with a barrier after it. */
    TBE_DEVICE void clear() {
        count = widest = 0;
        has_misfit = 0;
    }

    TBE_DEVICE void append(const Row &row, bool row_is_aligned) {
        rows[atomicAdd(&count, 1)] = row;
        atomicMax(&widest, row.width);
        if (!row_is_aligned || row.width % step_columns != 0) {
            atomicOr(&has_misfit, 1U);
        }
    }

    /* Calls visit(group, row) in each lane of a row's group. A lane takes up to `Most` vectors. */
    template <int Most, class Visit> TBE_DEVICE void share_out(Visit visit) const {
        const auto take = [&](auto group) {
            TBE_KEEP_LOOP
            for (int k = static_cast<int>(threadIdx.x) >> group.bits; k < count;
                 k += block_threads >> group.bits) {
                visit(group, rows[k]);
            }
        };
        static_assert(most_step_lanes == 8);
        if (widest > stretch_columns && !has_misfit) {
            take(lane_group<Most>{3});
        } else {
            take(lane_group<1>{(widest > step_columns) + (widest > 2 * step_columns) +
                               (widest > 4 * step_columns)});
        }
    }
};

} // namespace tbe_cuda

#endif
