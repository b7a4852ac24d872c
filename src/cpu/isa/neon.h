/* The vector vocabulary for aarch64's NEON. */
#ifndef TBE_CPU_ISA_NEON_H
#define TBE_CPU_ISA_NEON_H

#include <arm_neon.h>

/* A vector is two registers. One load of 16 bytes then brings a whole vector of a 16-bit type, and
 * a tile's sums take 16 of the 32 registers. */
enum { LANES = 8, USES_SECOND_LEVEL = 0 };
typedef struct floats {
    float32x4_t low;
    float32x4_t high;
} floats;

typedef struct lane_flags {
    uint32x4_t low;
    uint32x4_t high;
} lane_flags;

#include "cpu/isa/tails.h"
#include "cpu/kernels/vocabulary.h"

TBE_KNOWS_FORMATS(5);

TBE_INLINE floats broadcast(float value) {
    return (floats){vdupq_n_f32(value), vdupq_n_f32(value)};
}

TBE_INLINE floats add(floats a, floats b) {
    return (floats){vaddq_f32(a.low, b.low), vaddq_f32(a.high, b.high)};
}

TBE_INLINE floats divide(floats a, floats b) {
    return (floats){vdivq_f32(a.low, b.low), vdivq_f32(a.high, b.high)};
}

TBE_INLINE floats multiply_add(floats a, floats b, floats c) {
    return (floats){vfmaq_f32(c.low, a.low, b.low), vfmaq_f32(c.high, a.high, b.high)};
}

TBE_INLINE lane_flags takes_maximum(floats later, floats held) {
    return (lane_flags){
        vbicq_u32(vceqq_f32(held.low, held.low), vcleq_f32(later.low, held.low)),
        vbicq_u32(vceqq_f32(held.high, held.high), vcleq_f32(later.high, held.high))};
}

TBE_INLINE lane_flags same_bits(floats a, floats b) {
    return (lane_flags){vceqq_u32(vreinterpretq_u32_f32(a.low), vreinterpretq_u32_f32(b.low)),
                        vceqq_u32(vreinterpretq_u32_f32(a.high), vreinterpretq_u32_f32(b.high))};
}

TBE_INLINE floats choose(lane_flags flags, floats if_set, floats otherwise) {
    return (floats){vbslq_f32(flags.low, if_set.low, otherwise.low),
                    vbslq_f32(flags.high, if_set.high, otherwise.high)};
}

TBE_INLINE floats widen(uint8x16_t bytes, tbe_dtype dtype) {
    if (dtype == TBE_FP16) {
        const float16x8_t halves = vreinterpretq_f16_u8(bytes);
        return (floats){vcvt_f32_f16(vget_low_f16(halves)), vcvt_high_f32_f16(halves)};
    }
    const uint16x8_t halves = vreinterpretq_u16_u8(bytes);
    return (floats){vreinterpretq_f32_u32(vshll_n_u16(vget_low_u16(halves), 16)),
                    vreinterpretq_f32_u32(vshll_high_n_u16(halves, 16))};
}

/* In integers, as not every processor has the BF16 extension. Each result is in the upper half of
 * its lane. A NaN is made quiet instead, since rounding could carry its payload away. */
TBE_INLINE uint16x8_t round_to_bf16(float32x4_t values) {
    const uint32x4_t bits = vreinterpretq_u32_f32(values);
    const uint32x4_t is_odd = vandq_u32(vshrq_n_u32(bits, 16), vdupq_n_u32(1));
    const uint32x4_t rounded = vaddq_u32(bits, vaddq_u32(is_odd, vdupq_n_u32(0x7fff)));
    const uint32x4_t quiet = vorrq_u32(bits, vdupq_n_u32(0x00400000));
    return vreinterpretq_u16_u32(vbslq_u32(vceqq_f32(values, values), rounded, quiet));
}

/* The conversion to FP16 takes its rounding and its format from FPCR: see core/float_mode.h. */
TBE_INLINE uint8x16_t narrow(floats values, tbe_dtype dtype) {
    if (dtype == TBE_FP16) {
        return vreinterpretq_u8_f16(vcvt_high_f16_f32(vcvt_f16_f32(values.low), values.high));
    }
    return vreinterpretq_u8_u16(vuzp2q_u16(round_to_bf16(values.low), round_to_bf16(values.high)));
}

/* Memory is moved as bytes, which promises the compiler no alignment. */
TBE_INLINE uint8x16_t load_register(const char *at) { return vld1q_u8((const uint8_t *)at); }
TBE_INLINE void store_register(char *at, uint8x16_t bytes) { vst1q_u8((uint8_t *)at, bytes); }

TBE_INLINE floats floats_of(uint8x16_t low, uint8x16_t high) {
    return (floats){vreinterpretq_f32_u8(low), vreinterpretq_f32_u8(high)};
}

TBE_INLINE floats load_vector(const char *at, tbe_dtype dtype) {
    return dtype == TBE_FP32 ? floats_of(load_register(at), load_register(at + 16))
                             : widen(load_register(at), dtype);
}

TBE_INLINE void store_vector(char *at, tbe_dtype dtype, floats values) {
    if (dtype == TBE_FP32) {
        store_register(at, vreinterpretq_u8_f32(values.low));
        store_register(at + 16, vreinterpretq_u8_f32(values.high));
    } else {
        store_register(at, narrow(values, dtype));
    }
}

/* NEON has no intrinsic for a store that bypasses the cache, and a plain one needs no fence. */
TBE_INLINE void stream_vector(char *at, tbe_dtype dtype, floats values) {
    store_vector(at, dtype, values);
}
TBE_INLINE void finish_streaming(void) {}

/* An even number of bytes below 16. */
TBE_INLINE uint8x16_t load_bytes(const char *at, int bytes) {
    const uint8x8_t tail = vcreate_u8(load_tail(at + (bytes & 8), bytes));
    return bytes & 8 ? vcombine_u8(vld1_u8((const uint8_t *)at), tail)
                     : vcombine_u8(tail, vdup_n_u8(0));
}

TBE_INLINE void store_bytes(char *at, int bytes, uint8x16_t values) {
    const uint64x2_t words = vreinterpretq_u64_u8(values);
    if (bytes & 8) {
        vst1_u8((uint8_t *)at, vget_low_u8(values));
    }
    store_tail(at + (bytes & 8), bytes,
               bytes & 8 ? vgetq_lane_u64(words, 1) : vgetq_lane_u64(words, 0));
}

TBE_INLINE floats load_partial(const char *at, tbe_dtype dtype, int count) {
    if (dtype != TBE_FP32) {
        return widen(load_bytes(at, count * 2), dtype);
    }
    const uint8x16_t rest = load_bytes(at + (count & 4 ? 16 : 0), (count & 3) * 4);
    return count & 4 ? floats_of(load_register(at), rest) : floats_of(rest, vdupq_n_u8(0));
}

TBE_INLINE void store_partial(char *at, tbe_dtype dtype, int count, floats values) {
    if (dtype != TBE_FP32) {
        store_bytes(at, count * 2, narrow(values, dtype));
        return;
    }
    uint8x16_t rest = vreinterpretq_u8_f32(values.low);
    if (count & 4) {
        store_register(at, rest);
        at += 16;
        rest = vreinterpretq_u8_f32(values.high);
    }
    store_bytes(at, (count & 3) * 4, rest);
}

TBE_INLINE scaling_vectors load_scaling(const char *at, tbe_dtype dtype) {
    if (dtype == TBE_INT8) {
        return (scaling_vectors){broadcast(tbe_load(at, 0, TBE_FP32)),
                                 broadcast(tbe_load(at, 1, TBE_FP32))};
    }
    const float32x4_t pairs = vcvt_f32_f16(vreinterpret_f16_s32(vdup_n_s32(tbe_load_word(at))));
    return (scaling_vectors){broadcast(vgetq_lane_f32(pairs, 0)),
                             broadcast(vgetq_lane_f32(pairs, 1))};
}

TBE_INLINE floats load_codes(const char *at, tbe_dtype dtype) {
    if (dtype == TBE_INT8) {
        const uint16x8_t codes = vmovl_u8(vld1_u8((const uint8_t *)at));
        return (floats){vcvtq_f32_u32(vmovl_u16(vget_low_u16(codes))),
                        vcvtq_f32_u32(vmovl_high_u16(codes))};
    }
    static const int32_t shifts[LANES] = {0, -4, -8, -12, -16, -20, -24, -28};
    const uint32x4_t words = vreinterpretq_u32_s32(vdupq_n_s32(tbe_load_word(at)));
    const uint32x4_t nibble = vdupq_n_u32(15);
    return (floats){vcvtq_f32_u32(vandq_u32(vshlq_u32(words, vld1q_s32(shifts)), nibble)),
                    vcvtq_f32_u32(vandq_u32(vshlq_u32(words, vld1q_s32(shifts + 4)), nibble))};
}

TBE_INLINE floats decode_vector(const char *at, tbe_dtype dtype, scaling_vectors scaling) {
    return multiply_add(load_codes(at, dtype), scaling.scale, scaling.bias);
}

/* Eight codes take no more room than a scale and a bias. */
TBE_INLINE floats decode_partial(const char *at, tbe_dtype dtype, int count,
                                 scaling_vectors scaling) {
    (void)count;
    return decode_vector(at, dtype, scaling);
}

/* One register, as GCC compares longer vectors lane by lane. */
typedef uint32_t words __attribute__((vector_size(16)));

TBE_INLINE void split_ids(const char *at, words *low, words *high) {
    const uint32x4_t first = vreinterpretq_u32_u8(load_register(at));
    const uint32x4_t second = vreinterpretq_u32_u8(load_register(at + 16));
    *low = (words)vuzp1q_u32(first, second);
    *high = (words)vuzp2q_u32(first, second);
}

TBE_INLINE uint32_t lanes_set(words flags) {
    return vaddvq_u32((uint32x4_t)(flags & (words){1, 2, 4, 8}));
}

TBE_INLINE words keep_lanes(words values, uint32_t bits) {
    /* For each mask, the numbers of its lanes in order, two bits to each. */
    static const uint8_t lane_orders[] = {0, 0, 1, 4, 2, 8, 9, 36, 3, 12, 13, 52, 14, 56, 57, 228};
    const words order = ((words){0} + lane_orders[bits]) >> (words){0, 2, 4, 6} & 3;
    const words bytes = order * 0x04040404 + 0x03020100;
    return (words)vqtbl1q_u8((uint8x16_t)values, (uint8x16_t)bytes);
}

TBE_INLINE floats blend_first(int count, floats first, floats rest) {
    static const int32_t lane_numbers[LANES] = {0, 1, 2, 3, 4, 5, 6, 7};
    const int32x4_t counts = vdupq_n_s32(count);
    return (floats){
        vbslq_f32(vcltq_s32(vld1q_s32(lane_numbers), counts), first.low, rest.low),
        vbslq_f32(vcltq_s32(vld1q_s32(lane_numbers + 4), counts), first.high, rest.high)};
}

/* Not with vaddvq_f32, which adds neighbours first and so rounds differently. */
TBE_INLINE float fold_lanes(floats eight) {
    const float32x4_t four = vaddq_f32(eight.low, eight.high);
    return vpadds_f32(vadd_f32(vget_low_f32(four), vget_high_f32(four)));
}

#endif
