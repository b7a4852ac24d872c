/* The element types by their definitions, in FP64. Nothing here comes from the library. */
#ifndef TESTS_SUPPORT_NUMBERS_H
#define TESTS_SUPPORT_NUMBERS_H

#include "support/testing.h"

int64_t element_bytes(tbe_dtype dtype);
double largest_finite(tbe_dtype dtype);

/* The distance between the type's values around `value`. */
double spacing_at(tbe_dtype dtype, double value);

/* To nearest, ties to even; infinite past the type's range. */
double round_to(tbe_dtype dtype, double value);

double get_element(const void *data, tbe_dtype dtype, int64_t index);
void set_element(void *data, tbe_dtype dtype, int64_t index, double value);

/* Equal with the same sign of zero, or both NaN. */
bool same_number(double a, double b);

#endif
