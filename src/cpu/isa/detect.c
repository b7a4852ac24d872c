/* Asks the processor which instruction sets it has. This cannot live beside a set's kernels: with
 * their flags, the compiler could use the very instructions that are in question. */
#include "cpu/isa/sets.h"

#ifdef __x86_64__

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

bool tbe_has_avx2(void) { return processor_has(bit_AVX2, YMM_STATE); }

bool tbe_has_avx512(void) {
    return processor_has(bit_AVX2 | bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL,
                         ZMM_STATE);
}

#endif
