/* The vector vocabulary for AVX-512. */
#ifndef TBE_CPU_ISA_AVX512_H
#define TBE_CPU_ISA_AVX512_H

#include <immintrin.h>
#include <math.h>

enum { LANES = 16, USES_SECOND_LEVEL = 1 };
typedef __m512 floats;
typedef __mmask16 lane_flags;

#include "cpu/kernels/vocabulary.h"

TBE_KNOWS_FORMATS(5);

TBE_INLINE floats broadcast(float value) { return _mm512_set1_ps(value); }
TBE_INLINE floats add(floats a, floats b) { return _mm512_add_ps(a, b); }
TBE_INLINE floats divide(floats a, floats b) { return _mm512_div_ps(a, b); }
TBE_INLINE floats multiply_add(floats a, floats b, floats c) { return _mm512_fmadd_ps(a, b, c); }

TBE_INLINE lane_flags takes_maximum(floats later, floats held) {
    return _mm512_mask_cmp_ps_mask(_mm512_cmpord_ps_mask(held, held), later, held, _CMP_NLE_UQ);
}

TBE_INLINE lane_flags same_bits(floats a, floats b) {
    return _mm512_cmpeq_epi32_mask(_mm512_castps_si512(a), _mm512_castps_si512(b));
}

TBE_INLINE floats choose(lane_flags flags, floats if_set, floats otherwise) {
    return _mm512_mask_mov_ps(otherwise, flags, if_set);
}

TBE_INLINE floats widen(__m256i halves, tbe_dtype dtype) {
    if (dtype == TBE_FP16) {
        return _mm512_cvtph_ps(halves);
    }
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(halves), 16));
}

/* Not with the BF16 extension, which flushes subnormals. */
TBE_INLINE __m256i narrow(floats values, tbe_dtype dtype) {
    if (dtype == TBE_FP16) {
        return _mm512_maskz_cvtps_ph(UINT16_MAX, values, _MM_FROUND_TO_NEAREST_INT);
    }
    /* A NaN becomes the canonical one first, since rounding could carry its payload away. */
    const __mmask16 is_nan = _mm512_cmpunord_ps_mask(values, values);
    const __m512i bits = _mm512_castps_si512(_mm512_mask_mov_ps(values, is_nan, broadcast(NAN)));
    const __m512i is_odd = _mm512_and_si512(_mm512_srli_epi32(bits, 16), _mm512_set1_epi32(1));
    const __m512i bias = _mm512_add_epi32(is_odd, _mm512_set1_epi32(0x7fff));
    return _mm512_cvtepi32_epi16(_mm512_srli_epi32(_mm512_add_epi32(bits, bias), 16));
}

TBE_INLINE floats load_vector(const char *at, tbe_dtype dtype) {
    return dtype == TBE_FP32 ? _mm512_loadu_ps(at)
                             : widen(_mm256_loadu_si256((const __m256i_u *)at), dtype);
}

TBE_INLINE void store_vector(char *at, tbe_dtype dtype, floats values) {
    if (dtype == TBE_FP32) {
        _mm512_storeu_ps(at, values);
    } else {
        _mm256_storeu_si256((__m256i_u *)at, narrow(values, dtype));
    }
}

TBE_INLINE void stream_vector(char *at, tbe_dtype dtype, floats values) {
    if (dtype == TBE_FP32) {
        _mm512_stream_ps((float *)at, values);
    } else {
        _mm256_stream_si256((__m256i *)at, narrow(values, dtype));
    }
}

TBE_INLINE void finish_streaming(void) { _mm_sfence(); }

TBE_INLINE __mmask16 first_lanes(int count) { return (__mmask16)((1U << count) - 1); }

TBE_INLINE floats load_partial(const char *at, tbe_dtype dtype, int count) {
    return dtype == TBE_FP32 ? _mm512_maskz_loadu_ps(first_lanes(count), at)
                             : widen(_mm256_maskz_loadu_epi16(first_lanes(count), at), dtype);
}

TBE_INLINE void store_partial(char *at, tbe_dtype dtype, int count, floats values) {
    if (dtype == TBE_FP32) {
        _mm512_mask_storeu_ps(at, first_lanes(count), values);
    } else {
        _mm256_mask_storeu_epi16(at, first_lanes(count), narrow(values, dtype));
    }
}

TBE_INLINE scaling_vectors load_scaling(const char *at, tbe_dtype dtype) {
    if (dtype == TBE_INT8) {
        return (scaling_vectors){broadcast(tbe_load(at, 0, TBE_FP32)),
                                 broadcast(tbe_load(at, 1, TBE_FP32))};
    }
    const floats pairs = _mm512_cvtph_ps(_mm256_set1_epi32(tbe_load_word(at)));
    return (scaling_vectors){_mm512_moveldup_ps(pairs), _mm512_movehdup_ps(pairs)};
}

TBE_INLINE floats decode_bytes(__m128i codes, scaling_vectors scaling) {
    return multiply_add(_mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(codes)), scaling.scale,
                        scaling.bias);
}

/* A row has only 16 values, which the compiler works out once. A permute picks from them by each
 * lane's lowest four bits. */
TBE_INLINE floats decode_nibbles(int32_t first_eight, int32_t last_eight, scaling_vectors scaling) {
    const floats codes = _mm512_setr_ps(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    const __m512i shifts =
        _mm512_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28, 0, 4, 8, 12, 16, 20, 24, 28);
    const __m512i words =
        _mm512_mask_set1_epi32(_mm512_set1_epi32(first_eight), 0xff00, last_eight);
    return _mm512_permutexvar_ps(_mm512_srlv_epi32(words, shifts),
                                 multiply_add(codes, scaling.scale, scaling.bias));
}

TBE_INLINE floats decode_vector(const char *at, tbe_dtype dtype, scaling_vectors scaling) {
    return dtype == TBE_INT8 ? decode_bytes(_mm_loadu_si128((const __m128i_u *)at), scaling)
                             : decode_nibbles(tbe_load_word(at), tbe_load_word(at + 4), scaling);
}

TBE_INLINE floats decode_partial(const char *at, tbe_dtype dtype, int count,
                                 scaling_vectors scaling) {
    return dtype == TBE_INT8 ? decode_bytes(_mm_maskz_loadu_epi8(first_lanes(count), at), scaling)
                             : decode_nibbles(tbe_load_word(at),
                                              tbe_load_word(at + (count > 8 ? 4 : 0)), scaling);
}

typedef uint32_t words __attribute__((vector_size(LANES * sizeof(uint32_t))));

TBE_INLINE void split_ids(const char *at, words *low, words *high) {
    const words even = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    const __m512i first = _mm512_loadu_si512(at);
    const __m512i second = _mm512_loadu_si512(at + 64);
    *low = (words)_mm512_permutex2var_epi32(first, (__m512i)even, second);
    *high = (words)_mm512_permutex2var_epi32(first, (__m512i)(even + 1), second);
}

TBE_INLINE uint32_t lanes_set(words flags) { return _mm512_movepi32_mask((__m512i)flags); }

TBE_INLINE words keep_lanes(words values, uint32_t bits) {
    return (words)_mm512_maskz_compress_epi32((__mmask16)bits, (__m512i)values);
}

TBE_INLINE float fold_lanes(floats all) {
    const __m256 eight = _mm256_add_ps(_mm512_castps512_ps256(all), _mm512_extractf32x8_ps(all, 1));
    const __m128 four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
    const __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

#endif
