/* jansson, with this library's errors. `what` is what a message calls the text. */
#ifndef TBE_IO_JSON_H
#define TBE_IO_JSON_H

#include <jansson.h>

#include "io/system.h"

/* Parses as it reads, so that bad text is refused at its first fault. */
tbe_status tbe_parse_file_range(int descriptor, int64_t begin, int64_t end, const char *what,
                                json_t **value);

tbe_status tbe_parse_string(const json_t *string, const char *what, json_t **value);

/* Compact text with no final NUL, for free(). NULL for a NULL value, or without memory. */
char *tbe_json_dump(const json_t *value, size_t *length);

/* NULL for any other value, and for a string that a NUL would cut short. */
const char *tbe_json_text(const json_t *value);

/* -1 for all but an integer that is not negative. */
int64_t tbe_json_count(const json_t *value);

#endif
