/* Each command returns on success, and exits on failure. */
#ifndef TBE_CLI_COMMANDS_H
#define TBE_CLI_COMMANDS_H

#include "cli/arguments.h"

void run_info(const arguments *given);
void run_convert(const arguments *given);
void run_lookup(const arguments *given);
void run_verify(const arguments *given);

/* `tbe info` without a file. */
void describe_machine(bool json);

#endif
