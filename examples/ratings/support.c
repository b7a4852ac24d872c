#include "support.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void die(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)fflush(stdout);
    (void)fputs("error: ", stderr);
    (void)vfprintf(stderr, format, arguments);
    (void)fputs("\n", stderr);
    va_end(arguments);
    exit(EXIT_FAILURE);
}

static void *checked(void *memory) {
    if (!memory) {
        die("out of memory");
    }
    return memory;
}

void *allocate(int64_t count, size_t size) { return checked(calloc((size_t)count + 1, size)); }

void *make_room(void *array, int64_t count, size_t size) {
    const int is_full = (count & (count - 1)) == 0;
    return is_full ? checked(realloc(array, (size_t)(2 * count + 1) * size)) : array;
}

double random_unit(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (double)(*state >> 11) * 0x1p-53;
}
