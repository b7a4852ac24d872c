/* A gradient that is never stored: its micro-batches, a bound on it, and its norms. Compiles as C
 * and as CUDA. */
#ifndef TBE_CORE_MICRO_BATCHES_H
#define TBE_CORE_MICRO_BATCHES_H

#include "core/indexing.h"
#include "core/update_rule.h"

/* A tbe_micro_batch, checked as a backward's arguments are. */
typedef struct tbe_source {
    tbe_lookup lookup;
    tbe_matrix upstream;
} tbe_source;

/* A row's gradient is each source's own sum for it, added up in order. There is at least one
 * source, and all have one upstream type. */
typedef struct tbe_sources {
    const tbe_source *each;
    int64_t count;
    int64_t num_ids; /* in total */
    int64_t num_bags;
} tbe_sources;

/* Nearly always true, and the rows' sums then need no check. The two magnitudes are the largest of
 * the upstream gradient and of the terms' factors. Doubling leaves room for every rounding. */
TBE_INLINE bool tbe_bound_is_usable(tbe_algorithm algorithm, float upstream, float factor,
                                    int64_t num_ids, float scale) {
    const float bound = (float)(2.0 * upstream * factor * (double)num_ids);
    return tbe_is_usable_gradient(algorithm, bound * scale);
}

enum { TBE_EXPONENTS = 256 };

/* The rows' sums of squares, added exactly, so that their order cannot matter. The fields have the
 * types that CUDA's atomics take, and are zero at first. */
typedef struct tbe_norm_tally {
    unsigned long long significands[TBE_EXPONENTS]; /* their total for each biased exponent */
    unsigned int largest;                           /* the bits of a magnitude, or of a NaN */
} tbe_norm_tally;

TBE_INLINE int tbe_exponent_of(float value) { return (int)(tbe_magnitude_bits(value) >> 23); }

TBE_INLINE uint32_t tbe_significand_of(float value) {
    return (tbe_float_bits(value) & 0x007fffffU) | (tbe_exponent_of(value) != 0 ? 1U << 23 : 0);
}

/* An infinite sum counts as 2^128, and so comes out infinite again. An infinite scale makes NaN of
 * any zero, as in a dense gradient. */
TBE_INLINE tbe_norms tbe_tallied_norms(const tbe_norm_tally *tally, float scale) {
    if (tally->largest > TBE_FP32_INFINITY || !tbe_fits(scale, TBE_FP32)) {
        const tbe_norms both_nan = {tbe_bits_float(0x7fc00000U), tbe_bits_float(0x7fc00000U)};
        return both_nan;
    }
    double total = 0;
    double unit = 0x1p-149; /* of the subnormals, and of the lowest normal values too */
    for (int exponent = 0; exponent < TBE_EXPONENTS; exponent++) {
        total += (double)tally->significands[exponent] * unit;
        unit *= exponent > 0 ? 2 : 1;
    }
    const tbe_norms norms = {sqrtf((float)total), tbe_bits_float(tally->largest)};
    return norms;
}

#endif
