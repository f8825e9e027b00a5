/* ask.h: `mtrain predict` with --question. Threads: the main thread. */
#ifndef MT_CLI_ASK_H
#define MT_CLI_ASK_H

#include "cli/command.h"

mt_status cli_ask(const cli_arguments *arguments, cli_session *session, mt_error *err);

#endif
