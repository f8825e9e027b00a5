/* command.h: what a command of the program is, and what commands share.
 * Ownership: main owns the session and lends it to the command.
 * Threads: the main thread. */
#ifndef MT_CLI_COMMAND_H
#define MT_CLI_COMMAND_H

#include "cli/options.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "mtrain/machine.h"

enum { CLI_EXIT_DONE, CLI_EXIT_FAILED, CLI_EXIT_BAD_INPUT };

typedef struct {
    char *const *argv;
    cli_terminal *terminal;
    cli_signals signals;
    mt_ranks *ranks;
    int launched_status; /* of the ranks that this process ran instead of the command */
    mt_text output;      /* for standard output, written when the command ends, however it does */
    mt_text advice;      /* for standard error, after the message of a failure */
} cli_session;

typedef struct {
    const char *name, *summary, *usage, *example;
    const cli_option *const *options;
    bool stops_itself; /* on a signal it is asked to stop, instead of being killed */
    bool joins_ranks;
    mt_status (*run)(const cli_arguments *arguments, cli_session *session, mt_error *err);
} cli_command;

extern const cli_command cli_train_command, cli_eval_command, cli_score_command;
extern const cli_command cli_check_command, cli_convert_command;
extern const cli_command cli_predict_command, cli_propose_command, cli_export_command;
extern const cli_command cli_extract_command;
extern const cli_command cli_replay_command, cli_devices_command, cli_selftest_command;

/* For commands that run a model, that join ranks, and that print results. */
extern const cli_option cli_job_options[], cli_ranks_options[], cli_output_options[];

/* Both are bound to the session's terminal, and the job to its signals too. */
mt_log cli_log(cli_session *session);
mt_job cli_job(const cli_arguments *arguments, cli_session *session);

/* A line per device and the table of links; or the same as members of a JSON object. */
void cli_report_inventory(const mt_inventory *inventory, bool json, mt_text *out);
/* Appends `before`, then `text` as a JSON string, or null if it is empty. */
void cli_json_text(mt_text *out, const char *before, const char *text);

#endif
