/* The tokens of a spec, which is JSON without spaces. jansson is optional, and a build without it
 * has to serve too. */
#ifndef TBE_TORCH_SCANNER_H
#define TBE_TORCH_SCANNER_H

#include <stdbool.h>
#include <stdint.h>

typedef struct scanner {
    const char *start;
    const char *next;
    char *strings; /* where the next string goes; as much room as the text takes is enough */
} scanner;

/* Fails, and names the place. */
bool refuse(const scanner *in);

/* Both move past `token` if it comes next. Only expect() takes its absence for a failure. */
bool skip(scanner *in, const char *token);
bool expect(scanner *in, const char *token);

bool read_integer(scanner *in, int64_t *integer);

/* An integer that is not negative. */
bool read_count(scanner *in, int64_t *count);

/* As UTF-8. */
bool read_string(scanner *in, const char **string);

/* Of a list of lists of numbers, which has at least one. It does not check them. */
bool count_entries(const scanner *in, int64_t *count);

#endif
