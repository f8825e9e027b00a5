#include "cli/command.h"
#include "cli/report.h"

#include <string.h>

static const cli_option options[] = {
    {"--truth", "PATH", CLI_REQUIRED_LIST, CLI_FIELD(data),
     .help = "a data set's folder or file; repeat to join several"},
    {"--results", "FILE", CLI_REQUIRED_TEXT, CLI_FIELD(results), .help = "a COCO results file"},
    {"--split", "NAME", CLI_TEXT, CLI_FIELD(split),
     .help = "its split (default: val, else test, else all)"},
    {"--metric", "NAME", CLI_TEXT, CLI_FIELD(metric), .help = "bbox (the default)"},
    {"--max-detections", "N", CLI_COUNT, CLI_FIELD(max_detections),
     .help = "how many count per image and class (default: 100)", .most = 1000000},
    {"--set", "KEY=VALUE", CLI_TEXT_LIST, CLI_FIELD(overrides),
     .help = "choose what is held out, as data.split_seed=1"},
    {0},
};

static mt_status run(const cli_arguments *arguments, cli_session *session, mt_error *err)
{
    if (arguments->metric && strcmp(arguments->metric, "bbox") != 0)
        return mt_fail(err, MT_ERR_INPUT, "--metric must be bbox, not '%s'", arguments->metric);
    const mt_score_options score = {
        .truth = arguments->data.items[0],
        .more_truth = arguments->data.items + 1,
        .overrides = arguments->overrides.items,
        .split = arguments->split,
        .results = arguments->results,
        .max_detections = arguments->max_detections,
        .log = cli_log(session),
    };
    mt_metrics metrics;
    MT_TRY(mt_score(&score, &metrics, err));
    cli_report_metrics(&metrics, arguments->json, &session->output);
    mt_metrics_free(&metrics);
    return MT_OK;
}

const cli_command cli_score_command = {
    .name = "score",
    .summary = "Measure the COCO metrics of a results file",
    .usage = "score --truth PATH --results FILE [OPTION]...",
    .example = "score --truth instances_val2017.json --results detections.json",
    .options = (const cli_option *const[]){options, cli_output_options, NULL},
    .run = run,
};
