/* Counts the NaNs and infinities in a file's tables. */
#ifndef TBE_CLI_NON_FINITE_H
#define TBE_CLI_NON_FINITE_H

#include <stdint.h>

/* For a file that this library saved. `counts` has an entry per table. */
void count_non_finite(const char *path, int64_t *counts, int64_t num_tables);

#endif
