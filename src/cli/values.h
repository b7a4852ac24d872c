/* The values of the command line's options. Each reader exits on a bad one. */
#ifndef TBE_CLI_VALUES_H
#define TBE_CLI_VALUES_H

#include <stdbool.h>

#include "io/features.h"

enum { NUM_DTYPES = sizeof tbe_dtype_names / sizeof *tbe_dtype_names };

/* What an option lists, as text. */
typedef struct item_list {
    const char **items;
    int64_t count;
    int64_t room;
    int64_t times_given;
    bool ends_in_comma;
} item_list;

/* An option's value for all tables, or PATTERN=VALUE for some. */
typedef struct setting {
    const char *pattern; /* NULL: the tables that no pattern matches */
    int64_t value;
} setting;

/* Those without a pattern come first, so a later setting always overrides an earlier one. */
typedef struct setting_list {
    setting *items;
    int64_t count;
} setting_list;

/* `code` is that of --dtype, --from or --width. */
void add_setting(setting_list *list, int code, const char *text);

/* Bytes, from a number and its unit. */
int64_t read_size(const char *text);

bool is_size_unit(const char *text);

/* Adds the items of `text`, which have commas or spaces between them. */
void add_items(item_list *list, const char *text);

/* Whether a word could be more items for the option with this code. */
bool continues_list(int code, const char *word);

/* `rule` says what the option takes. */
int64_t read_integer(const char *item, const char *rule);
tbe_pooling read_pooling(const char *item, bool allows_none, const char *rule);

bool is_none(const char *item);

#endif
