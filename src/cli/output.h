/* What the commands print. */
#ifndef TBE_CLI_OUTPUT_H
#define TBE_CLI_OUTPUT_H

#include <inttypes.h>
#include <stdio.h>

#include "api/text.h"
#include "cli/input.h"

void print_text(const char *text);
void print_json_text(const char *text);

/* JSON has no NaN or infinity, so those become the strings "nan", "inf" and "-inf". */
void print_number(float value, bool json);

typedef struct short_text {
    char text[24];
} short_text;

/* As "1.64 GB". */
short_text readable_bytes(double bytes);

/* Says what a delta holds, as two keys of an open JSON object or as a sentence. For a whole file,
 * `base` is NULL and it prints nothing. */
void print_delta(const input *in, const char *base, int64_t changed_rows, bool json);

/* The start of a table's JSON object, which stays open, or of its line, which ends with its name:
 * there, a name's width cannot upset the columns. */
void begin_table(const input *in, int64_t table, bool json);
void end_table(const input *in, int64_t table, bool json);

/* Comes before the tables. `columns` heads what goes between begin_table and end_table. */
void begin_tables(const char *columns, bool json);

#endif
