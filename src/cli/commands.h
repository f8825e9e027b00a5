/* commands.h: every command of the program, for main, the man page and shell completion.
 * Threads: constant. */
#ifndef MT_CLI_COMMANDS_H
#define MT_CLI_COMMANDS_H

#include "cli/command.h"

/* Ended by NULL. The first is the default. */
extern const cli_command *const cli_commands[];

#endif
