/* What a new file holds, which is what its header describes. */
#ifndef TBE_IO_CONTENTS_H
#define TBE_IO_CONTENTS_H

#include <stdio.h>

#include "core/layout.h"

/* What is known only once a table has been written. All but the checksum are a delta's. */
typedef struct tbe_saved_table {
    uint64_t checksum;
    uint64_t base_checksum;
    int64_t changed_rows;
    int64_t gap_bytes;
} tbe_saved_table;

typedef struct tbe_contents {
    const tbe_layout *layout; /* gives the shapes, the features and the padding ids */
    const char *const *names; /* NULL: the tables' numbers */
    const tbe_dtype *dtypes;
    const char *base;             /* as a delta names it; NULL for a whole file */
    const tbe_saved_table *saved; /* NULL until the tables are written */
} tbe_contents;

/* Until then it is what gives the longest header. */
static inline tbe_saved_table tbe_saved_or_largest(const tbe_contents *contents, int64_t table) {
    const int64_t rows = contents->layout->tables[table].rows;
    return contents->saved ? contents->saved[table]
                           : (tbe_saved_table){.changed_rows = rows, .gap_bytes = rows};
}

typedef struct tbe_table_number {
    char text[24];
} tbe_table_number;

/* The result may lie in `number`. */
static inline const char *tbe_saved_name(const tbe_contents *contents, int64_t table,
                                         tbe_table_number *number) {
    (void)snprintf(number->text, sizeof number->text, "%" PRId64, table);
    return contents->names ? contents->names[table] : number->text;
}

#endif
