#include "support/numbers.h"

#include <math.h>
#include <string.h>

static const struct {
    int fraction_bits;
    int max_exponent;
} formats[] = {[TBE_FP32] = {23, 127}, [TBE_FP16] = {10, 15}, [TBE_BF16] = {7, 127}};

int64_t element_bytes(tbe_dtype dtype) { return dtype == TBE_FP32 ? 4 : 2; }

double largest_finite(tbe_dtype dtype) {
    return ldexp(2.0 - ldexp(1.0, -formats[dtype].fraction_bits), formats[dtype].max_exponent);
}

/* Subnormals and zero count as having the smallest normal exponent. */
static int exponent_of(tbe_dtype dtype, double value) {
    const int lowest = 1 - formats[dtype].max_exponent;
    const int exponent = value == 0 ? lowest : ilogb(value);
    return exponent < lowest ? lowest : exponent;
}

double spacing_at(tbe_dtype dtype, double value) {
    return ldexp(1.0, exponent_of(dtype, value) - formats[dtype].fraction_bits);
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
    const int one = 1 << formats[dtype].fraction_bits;
    const int bias = formats[dtype].max_exponent;
    const int field = (bits & 0x7fff) / one;
    const int fraction = bits % one;
    double magnitude = fraction ? NAN : INFINITY;
    if (field <= 2 * bias) {
        magnitude = field ? ldexp(one + fraction, field - bias) : ldexp(fraction, 1 - bias);
    }
    return (bits & 0x8000 ? -magnitude : magnitude) / one;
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
