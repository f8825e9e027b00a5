#include "cli/command.h"

static const cli_option options[] = {
    {"IMAGES...", NULL, CLI_OPERANDS, CLI_FIELD(operands), .help = "files, folders or patterns"},
    {"--weights", "W", CLI_REQUIRED_TEXT, CLI_FIELD(weights),
     .help = "a checkpoint, or another library's weights"},
    {"--out", "DIR", CLI_REQUIRED_TEXT, CLI_FIELD(out), .help = "where pictures and results go"},
    {"--threshold", "SCORE", CLI_FRACTION, CLI_FIELD(threshold),
     .help = "the lowest score to keep"},
    {0},
};

static mt_status run(const cli_arguments *arguments, cli_session *session, mt_error *err)
{
    (void)arguments;
    (void)session;
    return mt_fail(err, MT_ERR_INTERNAL, "this command is not built yet");
}

const cli_command cli_predict_command = {
    .name = "predict",
    .summary = "Detect objects in images",
    .usage = "predict --weights W IMAGES... --out DIR [OPTION]...",
    .example = "predict --weights best.safetensors photos --out found",
    .options = (const cli_option *const[]){options, NULL},
    .run = run,
};
