/* Small helpers for a command-line program: on failure they print the cause and exit. */
#ifndef EXAMPLES_RATINGS_SUPPORT_H
#define EXAMPLES_RATINGS_SUPPORT_H

#include <stddef.h>
#include <stdint.h>

/* -1, 0 or 1, as qsort wants. */
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

__attribute__((format(printf, 1, 2))) _Noreturn void die(const char *format, ...);

void *allocate(int64_t count, size_t size); /* zeroed */

/* Call before adding element number `count`; the capacity follows from the count. */
void *make_room(void *array, int64_t count, size_t size);

/* Seeded; in [0, 1). */
double random_unit(uint64_t *state);

#endif
