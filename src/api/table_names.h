/* What messages call a layout's tables. */
#ifndef TBE_API_TABLE_NAMES_H
#define TBE_API_TABLE_NAMES_H

#include <tbe/tbe.h>

#include "api/text.h"

/* The list and its strings in one block, for free(). NULL if memory runs out. */
const char **tbe_copy_names(const char *const *names, int64_t count);

typedef struct tbe_table_label {
    char text[sizeof(tbe_shown) + sizeof "table \"\""];
} tbe_table_label;

/* `table "item"`, or `table 1` where `names` is NULL or only repeats the number. */
tbe_table_label tbe_label_table(const char *const *names, int64_t table);

#endif
