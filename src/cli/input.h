/* The file that a command reads. */
#ifndef TBE_CLI_INPUT_H
#define TBE_CLI_INPUT_H

#include "cli/arguments.h"

typedef struct input {
    tbe_file *file;
    tbe_layout_spec spec;
    const char **names;   /* by table */
    tbe_dtype *dtypes;    /* likewise */
    const char *base;     /* NULL unless it is a delta */
    int64_t changed_rows; /* that a delta holds */
} input;

/* The chosen tables of the first path. It stays open until the program ends. */
const input *open_input(const arguments *given);

int64_t row_bytes(const input *in, int64_t table, tbe_dtype dtype);
int64_t table_bytes(const input *in, int64_t table, tbe_dtype dtype);

#endif
