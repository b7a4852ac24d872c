/* The tbe command. It uses the library through the public API alone. */
#include <string.h>

#include "cli/commands.h"
#include "cli/output.h"

const tbe_file *open_input(const arguments *given) {
    static tbe_file *file;
    const tbe_open_options options = {sizeof options, .num_tables = given->num_tables,
                                      .tables = given->num_tables ? given->tables : NULL};
    const tbe_status status = tbe_file_open(given->paths[0], &options, &file);
    if (status == TBE_INVALID_ARGUMENT && given->num_tables == 0 &&
        strstr(tbe_last_error(), "candidates")) {
        fail(EXIT_FAILURE, "%s\nChoose with --tables 'PATTERN', which may be repeated.",
             tbe_last_error());
    }
    require(status);
    return file;
}

int main(int argc, char **argv) {
    static const command commands[] = {{"info", run_info, 0, 1, "jt", ""},
                                       {"convert", run_convert, 2, 2, "jtd", "d"},
                                       {"lookup", run_lookup, 1, 1, "jtip", "i"},
                                       {0}};
    static arguments given;
    read_arguments(argc, argv, commands, &given)->run(&given);
    finish();
}
