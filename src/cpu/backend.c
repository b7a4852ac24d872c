/* The CPU back ends, which differ in their kernels alone. */
#include "cpu/backend.h"

#include <stdlib.h>

#include "cpu/kernels/kernels.h"
#include "cpu/operations.h"
#include "system/pages.h"

static tbe_status copy(const tbe_call *call, void *target, const void *source, size_t bytes) {
    (void)call;
    memcpy(target, source, bytes);
    return TBE_OK;
}

#define CPU_OPERATIONS                                                                             \
    .device = TBE_DEVICE_CPU, .allocate = tbe_allocate_pages, .release = tbe_release_pages,        \
    .copy = copy, .workspace_bytes = tbe_cpu_workspace_bytes, .initialise = tbe_cpu_initialise,    \
    .transfer = tbe_cpu_transfer, .forward = tbe_cpu_forward, .backward = tbe_cpu_backward,        \
    .zero_gradient_rows = tbe_cpu_zero_gradient_rows, .step = tbe_cpu_step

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

static const tbe_backend *avx2_backend(void) {
    static const tbe_backend backend = {"avx2", &tbe_avx2_kernels, CPU_OPERATIONS};
    return processor_has(bit_AVX2, YMM_STATE) ? &backend : NULL;
}

static const tbe_backend *avx512_backend(void) {
    static const tbe_backend backend = {"avx512", &tbe_avx512_kernels, CPU_OPERATIONS};
    const unsigned int features =
        bit_AVX2 | bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL;
    return processor_has(features, ZMM_STATE) ? &backend : NULL;
}

#else

static const tbe_backend *avx2_backend(void) { return NULL; }
static const tbe_backend *avx512_backend(void) { return NULL; }

#endif

/* The fastest first. */
static const struct instruction_set {
    const char *name;
    const tbe_backend *(*backend)(void);
    const char *needs;
} instruction_sets[] = {{"avx512", avx512_backend, "AVX-512 F, BW, DQ or VL"},
                        {"avx2", avx2_backend, "AVX2, FMA or F16C"},
                        {"portable", tbe_portable_backend, ""}};

tbe_status tbe_cpu_backend(const tbe_backend **backend) {
    const char *wanted = getenv("TBE_ISA");
    const bool any = !wanted || wanted[0] == '\0';
    for (size_t i = 0; i < sizeof instruction_sets / sizeof *instruction_sets; i++) {
        const struct instruction_set *set = &instruction_sets[i];
        if (!any && strcmp(wanted, set->name) != 0) {
            continue;
        }
        *backend = set->backend();
        if (*backend) {
            return TBE_OK;
        }
        if (!any) {
            return TBE_FAIL(TBE_UNSUPPORTED, "this machine lacks %s, which TBE_ISA=%s needs",
                            set->needs, set->name);
        }
    }
    return TBE_INVALID(
        "the environment variable TBE_ISA is \"%.40s\"; use portable, avx2 or avx512",
        any ? "" : wanted);
}
