#include "cli/command.h"

static const cli_option options[] = {
    {"--data", "PATH", CLI_REQUIRED_LIST, CLI_FIELD(data),
     .help = "a data set's folder or file; repeat to join several"},
    {"--out", "FILE", CLI_REQUIRED_TEXT, CLI_FIELD(out), .help = "the file to write"},
    {0},
};

static mt_status run(const cli_arguments *arguments, cli_session *session, mt_error *err)
{
    (void)arguments;
    (void)session;
    return mt_fail(err, MT_ERR_INTERNAL, "this command is not built yet");
}

const cli_command cli_convert_command = {
    .name = "convert",
    .summary = "Write a data set as COCO JSON",
    .usage = "convert --data PATH [--split NAME] --out FILE",
    .example = "convert --data my-data --out all.json",
    .options = (const cli_option *const[]){options, NULL},
    .run = run,
};
