#include "cli/command.h"

static const cli_option options[] = {
    {"--data", "PATH", CLI_REQUIRED_LIST, CLI_FIELD(data),
     .help = "a data set's folder or file; repeat to join several"},
    {"--out", "DIR", CLI_TEXT, CLI_FIELD(out), .help = "draw samples there"},
    {0},
};

static mt_status run(const cli_arguments *arguments, cli_session *session, mt_error *err)
{
    (void)arguments;
    (void)session;
    return mt_fail(err, MT_ERR_INTERNAL, "this command is not built yet");
}

const cli_command cli_check_command = {
    .name = "check",
    .summary = "Report every problem of a data set",
    .usage = "check --data PATH [--cfg FILE] [OPTION]...",
    .example = "check --data my-data",
    .options = (const cli_option *const[]){options, NULL},
    .run = run,
};
