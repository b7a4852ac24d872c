/* The update kernel for AVX2. */
#include "cpu/kernels/avx2_vector.h"

TBE_INLINE void load_tile(const char *row, int64_t column, int64_t count, tbe_dtype dtype,
                          float *tile) {
    const int64_t element = tbe_dtype_bytes(dtype);
    const char *source = row + column * element;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        _mm256_storeu_ps(tile + i, load_vector(source + i * element, dtype));
    }
    if (i < count) { /* a tile is whole vectors */
        _mm256_storeu_ps(tile + i, load_partial(source + i * element, dtype, (int)(count - i)));
    }
}

TBE_INLINE void store_tile(char *row, int64_t column, int64_t count, tbe_dtype dtype,
                           const float *tile) {
    const int64_t element = tbe_dtype_bytes(dtype);
    char *target = row + column * element;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        store_vector(target + i * element, dtype, _mm256_loadu_ps(tile + i));
    }
    if (i < count) {
        store_partial(target + i * element, dtype, (int)(count - i), _mm256_loadu_ps(tile + i));
    }
}

#include "cpu/kernels/update_rows.h"

void tbe_avx2_update_rows(const tbe_update_job *job) { update_rows(job); }
