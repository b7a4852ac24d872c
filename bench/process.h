/* Measuring memory. A process's peak never falls, so each measurement gets a new one. */
#ifndef BENCH_PROCESS_H
#define BENCH_PROCESS_H

#include "options.h"

/* Resident memory or, with a GPU, that GPU's memory in use. */
double bytes_in_use(const options *chosen);

/* A GPU gives only its present use, so free nothing there before asking. */
double peak_bytes(const options *chosen);

/* Runs `work` in a child, and copies back what it left in `job`. The parent must create no layout,
 * as CUDA does not survive a fork. */
void run_in_child(void (*work)(void *job), void *job, size_t bytes);

#endif
