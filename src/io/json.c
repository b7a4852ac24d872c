#include "io/json.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "core/compiler.h"

enum { PARSER_FLAGS = JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL };

/* Follows a failed parse, before which errno was 0: jansson reports few failed allocations. */
static tbe_status explain(const json_error_t *error, const char *what) {
    if (errno == ENOMEM) {
        return tbe_no_memory();
    }
    if (json_error_code(error) == json_error_stack_overflow) {
        return TBE_DAMAGED("%s is nested too deeply", what);
    }
    return TBE_DAMAGED("%s is bad JSON at byte %d: %s", what, error->position,
                       tbe_show(error->text).text);
}

typedef struct file_range {
    int descriptor;
    int64_t next;
    int64_t end;
    tbe_status status;
} file_range;

static size_t read_more(void *target, size_t room, void *arg) {
    file_range *range = arg;
    const int64_t bytes = tbe_min((int64_t)room, range->end - range->next);
    range->status = tbe_read_at(range->descriptor, range->next, target, (size_t)bytes);
    range->next += bytes;
    return range->status == TBE_OK ? (size_t)bytes : (size_t)-1;
}

tbe_status tbe_parse_file_range(int descriptor, int64_t begin, int64_t end, const char *what,
                                json_t **value) {
    file_range range = {descriptor, begin, end, TBE_OK};
    json_error_t error;
    errno = 0;
    *value = json_load_callback(read_more, &range, PARSER_FLAGS, &error);
    TBE_TRY(range.status);
    return *value ? TBE_OK : explain(&error, what);
}

tbe_status tbe_parse_string(const json_t *string, const char *what, json_t **value) {
    if (!json_is_string(string)) {
        return TBE_DAMAGED("%s is missing", what);
    }
    json_error_t error;
    errno = 0;
    *value =
        json_loadb(json_string_value(string), json_string_length(string), PARSER_FLAGS, &error);
    return *value ? TBE_OK : explain(&error, what);
}

/* json_dumps would use jansson's allocator, which the program may have replaced. */
char *tbe_json_dump(const json_t *value, size_t *length) {
    *length = value ? json_dumpb(value, NULL, 0, JSON_COMPACT) : 0;
    char *text = *length > 0 ? malloc(*length) : NULL;
    if (text && json_dumpb(value, text, *length, JSON_COMPACT) != *length) {
        free(text);
        return NULL;
    }
    return text;
}

const char *tbe_json_text(const json_t *value) {
    const char *text = json_string_value(value);
    return text && strlen(text) == json_string_length(value) ? text : NULL;
}

int64_t tbe_json_count(const json_t *value) {
    return json_is_integer(value) ? tbe_max(json_integer_value(value), -1) : -1;
}
