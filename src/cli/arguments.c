#include "cli/arguments.h"

#include <ctype.h>
#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "api/text.h"
#include "cli/exits.h"

static const char help[] =
    "Usage: tbe info [FILE] [--tables PATTERN]\n"
    "       tbe convert IN OUT [--dtype [PATTERN=]TYPE] [--budget SIZE]\n"
    "                   [--tables PATTERN] [--pooling sum|mean|max|none]\n"
    "                   [--padding-id ID|none] [--base OLD]\n"
    "       tbe lookup FILE [--table NAME] --ids 3,17,42 [--pooling sum|mean|max]\n"
    "       tbe verify FILE [--tables PATTERN]\n"
    "\n"
    "  info     A file's tables, and the memory to serve and to train them.\n"
    "           Without a file, the back ends that this machine has.\n"
    "  convert  Writes the tables alone in other types, and reports each one's size,\n"
    "           its errors and its count of NaNs and infinities. Refuses a value that\n"
    "           a type cannot hold. It needs --dtype, --budget, --from or --base,\n"
    "           unless IN is a delta, which it folds into a whole file.\n"
    "  lookup   Prints the pooled vector of some rows. By default it sums, unless\n"
    "           the file's features all take the table's mean, or all its maximum.\n"
    "  verify   Reads the tables, and names each that does not match its checksum.\n"
    "           That is a failure, and so is a file without checksums.\n"
    "\n"
    "FILE and IN are safetensors files, or the .index.json of a sharded checkpoint.\n"
    "A list has commas or spaces between its items.\n"
    "\n"
    "  --tables PATTERN  The tables to take: a tensor's name, or a pattern such as\n"
    "                    'emb.*.weight'. Repeat it for a list. By default, those that\n"
    "                    densetbe saved, or those named as in TorchRec or DLRM.\n"
    "  --dtype TYPE      fp32, fp16, bf16, int8 or int4. Also by PyTorch's names,\n"
    "                    such as half or torch.bfloat16.\n"
    "  --dtype PATTERN=TYPE\n"
    "                    For the tables that match; repeat it, and the last match counts.\n"
    "                    The others get the plain --dtype or the budget's choice, or\n"
    "                    else keep their type.\n"
    "  --budget SIZE     Picks the types that have the least error in a file of at most\n"
    "                    this size. Small and narrow tables stay in fp16. 500MB and 2g\n"
    "                    are powers of 1000, 1.5GiB of 1024, and a plain number is bytes.\n"
    "  --base OLD        Writes a delta: only the rows that differ from those of OLD,\n"
    "                    which has the same names, shapes and types, and has to stay.\n"
    "  --from [PATTERN=]FORM\n"
    "                    Says that U8 tensors are another program's packed rows,\n"
    "                    as torch-int8, torch-int4, torchrec-int8 or torchrec-int4.\n"
    "  --width [PATTERN=]N\n"
    "                    The width of those rows, where the file does not record it.\n"
    "  --pooling LIST    For convert: one for all features, or one each.\n"
    "  --padding-id LIST The id that lookups skip: one for all tables, or one each.\n"
    "                    It is taken as written, so -1 is not the last row.\n"
    "  --json            Print JSON.\n"
    "  -h, --help        Print this.\n"
    "  -V, --version     Print the version.\n"
    "\n"
    "The exit status is 0 on success, 1 on failure, and 2 for a bad command line.\n";

/* clang-format off */
static const struct option flags[] = {
    {"tables", 1, 0, 't'}, {"table", 1, 0, 't'}, {"dtype", 1, 0, 'd'}, {"ids", 1, 0, 'i'},
    {"pooling", 1, 0, 'p'}, {"padding-id", 1, 0, 'P'}, {"json", 0, 0, 'j'}, {"help", 0, 0, 'h'},
    {"version", 0, 0, 'V'}, {"budget", 1, 0, 'b'}, {"from", 1, 0, 'f'}, {"width", 1, 0, 'w'},
    {"base", 1, 0, 'B'}, {0},
};
/* clang-format on */

/* getopt_long's code for a word that is no option. */
enum { PLAIN_WORD = 1 };

/* An option's value, or a plain word. */
typedef struct word {
    int code;
    const char *text;
} word;

static item_list *list_of(int code, arguments *given) {
    return code == 'i'   ? &given->ids
           : code == 'p' ? &given->poolings
           : code == 'P' ? &given->padding_ids
                         : NULL;
}

static void read_flag(word flag, arguments *given) {
    item_list *list = list_of(flag.code, given);
    if (list) {
        list->times_given++;
        add_items(list, flag.text);
    } else if (flag.code == 't') {
        given->tables[given->num_tables++] = flag.text;
    } else if (flag.code == 'd') {
        add_setting(&given->dtypes, flag.code, flag.text);
    } else if (flag.code == 'f' || flag.code == 'w') {
        add_setting(flag.code == 'f' ? &given->packings : &given->widths, flag.code, flag.text);
    } else if (flag.code == 'b') {
        given->budget = read_size(flag.text);
    } else if (flag.code == 'B') {
        if (given->base || flag.text[0] == '\0') {
            fail(EXIT_USAGE, given->base ? "--base is given twice" : "--base needs a value");
        }
        given->base = flag.text;
    }
}

/* As in "--budget 1.5 GiB" without quotes. */
static void read_budget_in_two_words(const char *number, const char *unit, arguments *given) {
    static char *size; /* an exit leaves it reachable */
    const size_t bytes = strlen(number) + strlen(unit) + sizeof " ";
    size = allocate(bytes, 1);
    (void)snprintf(size, bytes, "%s %s", number, unit);
    given->budget = read_size(size);
    free(size);
}

/* No ids at all are an empty bag. The other lists need an item. */
static void finish_lists(arguments *given) {
    if (given->ids.times_given > 1) {
        fail(EXIT_USAGE, "--ids is given twice");
    }
    for (const struct option *flag = flags; flag->name; flag++) {
        const item_list *list = list_of(flag->val, given);
        if (list && list->ends_in_comma) {
            fail(EXIT_USAGE, "--%s takes a value after each comma", flag->name);
        }
        if (list && list->times_given > 0 && list->count == 0 && list != &given->ids) {
            fail(EXIT_USAGE, "--%s needs a value", flag->name);
        }
    }
}

static const command *find_command(const word *words, int count, const command *commands) {
    const word *name = words;
    while (name < words + count && name->code != PLAIN_WORD) {
        name++;
    }
    if (name == words + count) {
        fail(EXIT_USAGE, "give a command: info, convert, lookup or verify");
    }
    for (const command *c = commands; c->name; c++) {
        if (strcmp(name->text, c->name) == 0) {
            return c;
        }
    }
    fail(EXIT_USAGE, "there is no command \"%s\"", tbe_show(name->text).text);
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
    if (is_given['w'] && !is_given['f']) {
        fail(EXIT_USAGE, "--width goes with --from");
    }
}

static void read_paths(const command *chosen, const char **words, int count, arguments *given) {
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
    if (count == 0 && given->packings.count > 0) {
        fail(EXIT_USAGE, "--from needs a file");
    }
    for (int i = 0; i < count; i++) {
        given->paths[i] = words[i];
    }
}

/* As getopt_long, without its abbreviations: a later option could make one ambiguous. */
static int next_flag(int argc, char **argv) {
    int index = -1;
    const int code = getopt_long(argc, argv, "-:hV", flags, &index);
    if (code == ':' || code == '?') {
        const char letter[] = {'-', (char)optopt, '\0'};
        const bool is_long = strncmp(argv[optind - 1], "--", 2) == 0;
        fail(EXIT_USAGE, code == ':' ? "%s needs a value" : "unknown option %s",
             tbe_show(is_long ? argv[optind - 1] : letter).text);
    }
    if (index >= 0) {
        const bool has_value_apart = flags[index].has_arg && optarg == argv[optind - 1];
        const char *typed = argv[optind - (has_value_apart ? 2 : 1)];
        if (strcspn(typed + 2, "=") != strlen(flags[index].name)) {
            fail(EXIT_USAGE, "unknown option %s", tbe_show(typed).text);
        }
    }
    return code;
}

static bool is_negative_number(const char *text) {
    return text[0] == '-' && isdigit((unsigned char)text[1]);
}

/* In the order that they were typed. Returns their count. */
static int split_words(int argc, char **argv, word *words) {
    int count = 0;
    for (;;) {
        /* getopt_long would take it for options. Before its first call, it cannot be moved on. */
        if (count > 0 && optind < argc && is_negative_number(argv[optind])) {
            words[count++] = (word){PLAIN_WORD, argv[optind++]};
            continue;
        }
        const int code = next_flag(argc, argv);
        if (code == -1) {
            break;
        }
        if (code == 'h') {
            printf("%s", help);
            finish();
        }
        const bool is_repeat = code == 'V' && count > 0 && words[count - 1].code == code;
        if (!is_repeat) { /* -VV is one argument, and has room for one word */
            words[count++] = (word){code, optarg ? optarg : ""};
        }
    }
    words[count++] = (word){0, ""}; /* what follows "--" continues no list */
    while (optind < argc) {
        words[count++] = (word){PLAIN_WORD, argv[optind++]};
    }
    return count;
}

/* Reads the options, and collects the command and its paths in `plain`. Returns their count.
 * Plain words continue the list before them, as in
 * "--ids 3 17 42", only if they are too many to be the paths: a file may be named "17". */
static int read_words(const word *words, int count, bool has_spare_words, arguments *given,
                      const char **plain) {
    int num_plain = 0;
    int open_list = 0; /* its option's code */
    for (const word *w = words; w < words + count; w++) {
        /* The words end with one of code 0, so an option has a word after it. */
        if (w->code == 'b' && has_spare_words && w[1].code == PLAIN_WORD &&
            is_size_unit(w[1].text)) {
            read_budget_in_two_words(w->text, w[1].text, given);
            open_list = 0;
            w++;
        } else if (w->code != PLAIN_WORD) {
            read_flag(*w, given);
            open_list = list_of(w->code, given) ? w->code : 0;
        } else if (has_spare_words && open_list && continues_list(open_list, w->text)) {
            add_items(list_of(open_list, given), w->text);
        } else {
            open_list = 0;
            plain[num_plain++] = w->text;
        }
    }
    return num_plain;
}

const command *read_arguments(int argc, char **argv, const command *commands, arguments *given) {
    *given = (arguments){.tables = allocate((size_t)argc, sizeof *given->tables), .budget = -1};
    static word *words; /* these two last until the program ends */
    static const char **plain;
    words = allocate((size_t)argc, sizeof *words);
    plain = allocate((size_t)argc, sizeof *plain);
    const int count = split_words(argc, argv, words);
    bool is_given[128] = {0};
    int num_plain = 0;
    for (const word *w = words; w < words + count; w++) {
        is_given[w->code] = true;
        num_plain += w->code == PLAIN_WORD;
    }
    given->json = is_given['j'];
    if (is_given['V']) {
        printf(given->json ? "{\"version\": \"%s\"}\n" : "tbe %s\n", tbe_version());
        finish();
    }
    const command *chosen = find_command(words, count, commands);
    num_plain = read_words(words, count, num_plain > 1 + chosen->most_paths, given, plain);
    read_paths(chosen, plain + 1, num_plain - 1, given);
    check_flags(chosen, is_given);
    finish_lists(given);
    return chosen;
}
