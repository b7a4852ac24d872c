/* The way into the CPU back ends, of which there is one for each instruction set. */
#ifndef TBE_CPU_BACKEND_H
#define TBE_CPU_BACKEND_H

#include "core/backend.h"

/* The fastest that this processor can run, unless TBE_ISA names one. */
tbe_status tbe_cpu_backend(const tbe_backend **backend);

const tbe_backend *tbe_portable_backend(void);

#endif
