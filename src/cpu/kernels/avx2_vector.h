/* Eight columns of any element type, to and from an FP32 register. Only these functions know the
 * formats. The partial forms move 1 to 7 columns and touch no byte beyond them. */
#ifndef TBE_CPU_KERNELS_AVX2_VECTOR_H
#define TBE_CPU_KERNELS_AVX2_VECTOR_H

#include <immintrin.h>
#include <math.h>

#include "core/formats.h"

enum { LANES = 8 };
typedef __m256 floats;

TBE_INLINE floats broadcast(float value) { return _mm256_set1_ps(value); }
TBE_INLINE floats multiply_add(floats a, floats b, floats c) { return _mm256_fmadd_ps(a, b, c); }

TBE_INLINE __m256 widen(__m128i halves, tbe_dtype dtype) {
    if (dtype == TBE_FP16) {
        return _mm256_cvtph_ps(halves);
    }
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
}

TBE_INLINE __m128i narrow(__m256 values, tbe_dtype dtype) {
    if (dtype == TBE_FP16) {
        return _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT);
    }
    /* A NaN becomes the canonical one first, since rounding could carry its payload away. */
    const __m256 is_nan = _mm256_cmp_ps(values, values, _CMP_UNORD_Q);
    const __m256i bits = _mm256_castps_si256(_mm256_blendv_ps(values, _mm256_set1_ps(NAN), is_nan));
    const __m256i is_odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    const __m256i bias = _mm256_add_epi32(is_odd, _mm256_set1_epi32(0x7fff));
    const __m256i rounded = _mm256_srli_epi32(_mm256_add_epi32(bits, bias), 16);
    return _mm_packus_epi32(_mm256_castsi256_si128(rounded), _mm256_extracti128_si256(rounded, 1));
}

TBE_INLINE __m256 load_vector(const char *at, tbe_dtype dtype) {
    if (dtype == TBE_FP32) {
        return _mm256_castsi256_ps(_mm256_loadu_si256((const __m256i_u *)at));
    }
    return widen(_mm_loadu_si128((const __m128i_u *)at), dtype);
}

TBE_INLINE void store_vector(char *at, tbe_dtype dtype, __m256 values) {
    if (dtype == TBE_FP32) {
        _mm256_storeu_si256((__m256i_u *)at, _mm256_castps_si256(values));
    } else {
        _mm_storeu_si128((__m128i_u *)at, narrow(values, dtype));
    }
}

/* A non-temporal store, to an address aligned to its size. */
TBE_INLINE void stream_vector(char *at, tbe_dtype dtype, __m256 values) {
    if (dtype == TBE_FP32) {
        _mm256_stream_ps((float *)at, values);
    } else {
        _mm_stream_si128((__m128i *)at, narrow(values, dtype));
    }
}

/* An even number of bytes below 16, in pieces of 8, 4 and 2. AVX2 has no 16-bit masked move, and
 * its 32-bit masked store is slow on AMD. These branches go one way for a whole table. */
TBE_INLINE __m128i load_bytes(const char *at, int bytes) {
    const char *rest = at + (bytes & 8);
    uint16_t two = 0;
    if (bytes & 2) {
        memcpy(&two, rest + (bytes & 4), sizeof two);
    }
    uint64_t tail = two;
    if (bytes & 4) {
        uint32_t four;
        memcpy(&four, rest, sizeof four);
        tail = tail << 32 | four;
    }
    const __m128i last = _mm_cvtsi64_si128((int64_t)tail);
    if (bytes & 8) {
        int64_t eight;
        memcpy(&eight, at, sizeof eight);
        return _mm_unpacklo_epi64(_mm_cvtsi64_si128(eight), last);
    }
    return last;
}

TBE_INLINE void store_bytes(char *at, int bytes, __m128i values) {
    uint64_t next = (uint64_t)_mm_cvtsi128_si64(values);
    if (bytes & 8) {
        memcpy(at, &next, 8);
        at += 8;
        next = (uint64_t)_mm_extract_epi64(values, 1);
    }
    if (bytes & 4) {
        memcpy(at, &next, 4);
        at += 4;
        next >>= 32;
    }
    if (bytes & 2) {
        memcpy(at, &next, 2);
    }
}

/* The missing columns read as +0. */
TBE_INLINE __m256 load_partial(const char *at, tbe_dtype dtype, int count) {
    if (dtype != TBE_FP32) {
        return widen(load_bytes(at, count * 2), dtype);
    }
    const __m128i rest = load_bytes(at + (count & 4 ? 16 : 0), (count & 3) * 4);
    if (count & 4) {
        return _mm256_castsi256_ps(_mm256_set_m128i(rest, _mm_loadu_si128((const __m128i_u *)at)));
    }
    return _mm256_castsi256_ps(_mm256_set_m128i(_mm_setzero_si128(), rest));
}

TBE_INLINE void store_partial(char *at, tbe_dtype dtype, int count, __m256 values) {
    if (dtype != TBE_FP32) {
        store_bytes(at, count * 2, narrow(values, dtype));
        return;
    }
    __m128i rest = _mm256_castsi256_si128(_mm256_castps_si256(values));
    if (count & 4) {
        _mm_storeu_si128((__m128i_u *)at, rest);
        at += 16;
        rest = _mm256_extracti128_si256(_mm256_castps_si256(values), 1);
    }
    store_bytes(at, (count & 3) * 4, rest);
}

#endif
