#include "cli/exits.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void fail(int status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    (void)fputs("tbe: ", stderr);
    (void)vfprintf(stderr, format, values);
    (void)fputs(status == EXIT_USAGE ? "; see tbe --help\n" : "\n", stderr);
    va_end(values);
    exit(status);
}

void require(tbe_status status) {
    if (status != TBE_OK) {
        fail(EXIT_FAILURE, "%s", tbe_last_error());
    }
}

void finish(void) {
    if (fflush(stdout) != 0 || ferror(stdout)) {
        fail(EXIT_FAILURE, "cannot write the output: %s", strerror(errno));
    }
    exit(EXIT_SUCCESS);
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) {
        fail(EXIT_FAILURE, "out of memory");
    }
    return memory;
}
