/* The CPU back ends, which differ in their kernels alone. */
#include "cpu/kernels/kernels.h"
#include "cpu/operations.h"

#define CPU_OPERATIONS                                                                             \
    .device = TBE_DEVICE_CPU, .allocate = tbe_cpu_allocate, .release = tbe_cpu_release,            \
    .copy = tbe_cpu_copy, .workspace_bytes = tbe_cpu_workspace_bytes,                              \
    .initialise = tbe_cpu_initialise, .transfer = tbe_cpu_transfer, .forward = tbe_cpu_forward,    \
    .backward = tbe_cpu_backward, .zero_gradient_rows = tbe_cpu_zero_gradient_rows,                \
    .step = tbe_cpu_step

const tbe_backend *tbe_portable_backend(void) {
    static const tbe_backend backend = {"portable", &tbe_portable_kernels, CPU_OPERATIONS};
    return &backend;
}

#ifdef TBE_WITH_AVX

#include <cpuid.h>

/* The registers that the system must save, as bits of XCR0. */
enum { YMM_STATE = 0x06, ZMM_STATE = 0xe6 };

/* FMA and F16C, and the given features of CPUID's leaf 7. */
static bool processor_has(unsigned int features, unsigned int state) {
    const unsigned int needed = bit_FMA | bit_OSXSAVE | bit_AVX | bit_F16C;
    unsigned int eax = 0;
    unsigned int ebx = 0;
    unsigned int ecx = 0;
    unsigned int edx = 0;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || (ecx & needed) != needed) {
        return false;
    }
    __asm__ volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
    return (eax & state) == state && __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) &&
           (ebx & features) == features;
}

const tbe_backend *tbe_avx2_backend(void) {
    static const tbe_backend backend = {"avx2", &tbe_avx2_kernels, CPU_OPERATIONS};
    return processor_has(bit_AVX2, YMM_STATE) ? &backend : NULL;
}

const tbe_backend *tbe_avx512_backend(void) {
    static const tbe_backend backend = {"avx512", &tbe_avx512_kernels, CPU_OPERATIONS};
    const unsigned int features =
        bit_AVX2 | bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL;
    return processor_has(features, ZMM_STATE) ? &backend : NULL;
}

#else

const tbe_backend *tbe_avx2_backend(void) { return NULL; }
const tbe_backend *tbe_avx512_backend(void) { return NULL; }

#endif
