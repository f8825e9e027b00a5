/* command.h: what a command of the program is, and what commands share.
 * Ownership: main owns the session and lends it to the command.
 * Threads: the main thread. */
#ifndef MT_CLI_COMMAND_H
#define MT_CLI_COMMAND_H

#include "cli/options.h"
#include "cli/signals.h"
#include "cli/terminal.h"

typedef struct {
    char *const *argv;
    cli_terminal *terminal;
    cli_signals signals;
    mt_text output; /* for standard output, written if the command succeeds */
    mt_text advice; /* for standard error, after the message of a failure */
} cli_session;

typedef struct {
    const char *name, *summary, *usage, *example;
    const cli_option *const *options;
    bool stops_itself; /* on a signal it is asked to stop, instead of being killed */
    mt_status (*run)(const cli_arguments *arguments, cli_session *session, mt_error *err);
} cli_command;

extern const cli_command cli_train_command, cli_eval_command, cli_score_command;

/* For commands that run a model, and for those that print results. */
extern const cli_option cli_job_options[], cli_output_options[];

/* Both are bound to the session's terminal, and the job to its signals too. */
mt_log cli_log(cli_session *session);
mt_job cli_job(const cli_arguments *arguments, cli_session *session);

#endif
