#include "cli/arguments.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli/output.h"
#include "io/features.h"

const char *const dtype_names[] = {"fp32", "fp16", "bf16"};

static const char help[] =
    "Usage: tbe info [FILE] [--tables PATTERN]\n"
    "       tbe convert IN OUT --dtype fp16|bf16|fp32 [--tables PATTERN]\n"
    "       tbe lookup FILE [--table NAME] --ids 3,17,42 [--pooling sum|mean]\n"
    "\n"
    "  info     A file's tables, and the memory to serve and to train them.\n"
    "           Without a file, the back ends that this machine has.\n"
    "  convert  Writes the tables alone in another type, and reports each one's largest\n"
    "           rounding error. Refuses a value that would overflow.\n"
    "  lookup   Prints the pooled vector of some rows. By default it sums, unless\n"
    "           the file's features all take the table's mean.\n"
    "\n"
    "FILE and IN are safetensors files, or the .index.json of a sharded checkpoint.\n"
    "\n"
    "  --tables PATTERN  The tables to take: a tensor's name, or a pattern such as\n"
    "                    'emb.*.weight'. Repeat it for a list. By default, those that\n"
    "                    densetbe saved, or those named as in TorchRec or DLRM.\n"
    "  --json            Print JSON.\n"
    "  -h, --help        Print this.\n"
    "  -V, --version     Print the version.\n"
    "\n"
    "The exit status is 0 on success, 1 on failure, and 2 for a bad command line.\n";

/* clang-format off */
static const struct option flags[] = {
    {"tables", 1, 0, 't'}, {"table", 1, 0, 't'}, {"dtype", 1, 0, 'd'}, {"ids", 1, 0, 'i'},
    {"pooling", 1, 0, 'p'}, {"json", 0, 0, 'j'}, {"help", 0, 0, 'h'}, {"version", 0, 0, 'V'}, {0},
};
/* clang-format on */

static int32_t read_choice(const char *text, const char *const *names, int32_t count,
                           const char *rule) {
    for (int32_t i = 0; i < count; i++) {
        if (strcasecmp(text, names[i]) == 0) {
            return i;
        }
    }
    fail(EXIT_USAGE, "%s, not \"%s\"", rule, tbe_show(text).text);
}

/* No ids at all are an empty bag. */
static void read_ids(const char *text, arguments *given) {
    if (given->ids) {
        fail(EXIT_USAGE, "--ids is given twice");
    }
    given->ids = allocate(strlen(text), sizeof *given->ids);
    for (const char *at = text; *text;) {
        char *end = NULL;
        errno = 0;
        given->ids[given->num_ids++] = strtoll(at, &end, 10);
        const char *next = end + strspn(end, " \t\r\n");
        if (end == at || errno || (*next && *next != ',')) {
            fail(EXIT_USAGE, "--ids takes 64-bit integers with commas between, not \"%s\"",
                 tbe_show(at).text);
        }
        if (!*next) {
            return;
        }
        at = next + 1;
    }
}

static void read_flag(int code, const char *text, arguments *given) {
    switch (code) {
    case 't':
        given->tables[given->num_tables++] = text;
        break;
    case 'd':
        given->dtype = read_choice(text, dtype_names, 3, "--dtype takes fp16, bf16 or fp32");
        break;
    case 'p':
        given->pooling = read_choice(text, tbe_pooling_names, 2, "--pooling takes sum or mean");
        break;
    case 'i':
        read_ids(text, given);
        break;
    default:
        given->json = true;
        break;
    }
}

static const command *find_command(const char *name, const command *commands) {
    if (!name) {
        fail(EXIT_USAGE, "give a command: info, convert or lookup");
    }
    for (const command *c = commands; c->name; c++) {
        if (strcmp(name, c->name) == 0) {
            return c;
        }
    }
    fail(EXIT_USAGE, "there is no command \"%s\"", tbe_show(name).text);
}

static void check_flags(const command *chosen, const bool *is_given) {
    for (const struct option *flag = flags; flag->name; flag++) {
        if (is_given[flag->val] && !strchr(chosen->flags, flag->val)) {
            fail(EXIT_USAGE, "%s takes no --%s", chosen->name, flag->name);
        }
        if (!is_given[flag->val] && strchr(chosen->required, flag->val)) {
            fail(EXIT_USAGE, "%s needs --%s", chosen->name, flag->name);
        }
    }
}

static void read_paths(const command *chosen, char **words, int count, arguments *given) {
    if (count < chosen->fewest_paths) {
        fail(EXIT_USAGE, "%s needs %s", chosen->name,
             chosen->fewest_paths == 1 ? "a file" : "an input and an output file");
    }
    if (count > chosen->most_paths) {
        fail(EXIT_USAGE, "unexpected argument \"%s\"", tbe_show(words[chosen->most_paths]).text);
    }
    if (count == 0 && given->num_tables > 0) {
        fail(EXIT_USAGE, "--tables needs a file");
    }
    for (int i = 0; i < count; i++) {
        given->paths[i] = words[i];
    }
}

/* As getopt_long, without its abbreviations: a later option could make one ambiguous. */
static int next_flag(int argc, char **argv) {
    int index = -1;
    const int code = getopt_long(argc, argv, ":hV", flags, &index);
    if (code == ':' || code == '?') {
        const char letter[] = {'-', (char)optopt, '\0'};
        const bool is_long = strncmp(argv[optind - 1], "--", 2) == 0;
        fail(EXIT_USAGE, code == ':' ? "%s needs a value" : "unknown option %s",
             tbe_show(is_long ? argv[optind - 1] : letter).text);
    }
    if (index >= 0) {
        const bool has_value_apart = flags[index].has_arg && optarg == argv[optind - 1];
        const char *word = argv[optind - (has_value_apart ? 2 : 1)];
        if (strcspn(word + 2, "=") != strlen(flags[index].name)) {
            fail(EXIT_USAGE, "unknown option %s", tbe_show(word).text);
        }
    }
    return code;
}

const command *read_arguments(int argc, char **argv, const command *commands, arguments *given) {
    *given = (arguments){.tables = allocate((size_t)argc, sizeof *given->tables),
                         .dtype = NOT_GIVEN,
                         .pooling = NOT_GIVEN};
    bool is_given[128] = {0};
    bool wants_version = false;
    for (int code = 0; (code = next_flag(argc, argv)) != -1;) {
        if (code == 'h') {
            printf("%s", help);
            finish();
        } else if (code == 'V') {
            wants_version = true;
        } else {
            is_given[code] = true;
            read_flag(code, optarg ? optarg : "", given);
        }
    }
    if (wants_version) {
        printf(given->json ? "{\"version\": \"%s\"}\n" : "tbe %s\n", tbe_version());
        finish();
    }
    const command *chosen = find_command(optind < argc ? argv[optind] : NULL, commands);
    read_paths(chosen, argv + optind + 1, argc - optind - 1, given);
    check_flags(chosen, is_given);
    return chosen;
}
