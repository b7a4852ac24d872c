#include "cli/output.h"

#include <math.h>

static void print_escaped(const char *text, bool json) {
    while (*text) {
        printf("%s", tbe_escape_next(&text, json).text);
    }
}

void print_text(const char *text) { print_escaped(text, false); }

void print_json_text(const char *text) {
    printf("\"");
    print_escaped(text, true);
    printf("\"");
}

void print_number(float value, bool json) {
    if (!isfinite(value)) {
        printf(json ? "\"%s\"" : "%s", isnan(value) ? "nan" : value > 0 ? "inf" : "-inf");
    } else {
        printf("%.9g", value); /* which reads back as the same float */
    }
}

short_text readable_bytes(double bytes) {
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
    size_t unit = 0;
    for (; bytes >= 999.5 && unit + 1 < sizeof units / sizeof *units; unit++) {
        bytes /= 1000;
    }
    short_text result;
    (void)snprintf(result.text, sizeof result.text, "%.3g %s", bytes, units[unit]);
    return result;
}

void print_delta(const input *in, const char *base, int64_t changed_rows, bool json) {
    if (base && json) {
        printf("  \"base\": ");
        print_json_text(base);
        printf(",\n  \"changed_rows\": %" PRId64 ",\n", changed_rows);
    } else if (base) {
        int64_t rows = 0;
        for (int64_t t = 0; t < in->spec.num_tables; t++) {
            rows += in->spec.tables[t].rows;
        }
        printf("\nThe file is a delta. It holds %" PRId64 " of %" PRId64
               " rows, and the rest come from ",
               changed_rows, rows);
        print_text(base);
        printf("\n");
    }
}

void begin_tables(const char *columns, bool json) {
    if (json) {
        printf("{\n  \"tables\": [\n");
    } else {
        printf("%5s %11s %6s %5s %s  name\n", "table", "rows", "width", "type", columns);
    }
}

void begin_table(const input *in, int64_t table, bool json) {
    const tbe_table *shape = &in->spec.tables[table];
    const tbe_dtype dtype = in->dtypes[table];
    if (json) {
        printf("    {\"name\": ");
        print_json_text(in->names[table]);
        printf(", \"rows\": %" PRId64 ", \"width\": %" PRId64 ", \"dtype\": \"%s\", ", shape->rows,
               shape->width, tbe_dtype_names[dtype]);
    } else {
        printf("%5" PRId64 " %11" PRId64 " %6" PRId64 " %5s ", table, shape->rows, shape->width,
               tbe_dtype_names[dtype]);
    }
}

void end_table(const input *in, int64_t table, bool json) {
    if (json) {
        printf("}%s\n", table + 1 < in->spec.num_tables ? "," : "\n  ],");
    } else {
        printf("  ");
        print_text(in->names[table]);
        printf("\n");
    }
}
