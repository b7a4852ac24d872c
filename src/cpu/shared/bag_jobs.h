/* Prepares a slice's bags for a kernel that reads their ids itself. */
#ifndef TBE_CPU_SHARED_BAG_JOBS_H
#define TBE_CPU_SHARED_BAG_JOBS_H

#include "cpu/kernels/kernels.h"
#include "cpu/shared/slices.h"

/* Fills in all but the targets and their format, and asks for the first rows. */
void tbe_begin_bag_job(tbe_bag_job *job, const tbe_kernels *kernels, const tbe_lookup *lookup,
                       const char *weights, const tbe_slice *slice);

/* A kernel prefetches ahead of its work, and so never its first rows. */
void tbe_prefetch_first_rows(const tbe_bag_job *job, int64_t already_fetched);

#endif
