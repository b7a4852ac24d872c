/* The kernels for aarch64's NEON. */
#include "cpu/isa/neon.h"
#include "cpu/isa/sets.h"
#include "cpu/kernels/convert_row.h"
#include "cpu/kernels/drop_padding.h"
#include "cpu/kernels/largest_magnitude.h"
#include "cpu/kernels/locate_rows.h"
#include "cpu/kernels/update_rows.h"
#include "cpu/kernels/vector_bags.h"
#include "cpu/kernels/vector_dots.h"
#include "cpu/kernels/vector_maxima.h"
#include "cpu/kernels/vector_scatter.h"
#include "cpu/kernels/vector_sums.h"
#include "cpu/kernels/vector_won_sums.h"

const tbe_kernels tbe_neon_kernels = {
    locate_rows,  sum_rows,          drop_padding, sum_bags,     max_bags,
    find_winners, sum_won_rows,      scatter_rows, dot_rows,     update_rows,
    square_rows,  largest_magnitude, first_misfit, quantise_row, USES_SECOND_LEVEL};
