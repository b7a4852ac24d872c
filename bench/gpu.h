/* What the benchmarks do with --device cuda: gpu.c, or no_gpu.c in a build without CUDA. */
#ifndef BENCH_GPU_H
#define BENCH_GPU_H

#include "model.h"
#include "report.h"

extern const char gpu_legend[];

void measure_on_gpu(report *r, const workload *shape, const options *chosen);

/* By all processes. */
double gpu_bytes_in_use(void);

#endif
