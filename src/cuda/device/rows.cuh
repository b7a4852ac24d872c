/* Reading a table's row in any format. A lane's vector of a quantised row holds 8 codes in its
 * first half, and the row's scale and bias in its second. So the kernels treat it as any other
 * vector. */
#ifndef TBE_CUDA_DEVICE_ROWS_CUH
#define TBE_CUDA_DEVICE_ROWS_CUH

#include "cuda/device/vectors.cuh"

namespace tbe_cuda {

TBE_KNOWS_FORMATS(5);

constexpr int lane_codes = lane_columns(TBE_INT8);

TBE_DEVICE int scaling_bytes(tbe_dtype dtype) { return dtype == TBE_INT8 ? 8 : 4; }

/* A GPU converts integers at a fraction of its rate. So the code becomes the low bits of a float
 * whose last place is worth 1 there, and the rest of that float is subtracted. This is exact. */
TBE_DEVICE float code_at(uint4 vector, int column, tbe_dtype dtype) {
    const int bits = dtype == TBE_INT8 ? 8 : 4;
    const int first = column * bits;
    const unsigned half = (first < 32 ? vector.x : vector.y) >> (first & 16);
    const int shift = first % 16;
    const unsigned base = static_cast<unsigned>(127 + 23 - shift) << 23;
    return __uint_as_float(base | (half & ((1U << bits) - 1) << shift)) - __uint_as_float(base);
}

template <int Count> TBE_DEVICE floats<Count> decode(uint4 vector, tbe_dtype dtype) {
    const tbe_scaling scaling =
        dtype == TBE_INT8 ? tbe_scaling{__uint_as_float(vector.z), __uint_as_float(vector.w)}
                          : tbe_scaling{widen(vector.z, TBE_FP16), widen(vector.z >> 16, TBE_FP16)};
    floats<Count> result;
    TBE_UNROLL
    for (int i = 0; i < Count; i++) {
        result.at[i] = tbe_decode(code_at(vector, i, dtype), scaling);
    }
    return result;
}

/* A vector of zeros gives +0 in every format. Columns that were not loaded are unspecified. */
template <int Count> TBE_DEVICE floats<Count> values_of(const packed &value, tbe_dtype dtype) {
    return dtype == TBE_INT8   ? decode<Count>(value.low, TBE_INT8)
           : dtype == TBE_INT4 ? decode<Count>(value.low, TBE_INT4)
                               : unpack<Count>(value, dtype);
}

/* As load_vectors, where scaling(i) is the end of that row's codes, and counts in the misfit. */
template <tbe_dtype Type, int Count, class Source, class Scaling>
TBE_DEVICE void load_lanes(Source source, Scaling scaling, unsigned wanted, load_shape shape,
                           uint4 (&vectors)[Count]) {
    load_vectors(source, wanted, shape, vectors);
    if constexpr (has_codes(Type)) {
        const int bytes = scaling_bytes(Type);
        uint4 scalings[Count] = {};
        load_vectors(scaling, wanted, {bytes, shape.misfit | static_cast<unsigned>(bytes)},
                     scalings);
        TBE_UNROLL
        for (int i = 0; i < Count; i++) {
            vectors[i].z = scalings[i].x;
            vectors[i].w = scalings[i].y;
        }
    }
}

/* For a kernel that reads on along one row, whose format is not a constant. */
class row_reader {
  public:
    TBE_DEVICE row_reader(const char *row, int64_t width, tbe_dtype dtype)
        : row_(row), dtype_(dtype) {
        if (has_codes(dtype)) {
            scaling_ = load_vector(row + stored_bytes(width, dtype), scaling_bytes(dtype));
        }
    }

    /* Up to 8 columns, from a multiple of 8 on. */
    TBE_DEVICE packed load(int64_t column, int columns) const {
        return load_packed<lane_codes>(row_ + stored_bytes(column, dtype_),
                                       stored_bytes(columns, dtype_));
    }

    TBE_DEVICE floats<lane_codes> values(packed loaded) const {
        if (has_codes(dtype_)) {
            loaded.low.z = scaling_.x;
            loaded.low.w = scaling_.y;
        }
        return values_of<lane_codes>(loaded, dtype_);
    }

  private:
    const char *row_;
    tbe_dtype dtype_;
    uint4 scaling_ = {};
};

/* One term of a sum, in every column of a lane. */
template <int Count>
TBE_DEVICE void add_values(floats<Count> &sum, float factor, const floats<Count> &values) {
    TBE_UNROLL
    for (int i = 0; i < Count; i++) {
        sum.at[i] = fmaf(factor, values.at[i], sum.at[i]);
    }
}

template <tbe_dtype Type>
TBE_DEVICE void add_term(floats<lane_columns(Type)> &sum, float factor, uint4 vector) {
    add_values(sum, factor, values_of<lane_columns(Type)>({vector, {}}, Type));
}

} // namespace tbe_cuda

#endif
