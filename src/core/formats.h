/* The element types' sizes, ranges and scalar conversions. Compiles as C and as CUDA. */
#ifndef TBE_CORE_FORMATS_H
#define TBE_CORE_FORMATS_H

#include <string.h>

#include "core/compiler.h"
#include "tbe/tbe.h"

#define TBE_FP32_INFINITY 0x7f800000U
#define TBE_FP32_MAGNITUDE 0x7fffffffU
/* The difference between the FP32 and FP16 exponent biases, in the FP32 exponent's place. */
#define TBE_FP16_REBIAS ((127U - 15U) << 23)

TBE_INLINE int64_t tbe_dtype_bytes(tbe_dtype dtype) { return dtype == TBE_FP32 ? 4 : 2; }

TBE_INLINE const char *tbe_dtype_name(tbe_dtype dtype) {
    return dtype == TBE_FP32 ? "FP32" : dtype == TBE_FP16 ? "FP16" : "BF16";
}

TBE_INLINE uint32_t tbe_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

TBE_INLINE float tbe_bits_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The bits of the smallest FP32 magnitude that is infinite once rounded to `dtype`. */
TBE_INLINE uint32_t tbe_overflow_bits(tbe_dtype dtype) {
    return dtype == TBE_FP16 ? 0x477ff000U : dtype == TBE_BF16 ? 0x7f7f8000U : TBE_FP32_INFINITY;
}

/* Whether `value` is finite and stays so in `dtype`. */
TBE_INLINE bool tbe_fits(float value, tbe_dtype dtype) {
    return (tbe_float_bits(value) & TBE_FP32_MAGNITUDE) < tbe_overflow_bits(dtype);
}

/* Whether a finite `value` would become infinite in `dtype`. */
TBE_INLINE bool tbe_overflows(float value, tbe_dtype dtype) {
    return tbe_fits(value, TBE_FP32) && !tbe_fits(value, dtype);
}

TBE_INLINE bool tbe_can_overflow(tbe_dtype source, tbe_dtype target) {
    return tbe_overflow_bits(target) < tbe_overflow_bits(source);
}

/* Masks in place of branches, so that compilers vectorise the loops that call this. */
TBE_INLINE float tbe_fp16_to_float(uint16_t narrow) {
    const uint32_t magnitude = narrow & 0x7fffU;
    const uint32_t is_subnormal = 0U - (uint32_t)(magnitude < 0x0400U);
    const uint32_t is_special = 0U - (uint32_t)(magnitude >= 0x7c00U);
    const uint32_t subnormal = tbe_float_bits((float)(int32_t)magnitude * (1.0F / 16777216.0F));
    const uint32_t normal =
        ((magnitude << 13) + TBE_FP16_REBIAS) | (is_special & TBE_FP32_INFINITY);
    const uint32_t sign = (narrow & 0x8000U) << 16;
    return tbe_bits_float(sign | (is_subnormal & subnormal) | (~is_subnormal & normal));
}

TBE_INLINE uint16_t tbe_float_to_fp16(float value) {
    const uint32_t bits = tbe_float_bits(value);
    const uint32_t magnitude = bits & TBE_FP32_MAGNITUDE;
    uint32_t narrow;
    if (magnitude > TBE_FP32_INFINITY) {
        narrow = 0x7e00U | ((magnitude >> 13) & 0x03ffU);
    } else if (magnitude >= tbe_overflow_bits(TBE_FP16)) {
        narrow = 0x7c00U;
    } else if (magnitude >= TBE_FP16_REBIAS + (1U << 23)) {
        narrow = (magnitude - TBE_FP16_REBIAS + 0x0fffU + ((magnitude >> 13) & 1U)) >> 13;
    } else {
        /* Next to 0.5, FP32 values lie 2^-24 apart, as FP16 subnormals do: the addition rounds. */
        narrow = tbe_float_bits(tbe_bits_float(magnitude) + 0.5F) - tbe_float_bits(0.5F);
    }
    return (uint16_t)(((bits >> 16) & 0x8000U) | narrow);
}

TBE_INLINE float tbe_bf16_to_float(uint16_t narrow) {
    return tbe_bits_float((uint32_t)narrow << 16);
}

TBE_INLINE uint16_t tbe_float_to_bf16(float value) {
    const uint32_t bits = tbe_float_bits(value);
    if ((bits & TBE_FP32_MAGNITUDE) > TBE_FP32_INFINITY) {
        return (uint16_t)((bits >> 16) | 0x0040U); /* rounding could carry a NaN into infinity */
    }
    return (uint16_t)((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}

/* Element `column` of a row at any alignment. */
TBE_INLINE float tbe_load(const char *row, int64_t column, tbe_dtype dtype) {
    if (dtype == TBE_FP32) {
        float value;
        memcpy(&value, row + column * 4, sizeof value);
        return value;
    }
    uint16_t narrow;
    memcpy(&narrow, row + column * 2, sizeof narrow);
    return dtype == TBE_FP16 ? tbe_fp16_to_float(narrow) : tbe_bf16_to_float(narrow);
}

TBE_INLINE void tbe_store(char *row, int64_t column, tbe_dtype dtype, float value) {
    if (dtype == TBE_FP32) {
        memcpy(row + column * 4, &value, sizeof value);
        return;
    }
    const uint16_t narrow = dtype == TBE_FP16 ? tbe_float_to_fp16(value) : tbe_float_to_bf16(value);
    memcpy(row + column * 2, &narrow, sizeof narrow);
}

#endif
