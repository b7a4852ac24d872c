/* The formats as constants: their sizes in a lane, and the choice of code for each. */
#ifndef TBE_CUDA_DEVICE_FORMATS_CUH
#define TBE_CUDA_DEVICE_FORMATS_CUH

#include <type_traits>

#include "cuda/core.cuh"

#define TBE_DEVICE __device__ __forceinline__

namespace tbe_cuda {

TBE_KNOWS_FORMATS(5);

/* The core's traits lie in memory. These take no load where the format is not a constant. */
__host__ __device__ constexpr bool has_codes(tbe_dtype dtype) {
    return dtype == TBE_INT8 || dtype == TBE_INT4;
}

__host__ __device__ constexpr int64_t float_bytes(tbe_dtype dtype) {
    return dtype == TBE_FP32 ? 4 : 2;
}

/* What some columns of floats take. */
TBE_DEVICE int bytes_of(int columns, tbe_dtype dtype) {
    return columns * static_cast<int>(float_bytes(dtype));
}

/* The same in any format, from an even column on. */
template <class Integer>
__host__ __device__ constexpr Integer stored_bytes(Integer columns, tbe_dtype dtype) {
    return dtype == TBE_INT8   ? columns
           : dtype == TBE_INT4 ? (columns + 1) >> 1
                               : columns * static_cast<Integer>(float_bytes(dtype));
}

/* The columns in one lane's vector. Codes leave room there for their scale and bias. */
__host__ __device__ constexpr int lane_columns(tbe_dtype dtype) {
    return dtype == TBE_FP32 ? 4 : 8;
}

/* The lanes in the group that covers a row. A wide row's group spans warps, or blocks. */
__host__ __device__ constexpr int64_t row_lanes(int64_t width, tbe_dtype dtype) {
    return dtype == TBE_FP32 ? (width + 3) / 4 : (width + 7) / 8;
}

/* From one lane's part of a row to the next. */
__host__ __device__ constexpr int lane_bytes(tbe_dtype dtype) {
    return stored_bytes(lane_columns(dtype), dtype);
}

template <tbe_dtype Type> using dtype_constant = std::integral_constant<tbe_dtype, Type>;

#define TBE_CASE(name, ...)                                                                        \
    case TBE_##name:                                                                               \
        return use(dtype_constant<TBE_##name>());

/* Calls `use` with `dtype` as a constant, for choosing a kernel. */
template <class Use> tbe_status with_float_format(tbe_dtype dtype, Use use) {
    switch (dtype) {
        TBE_FLOAT_FORMATS(TBE_CASE)
    default:
        return TBE_INVALID("%s is not a floating-point type", tbe_dtype_name(dtype));
    }
}

/* The same inside a kernel, and for every format. */
template <class Use> TBE_DEVICE auto with_format(tbe_dtype dtype, Use use) {
    switch (dtype) {
        TBE_FORMATS(TBE_CASE)
    default:
        __builtin_unreachable();
    }
}

/* And for a type that is known to be a float. */
template <class Use> TBE_DEVICE auto with_float_constant(tbe_dtype dtype, Use use) {
    switch (dtype) {
        TBE_FLOAT_FORMATS(TBE_CASE)
    default:
        __builtin_unreachable();
    }
}

#undef TBE_CASE

} // namespace tbe_cuda

#endif
