/* The tbe command. It uses the library through the public API alone. */
#include "cli/commands.h"
#include "cli/exits.h"

int main(int argc, char **argv) {
    static const command commands[] = {{"info", run_info, 0, 1, "jtfw", ""},
                                       {"convert", run_convert, 2, 2, "jtfwdbBpP", ""},
                                       {"lookup", run_lookup, 1, 1, "jtfwip", "i"},
                                       {"verify", run_verify, 1, 1, "jt", ""},
                                       {0}};
    static arguments given;
    read_arguments(argc, argv, commands, &given)->run(&given);
    finish();
}
