/* The kernels of each instruction set in this build, and the tests of whether a processor has it.
 */
#ifndef TBE_CPU_ISA_SETS_H
#define TBE_CPU_ISA_SETS_H

#include "cpu/kernels/kernels.h"
#include "generated/instruction_sets.h"

#define TBE_DECLARE_KERNELS(set, needs, detect) extern const tbe_kernels tbe_##set##_kernels;
TBE_BUILT_SETS(TBE_DECLARE_KERNELS)

bool tbe_has_avx2(void);
bool tbe_has_avx512(void);

#endif
