#include "cli/command.h"
#include "mtrain/data.h"

static const cli_option options[] = {
    {"--data", "PATH", CLI_REQUIRED_LIST, CLI_FIELD(data),
     .help = "a data set's folder or file; repeat to join several"},
    {"--split", "NAME", CLI_TEXT, CLI_FIELD(split), .help = "only this split (default: all)"},
    {"--out", "FILE", CLI_REQUIRED_TEXT, CLI_FIELD(out), .help = "the .json file to write"},
    {"--boxes-only", NULL, CLI_SWITCH, CLI_FIELD(boxes_only),
     .help = "neither read nor write masks"},
    {"--set", "KEY=VALUE", CLI_TEXT_LIST, CLI_FIELD(overrides),
     .help = "choose what is held out, as data.split_seed=1"},
    {0},
};

static mt_status run(const cli_arguments *arguments, cli_session *session, mt_error *err)
{
    const mt_convert_options convert = {.job = cli_job(arguments, session),
                                        .split = arguments->split,
                                        .out = arguments->out,
                                        .boxes_only = arguments->boxes_only};
    return mt_convert(&convert, err);
}

const cli_command cli_convert_command = {
    .name = "convert",
    .summary = "Write a data set as COCO JSON",
    .usage = "convert --data PATH [--split NAME] --out FILE [OPTION]...",
    .example = "convert --data my-data --out all.json",
    .options = (const cli_option *const[]){options, NULL},
    .stops_itself = true,
    .run = run,
};
