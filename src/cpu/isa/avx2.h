/* The vector vocabulary for AVX2, with FMA and F16C. */
#ifndef TBE_CPU_ISA_AVX2_H
#define TBE_CPU_ISA_AVX2_H

#include <immintrin.h>
#include <math.h>

enum { LANES = 8, USES_SECOND_LEVEL = 0 };
typedef __m256 floats;
typedef __m256 lane_flags;

#include "cpu/isa/tails.h"
#include "cpu/kernels/vocabulary.h"

TBE_KNOWS_FORMATS(5);

TBE_INLINE floats broadcast(float value) { return _mm256_set1_ps(value); }
TBE_INLINE floats add(floats a, floats b) { return _mm256_add_ps(a, b); }
TBE_INLINE floats divide(floats a, floats b) { return _mm256_div_ps(a, b); }
TBE_INLINE floats multiply_add(floats a, floats b, floats c) { return _mm256_fmadd_ps(a, b, c); }

TBE_INLINE lane_flags takes_maximum(floats later, floats held) {
    return _mm256_and_ps(_mm256_cmp_ps(later, held, _CMP_NLE_UQ),
                         _mm256_cmp_ps(held, held, _CMP_ORD_Q));
}

TBE_INLINE lane_flags same_bits(floats a, floats b) {
    return _mm256_castsi256_ps(_mm256_cmpeq_epi32(_mm256_castps_si256(a), _mm256_castps_si256(b)));
}

TBE_INLINE floats choose(lane_flags flags, floats if_set, floats otherwise) {
    return _mm256_blendv_ps(otherwise, if_set, flags);
}

TBE_INLINE floats widen(__m128i halves, tbe_dtype dtype) {
    if (dtype == TBE_FP16) {
        return _mm256_cvtph_ps(halves);
    }
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
}

TBE_INLINE __m128i narrow(floats values, tbe_dtype dtype) {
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

TBE_INLINE floats load_vector(const char *at, tbe_dtype dtype) {
    if (dtype == TBE_FP32) {
        return _mm256_castsi256_ps(_mm256_loadu_si256((const __m256i_u *)at));
    }
    return widen(_mm_loadu_si128((const __m128i_u *)at), dtype);
}

TBE_INLINE void store_vector(char *at, tbe_dtype dtype, floats values) {
    if (dtype == TBE_FP32) {
        _mm256_storeu_si256((__m256i_u *)at, _mm256_castps_si256(values));
    } else {
        _mm_storeu_si128((__m128i_u *)at, narrow(values, dtype));
    }
}

TBE_INLINE void stream_vector(char *at, tbe_dtype dtype, floats values) {
    if (dtype == TBE_FP32) {
        _mm256_stream_ps((float *)at, values);
    } else {
        _mm_stream_si128((__m128i *)at, narrow(values, dtype));
    }
}

TBE_INLINE void finish_streaming(void) { _mm_sfence(); }

/* An even number of bytes below 16. AVX2 has no 16-bit masked move, and
 * its 32-bit masked store is slow on AMD. */
TBE_INLINE __m128i load_bytes(const char *at, int bytes) {
    const __m128i last = _mm_cvtsi64_si128((int64_t)load_tail(at + (bytes & 8), bytes));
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
    store_tail(at, bytes, next);
}

TBE_INLINE floats load_partial(const char *at, tbe_dtype dtype, int count) {
    if (dtype != TBE_FP32) {
        return widen(load_bytes(at, count * 2), dtype);
    }
    const __m128i rest = load_bytes(at + (count & 4 ? 16 : 0), (count & 3) * 4);
    if (count & 4) {
        return _mm256_castsi256_ps(_mm256_set_m128i(rest, _mm_loadu_si128((const __m128i_u *)at)));
    }
    return _mm256_castsi256_ps(_mm256_set_m128i(_mm_setzero_si128(), rest));
}

TBE_INLINE void store_partial(char *at, tbe_dtype dtype, int count, floats values) {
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

/* Straight from memory, this takes no arithmetic unit. */
TBE_INLINE __m256i broadcast_word(const char *at) { return _mm256_set1_epi32(tbe_load_word(at)); }

TBE_INLINE scaling_vectors load_scaling(const char *at, tbe_dtype dtype) {
    if (dtype == TBE_INT8) {
        return (scaling_vectors){broadcast(tbe_load(at, 0, TBE_FP32)),
                                 broadcast(tbe_load(at, 1, TBE_FP32))};
    }
    const floats pairs = _mm256_cvtph_ps(_mm256_castsi256_si128(broadcast_word(at)));
    return (scaling_vectors){_mm256_moveldup_ps(pairs), _mm256_movehdup_ps(pairs)};
}

/* Brings nibble i of a word that is in every lane to the lowest bits of lane i. */
TBE_INLINE __m256i nibbles_of(__m256i words) {
    return _mm256_srlv_epi32(words, _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
}

TBE_INLINE __m256i load_codes(const char *at, tbe_dtype dtype) {
    if (dtype == TBE_INT8) {
        return _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i_u *)at));
    }
    return _mm256_and_si256(nibbles_of(broadcast_word(at)), _mm256_set1_epi32(15));
}

TBE_INLINE floats decode_vector(const char *at, tbe_dtype dtype, scaling_vectors scaling) {
    return multiply_add(_mm256_cvtepi32_ps(load_codes(at, dtype)), scaling.scale, scaling.bias);
}

/* Eight codes take no more room than a scale and a bias. */
TBE_INLINE floats decode_partial(const char *at, tbe_dtype dtype, int count,
                                 scaling_vectors scaling) {
    (void)count;
    return decode_vector(at, dtype, scaling);
}

/* For each mask of eight lanes, the numbers of its lanes in order, four bits to each. */
#define PLACE(mask, lane)                                                                          \
    (((mask) >> (lane)&1U) * (lane) << 4 * __builtin_popcount((mask) & ((1U << (lane)) - 1)))
#define ORDER(m)                                                                                   \
    (PLACE(m, 1) | PLACE(m, 2) | PLACE(m, 3) | PLACE(m, 4) | PLACE(m, 5) | PLACE(m, 6) |           \
     PLACE(m, 7))
#define ORDERS_4(m) ORDER(m), ORDER((m) + 1), ORDER((m) + 2), ORDER((m) + 3)
#define ORDERS_16(m) ORDERS_4(m), ORDERS_4((m) + 4), ORDERS_4((m) + 8), ORDERS_4((m) + 12)
#define ORDERS_64(m) ORDERS_16(m), ORDERS_16((m) + 16), ORDERS_16((m) + 32), ORDERS_16((m) + 48)
static const uint32_t lane_orders[] = {ORDERS_64(0U), ORDERS_64(64U), ORDERS_64(128U),
                                       ORDERS_64(192U)};

typedef uint32_t words __attribute__((vector_size(LANES * sizeof(uint32_t))));

/* The loads place the ids so that no shuffle has to cross between a register's halves. */
TBE_INLINE void split_ids(const char *at, words *low, words *high) {
    const __m128i_u *pairs = (const __m128i_u *)at;
    const __m256 first = _mm256_castsi256_ps(_mm256_loadu2_m128i(pairs + 2, pairs));
    const __m256 second = _mm256_castsi256_ps(_mm256_loadu2_m128i(pairs + 3, pairs + 1));
    *low = (words)_mm256_shuffle_ps(first, second, 0x88);
    *high = (words)_mm256_shuffle_ps(first, second, 0xdd);
}

TBE_INLINE uint32_t lanes_set(words flags) { return (uint32_t)_mm256_movemask_ps((__m256)flags); }

TBE_INLINE words keep_lanes(words values, uint32_t bits) {
    const __m256i order = nibbles_of(_mm256_set1_epi32((int32_t)lane_orders[bits]));
    return (words)_mm256_permutevar8x32_epi32((__m256i)values, order);
}

TBE_INLINE floats blend_first(int count, floats first, floats rest) {
    const __m256i lane_numbers = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    const __m256i is_first = _mm256_cmpgt_epi32(_mm256_set1_epi32(count), lane_numbers);
    return _mm256_blendv_ps(rest, first, _mm256_castsi256_ps(is_first));
}

TBE_INLINE float fold_lanes(floats eight) {
    const __m128 four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
    const __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

#endif
