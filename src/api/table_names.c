#include "api/table_names.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char **tbe_copy_names(const char *const *names, int64_t count) {
    size_t bytes = 0;
    for (int64_t t = 0; t < count; t++) {
        bytes += sizeof *names + strlen(names[t]) + 1;
    }
    const char **copies = bytes > 0 ? malloc(bytes) : NULL;
    if (copies) {
        char *next = (char *)(copies + count);
        for (int64_t t = 0; t < count; t++) {
            copies[t] = next;
            next = stpcpy(next, names[t]) + 1;
        }
    }
    return copies;
}

tbe_table_label tbe_label_table(const char *const *names, int64_t table) {
    tbe_table_label label;
    (void)snprintf(label.text, sizeof label.text, "table %" PRId64, table);
    if (names && strcmp(names[table], label.text + strlen("table ")) != 0) {
        (void)snprintf(label.text, sizeof label.text, "table \"%s\"", tbe_show(names[table]).text);
    }
    return label;
}
