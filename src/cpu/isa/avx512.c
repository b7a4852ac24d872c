/* The AVX-512 kernels. Arithmetic bounds a sum of cached rows and an update, and these take half
 * the instructions for it. Narrow rows and dot products go to AVX2's. */
#include "cpu/isa/avx512.h"
#include "cpu/isa/sets.h"
#include "cpu/kernels/convert_row.h"
#include "cpu/kernels/drop_padding.h"
#include "cpu/kernels/locate_rows.h"
#include "cpu/kernels/update_rows.h"
#include "cpu/kernels/vector_bags.h"
#include "cpu/kernels/vector_maxima.h"
#include "cpu/kernels/vector_scatter.h"
#include "cpu/kernels/vector_sums.h"
#include "cpu/kernels/vector_won_sums.h"

/* A masked move of a short row reaches into the next cache line, and pays for it. */
static void sum_rows_by_width(const tbe_sum_job *job) {
    (job->width <= LANES / 2 ? tbe_avx2_kernels.sum_rows : sum_rows)(job);
}

static int64_t sum_bags_by_width(const tbe_bag_job *job) {
    return (job->table->width < LANES ? tbe_avx2_kernels.sum_bags : sum_bags)(job);
}

static int64_t max_bags_by_width(const tbe_bag_job *job) {
    return (job->table->width < LANES ? tbe_avx2_kernels.max_bags : max_bags)(job);
}

static void find_winners_by_width(const tbe_bag_job *job) {
    (job->table->width < LANES ? tbe_avx2_kernels.find_winners : find_winners)(job);
}

static void sum_won_rows_by_width(const tbe_sum_job *job) {
    (job->width <= LANES / 2 ? tbe_avx2_kernels.sum_won_rows : sum_won_rows)(job);
}

static void scatter_rows_by_width(const tbe_scatter_job *job) {
    (job->width % LANES ? tbe_avx2_kernels.scatter_rows : scatter_rows)(job);
}

static void dot_rows(const tbe_dot_job *job) { tbe_avx2_kernels.dot_rows(job); }

static void update_rows_by_width(const tbe_update_job *job) {
    (job->width < LANES ? tbe_avx2_kernels.update_rows : update_rows)(job);
}

static float square_rows_by_width(const tbe_square_job *job) {
    return (job->width < LANES ? tbe_avx2_kernels.square_rows : square_rows)(job);
}

const tbe_kernels tbe_avx512_kernels = {
    locate_rows,       sum_rows_by_width,     drop_padding,          sum_bags_by_width,
    max_bags_by_width, find_winners_by_width, sum_won_rows_by_width, scatter_rows_by_width,
    dot_rows,          update_rows_by_width,  square_rows_by_width,  largest_magnitude,
    first_misfit,      quantise_row,          USES_SECOND_LEVEL};
