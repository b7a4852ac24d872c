/* The thread's message. A function of this library that returns false has set it. */
#ifndef TBE_TORCH_ERRORS_H
#define TBE_TORCH_ERRORS_H

#include <inttypes.h>
#include <stdbool.h>

#include "tbe/tbe.h"

__attribute__((format(printf, 1, 2), cold)) void set_message(const char *format, ...);

const char *last_message(void);

/* As last_message(), and leaves the message for tbe_torch_take_error(). */
const char *publish_message(void);

/* Macros, so that analysers see the value. */
#define FAIL(...) (set_message(__VA_ARGS__), false)
#define OUT_OF_MEMORY() FAIL("out of memory")
#define SUCCEEDS(tbe_call) ((tbe_call) == TBE_OK || FAIL("%s", tbe_last_error()))

#endif
