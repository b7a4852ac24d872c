/* How many threads this process can run at once. */
#ifndef TBE_SYSTEM_PROCESSORS_H
#define TBE_SYSTEM_PROCESSORS_H

#include <stdint.h>

/* Those of its affinity mask, or fewer under a CPU quota. At least 1. */
int64_t tbe_usable_processors(void);

/* The tightest CPU quota among the process's cgroups and their parents, in whole processors and at
 * least 1; or INT64_MAX. `process` is its folder in /proc. */
int64_t tbe_processors_in_quota(const char *process);

#endif
