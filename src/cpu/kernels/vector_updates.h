/* update_rows and square_rows, with a vector for a piece. It needs fold_lanes: see vector_dots.h.
 */
#ifndef TBE_CPU_KERNELS_VECTOR_UPDATES_H
#define TBE_CPU_KERNELS_VECTOR_UPDATES_H

#include "cpu/kernels/kernels.h"

enum { PIECE = LANES };

TBE_INLINE floats load_some(const char *row, int64_t column, int count, tbe_dtype dtype) {
    const char *source = row + column * tbe_dtype_bytes(dtype);
    return count == LANES ? load_vector(source, dtype) : load_partial(source, dtype, count);
}

TBE_INLINE void load_piece(const char *row, int64_t column, int count, tbe_dtype dtype,
                           float *values) {
    const floats loaded = dtype == TBE_FP32   ? load_some(row, column, count, TBE_FP32)
                          : dtype == TBE_FP16 ? load_some(row, column, count, TBE_FP16)
                                              : load_some(row, column, count, TBE_BF16);
    memcpy(values, &loaded, sizeof loaded);
}

TBE_INLINE floats vector_of(const float *values) {
    floats vector;
    memcpy(&vector, values, sizeof vector);
    return vector;
}

TBE_INLINE void store_piece(char *row, int64_t column, int count, tbe_dtype dtype,
                            const float *values) {
    char *target = row + column * tbe_dtype_bytes(dtype);
    if (count == LANES) {
        store_vector(target, dtype, vector_of(values));
    } else {
        store_partial(target, dtype, count, vector_of(values));
    }
}

TBE_INLINE float fold_piece(const float *values) { return fold_lanes(vector_of(values)); }

#include "cpu/kernels/update_rows.h"

#endif
