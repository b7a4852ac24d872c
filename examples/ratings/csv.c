#include "csv.h"

#include <errno.h>
#include <string.h>

static int next_byte(csv_reader *reader) {
    return reader->num_unread > 0 ? reader->unread[--reader->num_unread] : getc(reader->file);
}

static bool skip_mark(csv_reader *reader, const char *mark) {
    for (int i = 0; mark[i]; i++) {
        const int byte = next_byte(reader);
        if (byte != (unsigned char)mark[i]) {
            reader->unread[reader->num_unread++] = byte;
            while (i > 0) {
                reader->unread[reader->num_unread++] = (unsigned char)mark[--i];
            }
            return false;
        }
    }
    return true;
}

bool csv_open(csv_reader *reader, const char *path) {
    memset(reader, 0, sizeof *reader);
    reader->file = fopen(path, "rb");
    reader->next_line = 1;
    if (reader->file && !skip_mark(reader, "\xEF\xBB\xBF")) {
        reader->encoding = skip_mark(reader, "\xFF\xFE")   ? CSV_UTF16_LE
                           : skip_mark(reader, "\xFE\xFF") ? CSV_UTF16_BE
                                                           : CSV_BYTES;
    }
    return reader->file != NULL;
}

void csv_close(csv_reader *reader) { (void)fclose(reader->file); }

/* Numbers and column names are ASCII, so any other UTF-16 character becomes a question mark. */
static int next_unit(csv_reader *reader) {
    const int first = next_byte(reader);
    if (reader->encoding == CSV_BYTES || first == EOF) {
        return first;
    }
    const int second = next_byte(reader);
    const int unit = reader->encoding == CSV_UTF16_LE ? second * 256 + first : first * 256 + second;
    return second != EOF && unit < 0x80 ? unit : '?';
}

/* Every kind of line ending comes out as one newline. */
static int next_character(csv_reader *reader) {
    int c = next_unit(reader);
    if (c == '\n' && reader->after_return) {
        c = next_unit(reader);
    }
    reader->after_return = c == '\r';
    c = c == '\r' ? '\n' : c;
    reader->next_line += c == '\n';
    return c;
}

/* Drops spaces and UTF-8 no-break spaces, and the byte-order mark of a file joined to another. */
static char *trim(char *begin, char *end) {
    for (;;) {
        if (begin < end && (*begin == ' ' || *begin == '\t')) {
            begin++;
        } else if (begin < end && (end[-1] == ' ' || end[-1] == '\t')) {
            end--;
        } else if (end - begin >= 3 && memcmp(begin, "\xEF\xBB\xBF", 3) == 0) {
            begin += 3;
        } else if (end - begin >= 2 && memcmp(begin, "\xC2\xA0", 2) == 0) {
            begin += 2;
        } else if (end - begin >= 2 && memcmp(end - 2, "\xC2\xA0", 2) == 0) {
            end -= 2;
        } else {
            *end = '\0';
            return begin;
        }
    }
}

static bool is_delimiter(csv_reader *reader, int c) {
    if (reader->delimiter) {
        return c == reader->delimiter;
    }
    if (!reader->seen_delimiter && (c == ',' || c == ';' || c == '\t' || c == '|')) {
        reader->seen_delimiter = (char)c;
    }
    return c == reader->seen_delimiter;
}

static bool fail(csv_reader *reader, const char *error) {
    reader->error = error;
    return false;
}

/* Reads one record. The first `kept` characters are in the text already, and `c` is the next. */
static bool read_record(csv_reader *reader, int kept, int c) {
    char *field = reader->text;
    char *end = field + kept;
    bool is_closed = false;
    bool may_open =
        kept == 0; /* a quote opens only at a field's start, or as half of a doubled one */
    bool quoted = false;
    for (int previous = 0;; previous = c, c = next_character(reader)) {
        if (c == '\0') {
            return fail(reader,
                        "a zero byte: this is not a text file; unzip it, or save it as CSV");
        }
        if (end == reader->text + sizeof reader->text || reader->num_fields == CSV_MAX_FIELDS) {
            return fail(reader, quoted ? "a quote that is not closed within 65,535 bytes"
                                       : "a row of more than 65,535 bytes or 256 fields");
        }
        if (quoted && c == EOF) {
            return fail(reader, "a quote that is never closed");
        }
        if (c == '"' && (quoted || may_open)) {
            if (!quoted && previous == '"') {
                *end++ = '"';
            }
            is_closed = quoted;
            quoted = !quoted;
            may_open = true;
        } else if (!quoted && (c == '\n' || c == EOF || is_delimiter(reader, c))) {
            reader->fields[reader->num_fields++] = trim(field, end);
            if (c == '\n' || c == EOF) {
                return true;
            }
            field = ++end;
            may_open = true;
            is_closed = false;
        } else if (is_closed && c != ' ') {
            return fail(reader, "text after a closing quote");
        } else {
            *end++ = (char)c;
            may_open &= c == ' ';
        }
    }
}

bool csv_next(csv_reader *reader) {
    reader->num_fields = 0;
    while (reader->num_fields == 0) {
        reader->line = reader->next_line;
        reader->seen_delimiter = 0;
        int c = next_character(reader);
        int kept = 0;
        if (c == '#') { /* a comment only with a space: spreadsheets write errors as #N/A */
            c = next_character(reader);
            const bool is_comment = c == ' ' || c == '\n' || c == EOF;
            while (is_comment && c != '\n' && c != EOF) {
                c = next_character(reader);
            }
            reader->text[0] = '#';
            kept = !is_comment;
        }
        if (c == EOF) {
            return fail(reader, ferror(reader->file) ? strerror(errno) : NULL);
        }
        if (!read_record(reader, kept, c)) {
            return false;
        }
        while (reader->num_fields > 0 && reader->fields[reader->num_fields - 1][0] == '\0') {
            reader->num_fields--;
        }
    }
    return true;
}
