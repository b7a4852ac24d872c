/* The two CPU back ends, which differ in their kernels alone. */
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

#ifdef TBE_WITH_AVX2

#include <cpuid.h>

static bool processor_has_avx2(void) {
    const unsigned int needed = bit_FMA | bit_OSXSAVE | bit_AVX | bit_F16C;
    unsigned int eax = 0;
    unsigned int ebx = 0;
    unsigned int ecx = 0;
    unsigned int edx = 0;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || (ecx & needed) != needed) {
        return false;
    }
    /* The system must also save the XMM and YMM registers: bits 1 and 2 of XCR0. */
    __asm__ volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
    return (eax & 6) == 6 && __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (ebx & bit_AVX2);
}

const tbe_backend *tbe_avx2_backend(void) {
    static const tbe_backend backend = {"avx2", &tbe_avx2_kernels, CPU_OPERATIONS};
    return processor_has_avx2() ? &backend : NULL;
}

#else

const tbe_backend *tbe_avx2_backend(void) { return NULL; }

#endif
