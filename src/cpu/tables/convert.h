/* Converts values from one element type to another, with no table or layout around them. */
#ifndef TBE_CPU_TABLES_CONVERT_H
#define TBE_CPU_TABLES_CONVERT_H

#include "core/backend.h"

/* Rounds as an import does, on the calling thread and with the kernels of the back end `cpu`.
 * Returns -1. If a finite value would become infinite, it writes nothing and returns the index of
 * the first such value. The two types differ. */
int64_t tbe_convert_values(const tbe_backend *cpu, const char *source, tbe_dtype source_dtype,
                           char *target, tbe_dtype target_dtype, int64_t count);

#endif
