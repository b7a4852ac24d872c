/* The optimizers' arithmetic, for one weight. Every back end calls these, and none is fused, so all
 * give the same bits. Masks stand in for branches, so that compilers vectorise loops over them.
 * Compiles as C and as CUDA. */
#ifndef TBE_CORE_UPDATE_RULE_H
#define TBE_CORE_UPDATE_RULE_H

#include "core/random.h"
#include "tbe/optimizer.h"

/* Row-wise Adagrad adds column c's square to partial sum c % TBE_SQUARE_LANES, and then the upper
 * half of those to the lower until one is left. Changing this changes results. */
enum { TBE_SQUARE_LANES = 128 };

/* A checked tbe_optimizer's settings, with their defaults. */
typedef struct tbe_settings {
    tbe_algorithm algorithm;
    tbe_rounding rounding;
    uint64_t seed;
    double learning_rate;
    double epsilon;
    double beta1;
    double beta2;
    double weight_decay;
} tbe_settings;

/* What is the same for every weight in one step. */
typedef struct tbe_rule {
    tbe_algorithm algorithm;
    tbe_rounding rounding;
    uint32_t keys[2];
    float scale; /* of the gradient */
    float rate;  /* with AdamW's first bias correction */
    float epsilon;
    float decay;
    float mean_gain;
    float beta2;
    float square_gain;
    float root_correction;
} tbe_rule;

/* By squaring, as a maths library's pow differs between platforms. */
TBE_INLINE double tbe_power(double base, uint64_t exponent) {
    double result = 1;
    for (; exponent != 0; exponent >>= 1) {
        result *= exponent & 1 ? base : 1;
        base *= base;
    }
    return result;
}

/* `step` counts from 1. */
TBE_INLINE tbe_rule tbe_rule_at(const tbe_settings *settings, uint64_t step, float scale) {
    /* No table has this index, so initial values with the same seed are unrelated. */
    const tbe_philox_block block = tbe_philox(settings->seed, UINT64_MAX, step);
    const tbe_rule rule = {
        settings->algorithm,
        settings->rounding,
        {block.word[0], block.word[1]},
        scale,
        (float)(settings->learning_rate / (1 - tbe_power(settings->beta1, step))),
        (float)settings->epsilon,
        (float)(1 - settings->learning_rate * settings->weight_decay),
        (float)(1 - settings->beta1),
        (float)settings->beta2,
        (float)(1 - settings->beta2),
        (float)(1 / sqrt(1 - tbe_power(settings->beta2, step)))};
    return rule;
}

TBE_INLINE bool tbe_skips_step(float scale) {
    return (tbe_float_bits(scale) & TBE_FP32_MAGNITUDE) == 0;
}

/* Below 2^48, the squares of the widest row add up to a finite sum. */
TBE_INLINE bool tbe_is_usable_gradient(tbe_algorithm algorithm, float scaled) {
    const uint32_t two_to_48 = (127U + 48U) << 23;
    return (tbe_float_bits(scaled) & TBE_FP32_MAGNITUDE) <
           (algorithm == TBE_SGD ? TBE_FP32_INFINITY : two_to_48);
}

TBE_INLINE uint32_t tbe_mask(bool condition) { return 0U - (uint32_t)condition; }

/* An untouched weight's moments would decay into the subnormals and stay there, where processors
 * are many times slower. So they become zero below 2^-110. */
TBE_INLINE float tbe_flush_tiny(float value) {
    const uint32_t bits = tbe_float_bits(value);
    return tbe_bits_float(bits &
                          tbe_mask((int32_t)(bits & TBE_FP32_MAGNITUDE) >= (127 - 110) << 23));
}

/* In these, `gradient` is scaled already. */
TBE_INLINE float tbe_descend(float weight, float rate, float gradient) {
    return weight - rate * gradient;
}

TBE_INLINE float tbe_adagrad(const tbe_rule *rule, float weight, float gradient, float *square) {
    *square += gradient * gradient;
    return tbe_descend(weight, rule->rate, gradient / (sqrtf(*square) + rule->epsilon));
}

TBE_INLINE float tbe_adamw(const tbe_rule *rule, float weight, float gradient, float *mean,
                           float *square) {
    *mean = tbe_flush_tiny(*mean + (gradient - *mean) * rule->mean_gain);
    *square = tbe_flush_tiny(*square * rule->beta2 + gradient * gradient * rule->square_gain);
    return tbe_descend(weight * rule->decay, rule->rate,
                       *mean / (sqrtf(*square) * rule->root_correction + rule->epsilon));
}

TBE_INLINE float tbe_raise_row_square(float square, float sum_of_squares, int64_t width) {
    return square + sum_of_squares / (float)width;
}

/* What row-wise Adagrad divides a row's gradient by. */
TBE_INLINE float tbe_row_divisor(const tbe_rule *rule, float square) {
    return sqrtf(square) + rule->epsilon;
}

/* 16 random bits, from a permutation of the elements' indices that is keyed anew at each step. Two
 * multiplications cost a fraction of Philox's twenty; the constants are Wellons's "lowbias32". */
TBE_INLINE uint32_t tbe_noise(const tbe_rule *rule, uint32_t element) {
    uint32_t x = element + rule->keys[0];
    x = (x ^ (x >> 16)) * 0x7feb352dU + rule->keys[1];
    return (x ^ (x >> 15)) * 0x846ca68bU >> 16;
}

/* Adds noise below the last place that `dtype` keeps, and cuts off the rest. */
TBE_INLINE uint32_t tbe_round_by_noise(int32_t magnitude, tbe_dtype dtype, uint32_t noise) {
    if (dtype == TBE_BF16) {
        return ((uint32_t)magnitude + noise) & 0xffff0000U;
    }
    /* FP16's subnormals lie as far apart as its lowest normal values, so they are rounded there. */
    const int32_t lowest_normal = (int32_t)(TBE_FP16_REBIAS + (1U << 23));
    const float lift =
        tbe_bits_float(tbe_mask(magnitude < lowest_normal) & (uint32_t)lowest_normal);
    const uint32_t lifted = tbe_float_bits(tbe_bits_float((uint32_t)magnitude) + lift);
    return tbe_float_bits(tbe_bits_float((lifted + (noise >> 3)) & 0xffffe000U) - lift);
}

/* Prepares a weight for a store to 16 bits, which rounds to nearest. A finite one stays finite. */
TBE_INLINE float tbe_narrow_weight(float weight, tbe_dtype dtype, tbe_rounding rounding,
                                   uint32_t noise) {
    const int32_t largest = dtype == TBE_FP16 ? 0x477fe000 : 0x7f7f0000;
    const uint32_t bits = tbe_float_bits(weight);
    const int32_t magnitude = (int32_t)(bits & TBE_FP32_MAGNITUDE);
    const int32_t capped = magnitude < largest ? magnitude : largest;
    const uint32_t kept = rounding == TBE_ROUND_STOCHASTIC
                              ? tbe_round_by_noise(capped, dtype, noise)
                              : (uint32_t)capped;
    const uint32_t change = (uint32_t)magnitude ^ kept;
    return tbe_bits_float(bits ^ (change & tbe_mask(magnitude < (int32_t)TBE_FP32_INFINITY)));
}

#endif
