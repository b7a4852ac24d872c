/* Prints rows of results as they come: as an aligned table, or as a JSON array of objects. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include <stdbool.h>

typedef struct cell {
    const char *name;
    const char *text; /* NULL for a number */
    double number;    /* NaN where it was not measured */
    int decimals;
    bool json_only;
} cell;

typedef struct report {
    bool json;
    int rows;
} report;

/* The cells end with a NULL name. */
void print_row(report *r, const cell *cells);

/* The legend is for readers of the table. */
void finish_report(const report *r, const char *legend);

#endif
