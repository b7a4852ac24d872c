#include "core/error.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local char message[TBE_MESSAGE_BYTES];

void tbe_set_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
}

const char *tbe_last_error(void) { return message; }
