#ifndef TBE_CORE_ERROR_H
#define TBE_CORE_ERROR_H

#include <inttypes.h>

#include "tbe/tbe.h"

/* With room for a path and a list of names. */
enum { TBE_MESSAGE_BYTES = 2048 };

__attribute__((format(printf, 1, 2), cold)) void tbe_set_error(const char *format, ...);

/* These add to the thread's message: before it, with a colon, and after it. */
__attribute__((format(printf, 1, 2), cold)) void tbe_prefix_error(const char *format, ...);
__attribute__((format(printf, 1, 2), cold)) void tbe_extend_error(const char *format, ...);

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

/* As TBE_TRY, and says what a failure was about. */
#define TBE_TRY_IN(call, ...)                                                                      \
    do {                                                                                           \
        const tbe_status tried = (call);                                                           \
        if (tried != TBE_OK) {                                                                     \
            tbe_prefix_error(__VA_ARGS__);                                                         \
            return tried;                                                                          \
        }                                                                                          \
    } while (0)

#endif
