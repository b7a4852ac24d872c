/* update_rows, with its conversions done by vectors of any length. */
#ifndef TBE_CPU_KERNELS_VECTOR_UPDATES_H
#define TBE_CPU_KERNELS_VECTOR_UPDATES_H

#include "cpu/kernels/kernels.h"

/* `values` has room for whole vectors. */
TBE_INLINE void load_floats(const char *row, int64_t column, int64_t count, tbe_dtype dtype,
                            float *values) {
    const int64_t element = tbe_dtype_bytes(dtype);
    const char *source = row + column * element;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        store_vector((char *)(values + i), TBE_FP32, load_vector(source + i * element, dtype));
    }
    if (i < count) {
        store_vector((char *)(values + i), TBE_FP32,
                     load_partial(source + i * element, dtype, (int)(count - i)));
    }
}

TBE_INLINE void store_floats(char *row, int64_t column, int64_t count, tbe_dtype dtype,
                             const float *values) {
    const int64_t element = tbe_dtype_bytes(dtype);
    char *target = row + column * element;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        store_vector(target + i * element, dtype,
                     load_vector((const char *)(values + i), TBE_FP32));
    }
    if (i < count) {
        store_partial(target + i * element, dtype, (int)(count - i),
                      load_vector((const char *)(values + i), TBE_FP32));
    }
}

#include "cpu/kernels/update_rows.h"

#endif
