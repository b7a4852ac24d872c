#include "torch/scanner.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "torch/errors.h"

enum { HIGH_SURROGATES = 0xd800, LOW_SURROGATES = 0xdc00, SURROGATE_BITS = 10 };

bool refuse(const scanner *in) {
    return FAIL("spec is not as densetbe writes it, at byte %td", in->next - in->start);
}

bool skip(scanner *in, const char *token) {
    const size_t length = strlen(token);
    const bool is_next = strncmp(in->next, token, length) == 0;
    in->next += is_next ? length : 0;
    return is_next;
}

bool expect(scanner *in, const char *token) { return skip(in, token) || refuse(in); }

bool read_integer(scanner *in, int64_t *integer) {
    const char first_digit = in->next[*in->next == '-'];
    char *end = NULL;
    errno = 0;
    *integer = strtoll(in->next, &end, 10);
    if (first_digit < '0' || first_digit > '9' || errno != 0) {
        return refuse(in);
    }
    in->next = end;
    return true;
}

bool read_count(scanner *in, int64_t *count) {
    return *in->next == '-' ? refuse(in) : read_integer(in, count);
}

bool count_entries(const scanner *in, int64_t *count) {
    const char *end = strstr(in->next, "]]");
    *count = 0;
    for (const char *at = in->next; end && at <= end; at++) {
        *count += *at == ']';
    }
    return end || refuse(in);
}

/* One \uXXXX. */
static bool skip_code_unit(scanner *in, uint32_t *unit) {
    if (strncmp(in->next, "\\u", 2) != 0 || strspn(in->next + 2, "0123456789abcdefABCDEF") < 4) {
        return false;
    }
    char digits[5] = {0};
    memcpy(digits, in->next + 2, 4);
    *unit = (uint32_t)strtoul(digits, NULL, 16);
    in->next += 6;
    return true;
}

static bool is_among(uint32_t unit, uint32_t surrogates) {
    return unit >> SURROGATE_BITS == surrogates >> SURROGATE_BITS;
}

/* Half a pair becomes a question mark, as it does in Python's messages. */
static uint32_t join_surrogates(scanner *in, uint32_t first) {
    scanner ahead = *in;
    uint32_t second = 0;
    if (is_among(first, HIGH_SURROGATES) && skip_code_unit(&ahead, &second) &&
        is_among(second, LOW_SURROGATES)) {
        *in = ahead;
        return 0x10000 + ((first - HIGH_SURROGATES) << SURROGATE_BITS) + (second - LOW_SURROGATES);
    }
    return is_among(first, HIGH_SURROGATES) || is_among(first, LOW_SURROGATES) ? '?' : first;
}

static void write_utf8(scanner *in, uint32_t code) {
    static const uint32_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *in->strings++ = (char)(leads[more] | code >> 6 * more);
    while (more-- > 0) {
        *in->strings++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    }
}

static bool read_character(scanner *in) {
    static const char escapes[] = "\"\\/bfnrt";
    static const char meanings[] = "\"\\/\b\f\n\r\t";
    uint32_t unit = 0;
    if (skip_code_unit(in, &unit)) {
        write_utf8(in, join_surrogates(in, unit));
        return true;
    }
    const bool is_escaped = skip(in, "\\");
    const char *escape = is_escaped ? strchr(escapes, *in->next) : NULL;
    if (*in->next == '\0' || (is_escaped && !escape)) {
        return refuse(in);
    }
    *in->strings++ = *(escape ? &meanings[escape - escapes] : in->next);
    in->next++;
    return true;
}

bool read_string(scanner *in, const char **string) {
    *string = in->strings;
    bool is_read = expect(in, "\"");
    while (is_read && !skip(in, "\"")) {
        is_read = read_character(in);
    }
    *in->strings++ = '\0';
    return is_read;
}
