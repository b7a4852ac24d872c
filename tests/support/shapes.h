/* verify() for problems of one more table with equal, weighted bags. */
#ifndef TESTS_SUPPORT_SHAPES_H
#define TESTS_SUPPORT_SHAPES_H

#include "support/fixture.h"

typedef struct shape {
    int64_t rows;
    int64_t width;
    int64_t batch;
    int64_t length;
} shape;

void verify_shape(shape s, problem p, tbe_pooling pooling);

/* Each shape, with one of its sizes also one lower and one higher. */
void verify_around(const shape *shapes, int64_t count, shape step);

#endif
