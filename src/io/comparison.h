/* Finds the rows of the tables being saved that differ from a base's, bit for bit. */
#ifndef TBE_IO_COMPARISON_H
#define TBE_IO_COMPARISON_H

#include "io/base.h"
#include "io/contents.h"
#include "io/scan.h"

/* Bytes that grow. */
typedef struct tbe_bytes {
    char *data;
    int64_t size;
    int64_t room;
} tbe_bytes;

typedef struct tbe_comparison {
    tbe_base base;
    char relative_path[PATH_MAX];
    int64_t *tensors; /* by table: the base's */
    tbe_scan scan;
    tbe_saved_table *table; /* the one being compared */
    int64_t gap;            /* since its last changed row */
    tbe_bytes rows;         /* the changed ones among those last compared */
    tbe_bytes gaps;         /* of all tables so far */
} tbe_comparison;

/* For a delta at `path`. It refuses a base that lacks a table in its shape and format, and one that
 * the delta would replace. Close the comparison whether this fails or not. */
tbe_status tbe_open_comparison(const char *path, const char *base, const tbe_contents *contents,
                               tbe_comparison **comparison);
void tbe_close_comparison(tbe_comparison *comparison);

/* What is found out about the table goes to `found`. */
tbe_status tbe_begin_comparing(tbe_comparison *comparison, int64_t table, tbe_saved_table *found);

/* Takes the table's next whole rows, and sets `rows`. */
tbe_status tbe_compare_rows(tbe_comparison *comparison, const char *data, int64_t bytes);

#endif
