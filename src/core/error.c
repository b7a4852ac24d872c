#include "core/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[TBE_MESSAGE_BYTES];

__attribute__((format(printf, 2, 0))) static void write_from(size_t start, const char *format,
                                                             va_list arguments) {
    (void)vsnprintf(message + start, sizeof message - start, format, arguments);
}

void tbe_set_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_from(0, format, arguments);
    va_end(arguments);
}

void tbe_extend_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_from(strlen(message), format, arguments);
    va_end(arguments);
}

void tbe_prefix_error(const char *format, ...) {
    char cause[sizeof message];
    memcpy(cause, message, sizeof cause);
    va_list arguments;
    va_start(arguments, format);
    write_from(0, format, arguments);
    va_end(arguments);
    tbe_extend_error(": %s", cause);
}

const char *tbe_last_error(void) { return message; }
