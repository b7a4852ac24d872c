/* Counts and fails requests for memory and threads. The linker routes them here (--wrap). */
#ifndef TESTS_SUPPORT_FAILING_SYSTEM_H
#define TESTS_SUPPORT_FAILING_SYSTEM_H

#include <stdbool.h>
#include <stdint.h>

enum { FAIL_NONE = -1 };

/* Restarts the count, and makes the request with this index fail. */
void fail_request(int64_t index);
int64_t requests_seen(void);

/* Whether this was the latest madvise. */
bool was_advised(const void *address, int advice);

#endif
