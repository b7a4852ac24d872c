/* The records of a CSV file, one at a time and each with its line. libcsv parses them. */
#ifndef EXAMPLES_RATINGS_RECORDS_H
#define EXAMPLES_RATINGS_RECORDS_H

#include <csv.h>
#include <stdbool.h>
#include <stdint.h>

enum { MAX_FIELDS = 256 };

typedef struct record_reader {
    /* The current record. Fields are unquoted and trimmed; trailing empty ones are dropped. */
    int64_t line;
    int num_fields;
    char *fields[MAX_FIELDS];
    const char *error;

    /* Until the caller sets this, each record's first comma, semicolon, tab or bar splits it. */
    bool keeps_delimiter;

    struct csv_parser parser;
    char *text;
    char *next;
    char *end;
    char *next_field; /* fields overwrite the text that they were parsed from */
    int64_t next_line;
    bool is_complete;
} record_reader;

/* False, with errno set, if the file cannot be read. */
bool open_records(record_reader *reader, const char *path);
void close_records(record_reader *reader);

/* Moves to the next record that is neither empty nor a "# " comment. False at the end of the file,
 * and on a fault, which `error` then describes and `line` locates. */
bool read_record(record_reader *reader);

#endif
