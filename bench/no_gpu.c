#include "gpu.h"

static const char cause[] = "CUDA is unavailable: this program was built without it";

const char gpu_legend[] = "";

void measure_on_gpu(report *r, const workload *shape, const options *chosen) {
    (void)r;
    (void)shape;
    (void)chosen;
    die(cause);
}

double gpu_bytes_in_use(void) { die(cause); }
