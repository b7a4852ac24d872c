/* jansson, with this library's errors and a bound on its memory. */
#ifndef TBE_IO_JSON_H
#define TBE_IO_JSON_H

#include <jansson.h>

#include "io/system.h"

typedef struct tbe_json_source {
    const char *text;
    int64_t bytes;
    const char *what; /* what a message calls the text */
} tbe_json_source;

/* How many values may be in memory at once, out of a text of this size. jansson takes up to 300
 * bytes for a value that is written in 3. */
int64_t tbe_most_json_values(int64_t bytes);

/* `*text` is for free(), whether this fails or not. */
tbe_status tbe_read_text(int descriptor, int64_t begin, int64_t bytes, char **text);

/* The JSON that a string holds. `string` may be NULL, which is an error. */
tbe_status tbe_json_in_string(const json_t *string, const char *what, tbe_json_source *source);

tbe_status tbe_parse_json(const tbe_json_source *source, json_t **value);

/* `key` is NULL in a list. A visitor that keeps `key` or `value` takes a reference. */
typedef tbe_status (*tbe_json_visitor)(void *user, json_t *key, json_t *value);

/* Parses a JSON_OBJECT or a JSON_ARRAY one entry at a time, so that a long one takes little memory.
 * It does not look for duplicates among the outermost keys. */
tbe_status tbe_visit_json(const tbe_json_source *source, json_type type, tbe_json_visitor visit,
                          void *user);

/* Compact text with no final NUL, for free(). NULL for a NULL value, or without memory. */
char *tbe_json_dump(const json_t *value, size_t *length);

/* NULL for any other value, and for a string that a NUL would cut short. */
const char *tbe_json_text(const json_t *value);

/* -1 for all but an integer that is not negative. */
int64_t tbe_json_count(const json_t *value);

#endif
