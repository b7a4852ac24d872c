/* The kernel that checks a gradient, compiled once for each instruction set. Magnitudes order as
 * their bits do, with NaNs above all others, so compilers vectorise it as integers. */
#ifndef TBE_CPU_KERNELS_LARGEST_MAGNITUDE_H
#define TBE_CPU_KERNELS_LARGEST_MAGNITUDE_H

#include "cpu/kernels/kernels.h"

/* A core reads memory faster in several streams than in one. */
enum { MAGNITUDE_STREAMS = 4, MIN_STREAM_VALUES = 1024 };

TBE_INLINE int32_t largest_of_streams(const char *values, int64_t length, int64_t streams,
                                      bool is_fp32) {
    int32_t wide = 0;
    int16_t narrow = 0;
    for (int64_t i = 0; i < length; i++) {
        UNROLLED
        for (int64_t stream = 0; stream < streams; stream++) {
            if (is_fp32) {
                int32_t bits;
                memcpy(&bits, values + 4 * (stream * length + i), sizeof bits);
                bits &= INT32_MAX;
                wide = bits > wide ? bits : wide;
            } else {
                int16_t bits;
                memcpy(&bits, values + 2 * (stream * length + i), sizeof bits);
                bits &= INT16_MAX;
                narrow = (int16_t)(bits > narrow ? bits : narrow);
            }
        }
    }
    return is_fp32 ? wide : narrow;
}

TBE_INLINE int32_t largest_bits(const char *values, int64_t count, bool is_fp32) {
    const int64_t length =
        count / MAGNITUDE_STREAMS >= MIN_STREAM_VALUES ? count / MAGNITUDE_STREAMS : 0;
    const int64_t streamed = length * MAGNITUDE_STREAMS;
    return (int32_t)tbe_max(
        largest_of_streams(values, length, MAGNITUDE_STREAMS, is_fp32),
        largest_of_streams(values + streamed * (is_fp32 ? 4 : 2), count - streamed, 1, is_fp32));
}

static float largest_magnitude(const char *values, int64_t count, tbe_dtype dtype) {
    if (dtype == TBE_FP32) {
        return tbe_bits_float((uint32_t)largest_bits(values, count, true));
    }
    const int16_t largest = (int16_t)largest_bits(values, count, false);
    return tbe_load((const char *)&largest, 0, dtype);
}

#endif
