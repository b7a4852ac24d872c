#ifndef TBE_CORE_ERROR_H
#define TBE_CORE_ERROR_H

#include <inttypes.h>

#include "tbe/tbe.h"

enum { TBE_MESSAGE_BYTES = 384 };

__attribute__((format(printf, 1, 2), cold)) void tbe_set_error(const char *format, ...);

/* Sets the thread's message and yields `status`. A macro, so that analysers see the value. */
#define TBE_FAIL(status, ...) (tbe_set_error(__VA_ARGS__), (tbe_status)(status))

#define TBE_INVALID(...) TBE_FAIL(TBE_INVALID_ARGUMENT, __VA_ARGS__)

#define TBE_TRY(call)                                                                              \
    do {                                                                                           \
        const tbe_status tried = (call);                                                           \
        if (tried != TBE_OK) {                                                                     \
            return tried;                                                                          \
        }                                                                                          \
    } while (0)

#endif
