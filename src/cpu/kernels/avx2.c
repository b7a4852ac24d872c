/* The AVX2, FMA and F16C kernels. */
#include "cpu/kernels/avx2_vector.h"
#include "cpu/kernels/locate_rows.h"
#include "cpu/kernels/vector_bags.h"
#include "cpu/kernels/vector_scatter.h"
#include "cpu/kernels/vector_sums.h"

enum { DOT_VECTORS = TBE_DOT_LANES / LANES, PREFETCH_TERMS = 32 };

TBE_INLINE float add_lanes(const __m256 acc[DOT_VECTORS]) {
    _Static_assert(DOT_VECTORS == 4, "the tree below is written out");
    const __m256 eight =
        _mm256_add_ps(_mm256_add_ps(acc[0], acc[2]), _mm256_add_ps(acc[1], acc[3]));
    const __m128 four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
    const __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

TBE_INLINE float dot(const char *row, const char *upstream, const char *later_row, int64_t width,
                     tbe_dtype row_dtype, tbe_dtype upstream_dtype) {
    const int64_t row_step = tbe_dtype_bytes(row_dtype);
    const int64_t upstream_step = tbe_dtype_bytes(upstream_dtype);
    const __m256i lane_numbers = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    __m256 acc[DOT_VECTORS] = {0};
    for (int64_t first = 0; first < width; first += TBE_DOT_LANES) {
        prefetch_tile(later_row + first * row_step, (tile_shape){DOT_VECTORS, false, 0}, row_dtype,
                      true);
        UNROLLED
        for (int64_t v = 0; v < DOT_VECTORS; v++) {
            const int64_t column = first + v * LANES;
            const int64_t left = width - column;
            if (left >= LANES) {
                acc[v] = _mm256_fmadd_ps(
                    load_vector(row + column * row_step, row_dtype),
                    load_vector(upstream + column * upstream_step, upstream_dtype), acc[v]);
            } else if (left > 0) {
                const __m256 updated = _mm256_fmadd_ps(
                    load_partial(row + column * row_step, row_dtype, (int)left),
                    load_partial(upstream + column * upstream_step, upstream_dtype, (int)left),
                    acc[v]);
                /* Lanes past the row keep their value: adding +0 would turn a -0 into +0. */
                const __m256i is_live =
                    _mm256_cmpgt_epi32(_mm256_set1_epi32((int)left), lane_numbers);
                acc[v] = _mm256_blendv_ps(acc[v], updated, _mm256_castsi256_ps(is_live));
            }
        }
    }
    return add_lanes(acc);
}

TBE_INLINE void dot_rows_as(tbe_dot_job job, tbe_dtype row_dtype, tbe_dtype upstream_dtype) {
    for (int32_t i = 0; i < job.count; i++) {
        job.results[i] = dot(job.rows[i], job.upstream[i], job.rows[i + PREFETCH_TERMS], job.width,
                             row_dtype, upstream_dtype);
    }
}

TBE_INLINE void dot_rows_of(const tbe_dot_job *job, tbe_dtype row_dtype) {
    if (job->upstream_dtype == TBE_FP16) {
        dot_rows_as(*job, row_dtype, TBE_FP16);
    } else if (job->upstream_dtype == TBE_BF16) {
        dot_rows_as(*job, row_dtype, TBE_BF16);
    } else {
        dot_rows_as(*job, row_dtype, TBE_FP32);
    }
}

void tbe_avx2_dot_rows(const tbe_dot_job *job) {
    if (job->row_dtype == TBE_FP16) {
        dot_rows_of(job, TBE_FP16);
    } else if (job->row_dtype == TBE_BF16) {
        dot_rows_of(job, TBE_BF16);
    } else {
        dot_rows_of(job, TBE_FP32);
    }
}

const tbe_kernels tbe_avx2_kernels = {locate_rows,  sum_rows,          sum_bags,
                                      scatter_rows, tbe_avx2_dot_rows, tbe_avx2_update_rows};
