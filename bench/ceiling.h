/* The forward's ceiling: a loop that loads one word from each cache line that the batch names, and
 * fills the same output. It checks nothing and does no arithmetic. Which way of doing that is
 * fastest depends on the shape and the machine, so the benchmark tries them all. */
#ifndef BENCH_CEILING_H
#define BENCH_CEILING_H

#include "model.h"

enum { CEILING_ORDERS = 3, CEILING_DISTANCES = 6, CEILING_STORES = 3 };
enum { CEILING_VARIANTS = CEILING_ORDERS * CEILING_DISTANCES * CEILING_STORES };

typedef struct ceiling_table {
    const char *rows;
    int64_t row_bytes;
    int64_t output_byte;
    int64_t output_bytes;
} ceiling_table;

/* On x86-64 this needs AVX2. */
void run_ceiling(const feed *f, const ceiling_table *tables, int variant, tbe_pool *pool);

#endif
