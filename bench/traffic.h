/* The bytes that a call on a feed's latest batch reads and writes, by its definition. Sorting and
 * other scratch work count for nothing, and neither does a cache. */
#ifndef BENCH_TRAFFIC_H
#define BENCH_TRAFFIC_H

#include "timing.h"

double bytes_moved(const feed *f, operation what);

#endif
