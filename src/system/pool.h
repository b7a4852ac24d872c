/* The opt-in thread pool. It runs one job at a time, and the job's caller takes part.
 * The pool's public calls that have no argument to check are defined in pool.c too. */
#ifndef TBE_SYSTEM_POOL_H
#define TBE_SYSTEM_POOL_H

#include "tbe/tbe.h"

/* `num_threads` counts the caller, and is at least 1. */
tbe_status tbe_start_pool(int64_t num_threads, tbe_pool **pool);

#endif
