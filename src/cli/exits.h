/* How the program ends. None of these returns a failure: each says why, and exits. */
#ifndef TBE_CLI_EXITS_H
#define TBE_CLI_EXITS_H

#include <stdlib.h>

#include "tbe/tbe.h"

enum { EXIT_USAGE = 2 };

__attribute__((format(printf, 2, 3))) _Noreturn void fail(int status, const char *format, ...);
void require(tbe_status status);

/* Exits with 0, unless the output could not be written. */
_Noreturn void finish(void);

/* Zeros. */
void *allocate(size_t count, size_t size);

#endif
