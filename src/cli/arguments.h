/* The command line. */
#ifndef TBE_CLI_ARGUMENTS_H
#define TBE_CLI_ARGUMENTS_H

#include <stdbool.h>

#include "cli/values.h"
#include "tbe/file.h"

typedef struct arguments {
    const char *paths[2];
    const char **tables;
    int64_t num_tables;
    item_list ids;
    item_list poolings;
    item_list padding_ids;
    setting_list dtypes;
    setting_list packings;
    setting_list widths;
    int64_t budget;   /* in bytes; -1 for none */
    const char *base; /* NULL for none */
    bool json;
} arguments;

typedef struct command {
    const char *name;
    void (*run)(const arguments *given);
    int fewest_paths;
    int most_paths;
    const char *flags;    /* the codes of those that it takes */
    const char *required; /* likewise */
} command;

/* `commands` ends with a NULL name. Exits after --help or --version, and on a bad argument. */
const command *read_arguments(int argc, char **argv, const command *commands, arguments *given);

#endif
