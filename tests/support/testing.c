#include "support/testing.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char note[256];

tbe_device device_under_test(void) {
    const char *name = getenv("TBE_TEST_DEVICE");
    return name && strcmp(name, "cuda") == 0 ? TBE_DEVICE_CUDA : TBE_DEVICE_CPU;
}

void test_note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(note, sizeof note, format, arguments);
    va_end(arguments);
}

void test_fail(const char *file, int line, const char *format, ...) {
    char cause[768];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    char message[1536];
    (void)snprintf(message, sizeof message, "%s:%d: %s [%s]", file, line, cause, note);
    test_abort(message);
}

void expect_equal(const char *file, int line, const char *what, double actual, double expected) {
    if (actual != expected) {
        test_fail(file, line, "%s is %.17g, not %.17g", what, actual, expected);
    }
}

void expect_error(const char *file, int line, tbe_status actual, tbe_status expected,
                  const char *text) {
    if (actual != expected || !strstr(tbe_last_error(), text)) {
        test_fail(file, line, "got status %d, \"%s\"; wanted %d, \"%s\"", actual, tbe_last_error(),
                  expected, text);
    }
}

/* SplitMix64's mixing function. */
uint64_t random_hash(uint64_t value) {
    value += 0x9e3779b97f4a7c15U;
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9U;
    value = (value ^ (value >> 27)) * 0x94d049bb133111ebU;
    return value ^ (value >> 31);
}

int64_t random_below(uint64_t *state, int64_t limit) {
    *state = random_hash(*state);
    return (int64_t)(*state % (uint64_t)limit);
}
