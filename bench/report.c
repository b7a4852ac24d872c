#include "report.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static void print_object(const cell *cells) {
    for (const cell *c = cells; c->name; c++) {
        printf("%s\"%s\": ", c == cells ? "  {" : ", ", c->name);
        if (c->text) {
            printf("\"%s\"", c->text);
        } else if (isfinite(c->number)) {
            printf("%.*f", c->decimals + 2 * (c->decimals > 0), c->number);
        } else {
            printf("null");
        }
    }
    printf("}");
}

static void print_line(const cell *cells, bool names) {
    for (const cell *c = cells; c->name; c++) {
        const int width = (int)fmax((double)strlen(c->name), c->text ? 9 : 7);
        if (c->json_only) {
            continue;
        }
        printf("%s", c > cells ? "  " : "");
        if (names || c->text || !isfinite(c->number)) {
            printf("%*s", width, names ? c->name : c->text ? c->text : "-");
        } else {
            printf("%*.*f", width, c->decimals, c->number);
        }
    }
    printf("\n");
}

void print_row(report *r, const cell *cells) {
    if (r->json) {
        printf("%s\n", r->rows == 0 ? "[" : ",");
        print_object(cells);
    } else {
        if (r->rows == 0) {
            print_line(cells, true);
        }
        print_line(cells, false);
    }
    r->rows++;
    (void)fflush(stdout);
}

void finish_report(const report *r, const char *legend) {
    printf("\n%s", r->json ? "]\n" : legend);
}
