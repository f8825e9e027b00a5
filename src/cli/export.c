#include "cli/command.h"

static const cli_option options[] = {
    {"--weights", "W", CLI_REQUIRED_TEXT, CLI_FIELD(weights),
     .help = "a checkpoint, or another library's weights"},
    {"--out", "FILE", CLI_REQUIRED_TEXT, CLI_FIELD(out), .help = ".onnx, .pth or .safetensors"},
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

const cli_command cli_export_command = {
    .name = "export",
    .summary = "Write a model for ONNX Runtime or torchvision",
    .usage = "export --weights W --out FILE",
    .example = "export --weights best.safetensors --out model.onnx",
    .options = (const cli_option *const[]){options, NULL},
    .run = run,
};
