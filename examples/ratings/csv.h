/* Reads delimited text as people and spreadsheets save it: UTF-8 or UTF-16, with or without a
 * byte-order mark; any line ending; quotes; commas, semicolons, tabs or bars between fields. */
#ifndef EXAMPLES_RATINGS_CSV_H
#define EXAMPLES_RATINGS_CSV_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum { CSV_MAX_FIELDS = 256, CSV_MAX_RECORD_BYTES = 65536 };

typedef struct csv_reader {
    FILE *file;
    enum { CSV_BYTES, CSV_UTF16_LE, CSV_UTF16_BE } encoding;
    int unread[4]; /* bytes that were read ahead, last first */
    int num_unread;
    bool after_return;
    int64_t next_line;

    /* Until the caller sets it, any of the four splits fields, and `seen_delimiter` says which. */
    char delimiter;
    char seen_delimiter;

    /* The current record. Fields are unquoted and trimmed; trailing empty ones are dropped. */
    int64_t line;
    int num_fields;
    char *fields[CSV_MAX_FIELDS];
    const char *error;
    char text[CSV_MAX_RECORD_BYTES];
} csv_reader;

/* False, with errno set, if the file cannot be opened. */
bool csv_open(csv_reader *reader, const char *path);
void csv_close(csv_reader *reader);

/* Moves to the next record that is neither empty nor a "# " comment. False at the end of the file,
 * and on a fault, which `error` then describes and `line` locates. */
bool csv_next(csv_reader *reader);

#endif
