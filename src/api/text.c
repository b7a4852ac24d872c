#include "api/text.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { REPLACEMENT_CHARACTER = 0xfffd };

/* The length of the UTF-8 sequence at `bytes`, or 0 if it is none. */
static int decode(const unsigned char *bytes, uint32_t *code) {
    static const uint32_t lowest[] = {0, 0, 0x80, 0x800, 0x10000};
    const int length = bytes[0] < 0x80 ? 1 : bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
    *code = length == 1 ? bytes[0] : bytes[0] & (0x7fU >> length);
    for (int i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80) {
            return 0;
        }
        *code = *code << 6 | (bytes[i] & 0x3fU);
    }
    const bool can_lead = (bytes[0] & 0xc0) != 0x80 && bytes[0] < 0xf8;
    const bool is_surrogate = *code >= 0xd800 && *code < 0xe000;
    return can_lead && !is_surrogate && *code >= lowest[length] && *code <= 0x10ffff ? length : 0;
}

bool tbe_is_utf8(const char *text) {
    uint32_t code = 0;
    for (int length = 1; *text && length > 0; text += length) {
        length = decode((const unsigned char *)text, &code);
    }
    return *text == '\0';
}

/* C0, DEL and C1; line separators; and the marks that reverse the text after them. */
static bool is_control(uint32_t code) {
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

tbe_escaped tbe_escape_next(const char **text, bool for_json) {
    tbe_escaped escaped = {{0}};
    uint32_t code = 0;
    const int length = decode((const unsigned char *)*text, &code);
    if (length == 0 || is_control(code)) {
        (void)snprintf(escaped.text, sizeof escaped.text, "\\u%04x",
                       (uint16_t)(length ? code : REPLACEMENT_CHARACTER));
    } else if (for_json && (code == '"' || code == '\\')) {
        escaped = (tbe_escaped){{'\\', (char)code}};
    } else {
        memcpy(escaped.text, *text, (size_t)length);
    }
    *text += length ? length : 1;
    return escaped;
}

tbe_shown tbe_show(const char *text) {
    static const char cut[] = "...";
    tbe_shown shown = {{0}};
    char *end = shown.text;
    while (*text && end < shown.text + sizeof shown.text - sizeof(tbe_escaped) - sizeof cut) {
        end = stpcpy(end, tbe_escape_next(&text, false).text);
    }
    if (*text) {
        memcpy(end, cut, sizeof cut);
    }
    return shown;
}

/* Skips leading zeros, and counts the digits after them. */
static size_t significant_digits(const char **text) {
    *text += strspn(*text, "0");
    return strspn(*text, "0123456789");
}

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

int tbe_compare_naturally(const char *a, const char *b) {
    const char *left = a;
    const char *right = b;
    while (*left || *right) {
        size_t length = 1;
        if (is_digit(*left) && is_digit(*right)) {
            length = significant_digits(&left);
            const size_t other = significant_digits(&right);
            if (length != other) {
                return length < other ? -1 : 1;
            }
        }
        const int order = memcmp(left, right, length);
        if (order != 0) {
            return order;
        }
        left += length;
        right += length;
    }
    return strcmp(a, b); /* they differ in leading zeros at most */
}
