/* Philox4x32-10 (Salmon et al., 2011), and the formulas that turn its words into initial values.
 * They use only operations that IEEE 754 defines exactly: a maths library's log and sine differ
 * between platforms in the last bit. Compiles as C and as CUDA. */
#ifndef TBE_CORE_RANDOM_H
#define TBE_CORE_RANDOM_H

#include <math.h>

#include "core/formats.h"

/* The smallest radius input is 2^-24, so no standard normal value passes sqrt(48 ln 2) = 5.77. */
#define TBE_NORMAL_BOUND 5.8F
#define TBE_TWO_TO_MINUS_24 (1.0F / 16777216.0F)

enum { TBE_PHILOX_WORDS = 4 };

typedef struct tbe_philox_block {
    uint32_t word[TBE_PHILOX_WORDS];
} tbe_philox_block;

/* A value is shift + scale * x, where x is uniform in [0, 1) or standard normal. */
typedef struct tbe_distribution {
    uint64_t seed;
    float shift;
    float scale;
    bool is_normal;
} tbe_distribution;

/* The words that cuRAND gives after curand_init(seed, subsequence, 4 * block). */
TBE_INLINE tbe_philox_block tbe_philox(uint64_t seed, uint64_t subsequence, uint64_t block) {
    uint32_t a = (uint32_t)block;
    uint32_t b = (uint32_t)(block >> 32);
    uint32_t c = (uint32_t)subsequence;
    uint32_t d = (uint32_t)(subsequence >> 32);
    for (uint32_t round = 0; round < 10; round++) {
        const uint64_t from_a = (uint64_t)a * 0xD2511F53U;
        const uint64_t from_c = (uint64_t)c * 0xCD9E8D57U;
        a = (uint32_t)(from_c >> 32) ^ b ^ ((uint32_t)seed + round * 0x9E3779B9U);
        b = (uint32_t)from_c;
        c = (uint32_t)(from_a >> 32) ^ d ^ ((uint32_t)(seed >> 32) + round * 0xBB67AE85U);
        d = (uint32_t)from_a;
    }
    const tbe_philox_block result = {{a, b, c, d}};
    return result;
}

TBE_INLINE float tbe_unit_interval(uint32_t word) {
    return (float)(int32_t)(word >> 8) * TBE_TWO_TO_MINUS_24;
}

/* ln x for a normal, positive x: split off a power of two, then sum the series of 2 atanh. */
TBE_INLINE float tbe_log(float x) {
    const uint32_t root_half = 0x3f3504f3U;
    const uint32_t shifted = tbe_float_bits(x) + (0x3f800000U - root_half);
    const float exponent = (float)((int32_t)(shifted >> 23) - 127);
    const float near_one = tbe_bits_float((shifted & 0x007fffffU) + root_half);
    const float s = (near_one - 1.0F) / (near_one + 1.0F);
    const float q = s * s;
    const float series = 1.0F + q * (1.0F / 3 + q * (1.0F / 5 + q * (1.0F / 7 + q * (1.0F / 9))));
    return exponent * 0.693147181F + 2.0F * s * series;
}

/* Box-Muller. The angle's top two bits choose a quarter turn, which keeps the series short. */
TBE_INLINE void tbe_normal_pair(uint32_t radius_word, uint32_t angle_word, float pair[2]) {
    const float radius = sqrtf(-2.0F * tbe_log(1.0F - tbe_unit_interval(radius_word)));
    const float x = (tbe_unit_interval(angle_word << 2) - 0.5F) * 1.57079633F;
    const float q = x * x;
    const float sine =
        x * (1.0F - q * (1.0F / 6 - q * (1.0F / 120 - q * (1.0F / 5040 - q * (1.0F / 362880)))));
    const float cosine =
        1.0F - q * (1.0F / 2 - q * (1.0F / 24 - q * (1.0F / 720 - q * (1.0F / 40320))));
    const float turned[4] = {cosine, -sine, -cosine, sine};
    const uint32_t quarter = angle_word >> 30;
    pair[0] = radius * turned[quarter];
    pair[1] = radius * turned[(quarter + 3) & 3];
}

/* The four values that one Philox block stands for. */
TBE_INLINE void tbe_random_values(const tbe_distribution *distribution, tbe_philox_block block,
                                  float values[TBE_PHILOX_WORDS]) {
    if (distribution->is_normal) {
        tbe_normal_pair(block.word[0], block.word[1], values);
        tbe_normal_pair(block.word[2], block.word[3], values + 2);
    }
    for (int i = 0; i < TBE_PHILOX_WORDS; i++) {
        const float x = distribution->is_normal ? values[i] : tbe_unit_interval(block.word[i]);
        values[i] = distribution->shift + distribution->scale * x;
    }
}

#endif
