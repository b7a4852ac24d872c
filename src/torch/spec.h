/* The string in which a graph holds the tables' shapes. python/densetbe/_spec.py writes it:
 *
 *   [1, tables, features, names?]  or  [2, tables, features, names?, formats]
 *
 * A table is [rows, width, padding id or null], and a feature is [table, pooling].
 */
#ifndef TBE_TORCH_SPEC_H
#define TBE_TORCH_SPEC_H

#include <stdbool.h>

#include "tbe/tbe.h"

typedef struct spec {
    tbe_table *tables;
    int64_t num_tables;
    tbe_feature *features;
    int64_t num_features;
    const char **names;  /* or NULL */
    char *strings;       /* which the names point into */
    bool has_formats;    /* the weights are then bytes, and each table has its dtype and offset */
    int64_t num_weights; /* the elements of that tensor */
} spec;

/* Into a zeroed spec. Free it after a failure too. What a layout checks is left to the layout. */
bool read_spec(const char *text, spec *s);

void free_spec(const spec *s);

#endif
