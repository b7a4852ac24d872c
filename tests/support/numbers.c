#include "support/numbers.h"

#include <math.h>
#include <string.h>

static const struct {
    int fraction_bits;
    int max_exponent;
} formats[] = {[TBE_FP32] = {23, 127}, [TBE_FP16] = {10, 15}, [TBE_BF16] = {7, 127}};

int64_t element_bytes(tbe_dtype dtype) { return dtype == TBE_FP32 ? 4 : 2; }

/* The fields of FP64. With ldexp and ilogb in their place, this file takes half of a case's time.
 */
enum { FP64_FRACTION_BITS = 52, FP64_BIAS = 1023, FP64_EXPONENT_MASK = 0x7ff };

/* For the exponents of FP64's normal numbers. */
static double power_of_two(int exponent) {
    const uint64_t bits = (uint64_t)(exponent + FP64_BIAS) << FP64_FRACTION_BITS;
    double power;
    memcpy(&power, &bits, sizeof power);
    return power;
}

double largest_finite(tbe_dtype dtype) {
    return (2.0 - power_of_two(-formats[dtype].fraction_bits)) *
           power_of_two(formats[dtype].max_exponent);
}

/* Subnormals and zero count as having the smallest normal exponent. */
static int exponent_of(tbe_dtype dtype, double value) {
    const int lowest = 1 - formats[dtype].max_exponent;
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    const int exponent = (int)(bits >> FP64_FRACTION_BITS & FP64_EXPONENT_MASK) - FP64_BIAS;
    return exponent < lowest ? lowest : exponent;
}

double spacing_at(tbe_dtype dtype, double value) {
    return power_of_two(exponent_of(dtype, value) - formats[dtype].fraction_bits);
}

double round_to(tbe_dtype dtype, double value) {
    if (!isfinite(value)) {
        return value;
    }
    const double spacing = spacing_at(dtype, value);
    const double rounded = rint(value / spacing) * spacing;
    return fabs(rounded) > largest_finite(dtype) ? copysign(INFINITY, value) : rounded;
}

static double decode_16_bits(tbe_dtype dtype, int bits) {
    const int fraction_bits = formats[dtype].fraction_bits;
    const int one = 1 << fraction_bits;
    const int bias = formats[dtype].max_exponent;
    const int field = (bits & 0x7fff) >> fraction_bits;
    const int fraction = bits & (one - 1);
    double magnitude = fraction ? NAN : INFINITY;
    if (field <= 2 * bias) {
        magnitude = field ? (one + fraction) * power_of_two(field - bias - fraction_bits)
                          : fraction * power_of_two(1 - bias - fraction_bits);
    }
    return copysign(magnitude, (int16_t)bits);
}

static uint16_t encode_16_bits(tbe_dtype dtype, double value) {
    const int one = 1 << formats[dtype].fraction_bits;
    const int bias = formats[dtype].max_exponent;
    const double magnitude = fabs(round_to(dtype, value));
    int bits = (2 * bias + 1) * one + (isnan(value) ? one / 2 : 0);
    if (isfinite(magnitude)) {
        bits = (exponent_of(dtype, magnitude) + bias - 1) * one +
               (int)(magnitude / spacing_at(dtype, magnitude));
    }
    return (uint16_t)(bits + (signbit(value) ? 0x8000 : 0));
}

double get_element(const void *data, tbe_dtype dtype, int64_t index) {
    const char *at = (const char *)data + index * element_bytes(dtype);
    if (dtype == TBE_FP32) {
        float value;
        memcpy(&value, at, sizeof value);
        return value;
    }
    uint16_t bits;
    memcpy(&bits, at, sizeof bits);
    return decode_16_bits(dtype, bits);
}

void set_element(void *data, tbe_dtype dtype, int64_t index, double value) {
    char *at = (char *)data + index * element_bytes(dtype);
    if (dtype == TBE_FP32) {
        const float single = (float)value;
        memcpy(at, &single, sizeof single);
    } else {
        const uint16_t bits = encode_16_bits(dtype, value);
        memcpy(at, &bits, sizeof bits);
    }
}

bool same_number(double a, double b) {
    return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}
