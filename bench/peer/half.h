/* FP16 on the host, as far as the comparison needs it. */
#ifndef BENCH_PEER_HALF_H
#define BENCH_PEER_HALF_H

#include <math.h>
#include <stdint.h>

typedef uint16_t half_bits;

enum { HALF_ONE = 0x3c00, HALF_TWO = 0x4000, HALF_MINUS_ONE = 0xbc00 };

/* An infinity also gives NaN. */
static inline double half_value(half_bits bits) {
    const int exponent = bits >> 10 & 31;
    const int fraction = bits & 1023;
    const double size = exponent == 31  ? NAN
                        : exponent == 0 ? ldexp(fraction, -24)
                                        : ldexp(1024 + fraction, exponent - 25);
    return bits >> 15 ? -size : size;
}

#endif
