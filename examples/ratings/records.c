#include "records.h"

#include <stdlib.h>
#include <string.h>

#include "text.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define NO_BREAK_SPACE "\xC2\xA0"

/* If libcsv were not strict, one stray quote could swallow rows in silence. It reports empty lines
 * too, so that each record's line is known. */
enum { OPTIONS = CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL };

/* Only spaces may stand between a field's quotes and its delimiters. */
static int is_space(unsigned char c) { return c == ' '; }

static size_t length_if_first(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? strlen(prefix) : 0;
}

bool open_records(record_reader *reader, const char *path) {
    size_t size = 0;
    char *text = read_text(path, &size);
    if (!text) {
        return false;
    }
    *reader = (record_reader){.text = text,
                              .next = text + length_if_first(text, BYTE_ORDER_MARK),
                              .end = text + size,
                              .next_line = 1};
    csv_init(&reader->parser, OPTIONS);
    csv_set_space_func(&reader->parser, is_space);
    return true;
}

void close_records(record_reader *reader) {
    csv_free(&reader->parser);
    free(reader->text);
}

/* Files that were joined end to end have a byte-order mark in the middle. */
static size_t length_of_blank(const char *text) {
    return strspn(text, " \t") + length_if_first(text, NO_BREAK_SPACE) +
           length_if_first(text, BYTE_ORDER_MARK);
}

static char *trim(char *field) {
    while (length_of_blank(field) > 0) {
        field += length_of_blank(field);
    }
    char *end = field;
    for (char *c = field; *c;) {
        const size_t blank = length_of_blank(c);
        c += blank > 0 ? blank : 1;
        end = blank > 0 ? end : c;
    }
    *end = '\0';
    return field;
}

static void take_field(void *field, size_t size, void *context) {
    record_reader *reader = context;
    if (reader->num_fields == MAX_FIELDS) {
        reader->error = "a row of more than 256 fields";
        return;
    }
    memcpy(reader->next_field, field, size);
    reader->next_field[size] = '\0';
    reader->fields[reader->num_fields++] = trim(reader->next_field);
    reader->next_field += size + 1;
}

static void end_record(int terminator, void *context) {
    (void)terminator;
    ((record_reader *)context)->is_complete = true;
}

/* Every kind of line ending comes out as one newline. */
static char next_character(record_reader *reader) {
    const char c = *reader->next++;
    if (c != '\r' && c != '\n') {
        return c;
    }
    reader->next += c == '\r' && *reader->next == '\n';
    reader->next_line++;
    return '\n';
}

/* One character at a time, as libcsv neither counts lines nor stops after a record. */
static bool parse(record_reader *reader, char c) {
    return csv_parse(&reader->parser, &c, 1, take_field, end_record, reader) == 1;
}

/* Strict libcsv also refuses a quote in mid-field, as in `a 12" single`, which does no harm. */
static bool parse_quote_as_text(record_reader *reader) {
    csv_set_opts(&reader->parser, 0);
    csv_set_quote(&reader->parser, '\0');
    const bool is_parsed = parse(reader, '"');
    csv_set_quote(&reader->parser, '"');
    csv_set_opts(&reader->parser, OPTIONS);
    return is_parsed;
}

static void parse_record(record_reader *reader) {
    reader->next_field = reader->next;
    reader->is_complete = false;
    while (reader->next < reader->end && !reader->is_complete && !reader->error) {
        const char c = next_character(reader);
        if (!reader->keeps_delimiter && reader->num_fields == 0 && strchr(",;\t|", c)) {
            csv_set_delim(&reader->parser, (unsigned char)c);
        }
        if (c == '\0') {
            reader->error = "a zero byte: this is not a text file; unzip it, or save it as CSV";
        } else if (!parse(reader, c) && !(c == '"' && parse_quote_as_text(reader))) {
            const int status = csv_error(&reader->parser);
            reader->error =
                status == CSV_EPARSE ? "text after a closing quote" : csv_strerror(status);
        }
    }
    if (!reader->error && csv_fini(&reader->parser, take_field, end_record, reader) != 0) {
        reader->error = "a quote that is never closed";
    }
}

/* Only with a space, as spreadsheets write errors as #N/A. */
static bool is_comment(const char *line) { return line[0] == '#' && strchr(" \r\n", line[1]); }

bool read_record(record_reader *reader) {
    reader->num_fields = 0;
    while (reader->next < reader->end && reader->num_fields == 0 && !reader->error) {
        reader->line = reader->next_line;
        if (is_comment(reader->next)) {
            while (reader->next < reader->end && next_character(reader) != '\n') {
            }
        } else {
            parse_record(reader);
        }
        while (reader->num_fields > 0 && reader->fields[reader->num_fields - 1][0] == '\0') {
            reader->num_fields--;
        }
    }
    return reader->num_fields > 0 && !reader->error;
}
