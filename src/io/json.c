#include "io/json.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "core/compiler.h"

enum { PARSER_FLAGS = JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_ANY };

/* The bytes [begin, end) of a source. */
typedef struct span {
    int64_t begin;
    int64_t end;
    int64_t num_values; /* or a few more */
} span;

int64_t tbe_most_json_values(int64_t bytes) { return tbe_max(250000, bytes / 32); }

tbe_status tbe_read_text(int descriptor, int64_t begin, int64_t bytes, char **text) {
    *text = malloc((size_t)bytes + 1);
    return *text ? tbe_read_at(descriptor, begin, *text, (size_t)bytes) : tbe_no_memory();
}

tbe_status tbe_json_in_string(const json_t *string, const char *what, tbe_json_source *source) {
    *source =
        (tbe_json_source){json_string_value(string), (int64_t)json_string_length(string), what};
    return source->text ? TBE_OK : TBE_DAMAGED("%s is missing", what);
}

/* The key or value at `begin` reaches to the next comma, colon or closing bracket that is not
 * inside it. Whether it is valid is left to jansson. */
static span measure(const tbe_json_source *source, int64_t begin) {
    span s = {begin, begin, 1};
    int64_t depth = 0;
    bool is_quoted = false;
    for (; s.end < source->bytes; s.end++) {
        const char c = source->text[s.end];
        if (is_quoted) {
            is_quoted = c != '"';
            s.end += c == '\\';
        } else if (depth == 0 && (c == ',' || c == ':' || c == '}' || c == ']')) {
            break;
        } else {
            is_quoted = c == '"';
            depth += (c == '{' || c == '[') - (c == '}' || c == ']');
            s.num_values += c == '{' || c == '[' || c == ',';
        }
    }
    s.end = tbe_min(s.end, source->bytes);
    return s;
}

static tbe_status bad_json(const tbe_json_source *source, int64_t at, const char *cause) {
    return TBE_DAMAGED("%s is bad JSON at byte %" PRId64 ": %s", source->what, at,
                       tbe_show(cause).text);
}

static tbe_status parse_span(const tbe_json_source *source, span s, json_t **value) {
    const int64_t most = tbe_most_json_values(source->bytes);
    if (s.num_values > most) {
        return TBE_DAMAGED("%s has too many JSON values for its size: over %" PRId64
                           " in the one at byte %" PRId64,
                           source->what, most, s.begin);
    }
    json_error_t error;
    errno = 0; /* jansson reports few failed allocations */
    *value = json_loadb(source->text + s.begin, (size_t)(s.end - s.begin), PARSER_FLAGS, &error);
    if (*value) {
        return TBE_OK;
    }
    if (errno == ENOMEM) {
        return tbe_no_memory();
    }
    if (json_error_code(&error) == json_error_stack_overflow) {
        return TBE_DAMAGED("%s is nested too deeply", source->what);
    }
    return bad_json(source, s.begin + error.position, error.text);
}

tbe_status tbe_parse_json(const tbe_json_source *source, json_t **value) {
    return parse_span(source, (span){0, source->bytes, measure(source, 0).num_values}, value);
}

static bool is_space(char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; }

static int64_t skip_spaces(const tbe_json_source *source, int64_t at) {
    while (at < source->bytes && is_space(source->text[at])) {
        at++;
    }
    return at;
}

/* Moves `*at` past `mark`, if that comes next. */
static bool take_mark(const tbe_json_source *source, int64_t *at, char mark) {
    *at = skip_spaces(source, *at);
    const bool is_next = *at < source->bytes && source->text[*at] == mark;
    *at += is_next;
    return is_next;
}

static tbe_status take_value(const tbe_json_source *source, int64_t *at, json_t **value) {
    const span s = measure(source, *at);
    *at = s.end;
    return parse_span(source, s, value);
}

static tbe_status take_key(const tbe_json_source *source, int64_t *at, json_t **key) {
    TBE_TRY(take_value(source, at, key));
    if (!tbe_json_text(*key)) {
        return bad_json(source, *at, "a key must be a string without NUL");
    }
    return take_mark(source, at, ':') ? TBE_OK : bad_json(source, *at, "':' expected");
}

static tbe_status visit_entry(const tbe_json_source *source, int64_t *at, bool has_key,
                              tbe_json_visitor visit, void *user) {
    json_t *key = NULL;
    json_t *value = NULL;
    tbe_status status = has_key ? take_key(source, at, &key) : TBE_OK;
    status = status == TBE_OK ? take_value(source, at, &value) : status;
    status = status == TBE_OK ? visit(user, key, value) : status;
    json_decref(key);
    json_decref(value);
    return status;
}

tbe_status tbe_visit_json(const tbe_json_source *source, json_type type, tbe_json_visitor visit,
                          void *user) {
    const bool is_object = type == JSON_OBJECT;
    const char *brackets = is_object ? "{}" : "[]";
    int64_t at = 0;
    if (!take_mark(source, &at, brackets[0])) {
        json_t *other = NULL;
        TBE_TRY(tbe_parse_json(source, &other));
        json_decref(other);
        return TBE_DAMAGED("%s is not a JSON %s", source->what, is_object ? "object" : "list");
    }
    if (!take_mark(source, &at, brackets[1])) {
        do {
            TBE_TRY(visit_entry(source, &at, is_object, visit, user));
        } while (take_mark(source, &at, ','));
        if (!take_mark(source, &at, brackets[1])) {
            return bad_json(source, at, is_object ? "'}' expected" : "']' expected");
        }
    }
    at = skip_spaces(source, at);
    return at == source->bytes ? TBE_OK : bad_json(source, at, "end of file expected");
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
