#include "cli/command.h"
#include "cli/report.h"

static const cli_option options[] = {
    {"--weights", "W", CLI_REQUIRED_TEXT, CLI_FIELD(weights),
     .help = "a checkpoint, or torchvision's or Detectron2's weights"},
    {"--data", "PATH", CLI_TEXT_LIST, CLI_FIELD(data),
     .help = "a data set (default: the built-in one)"},
    {"--split", "NAME", CLI_TEXT, CLI_FIELD(split),
     .help = "its split (default: val, else test, else the only one)"},
    {"--cfg", "FILE", CLI_TEXT, CLI_FIELD(config), .help = "a config, for weights that carry none"},
    {"--proposals", "PATH", CLI_TEXT, CLI_FIELD(proposals),
     .help = "the images' proposals, for a model with no RPN"},
    {"--features", "PATH", CLI_TEXT_LIST, CLI_FIELD(features),
     .help = "the images' stored features, for questions; repeatable"},
    {"--results", "FILE", CLI_TEXT, CLI_FIELD(results),
     .help = "also write a COCO results file, or the answers"},
    {"--submission", "PATH", CLI_TEXT, CLI_FIELD(submission),
     .help = "also write WIDER FACE's folder, or VQA's JSON file"},
    {0},
};

static mt_status run(const cli_arguments *arguments, cli_session *session, mt_error *err)
{
    const mt_evaluate_options evaluate = {
        .job = cli_job(arguments, session),
        .split = arguments->split,
        .results = arguments->results,
        .submission = arguments->submission,
    };
    mt_metrics metrics;
    MT_TRY(mt_evaluate(&evaluate, &metrics, err));
    cli_report_metrics(&metrics, arguments->json, &session->output);
    mt_metrics_free(&metrics);
    return MT_OK;
}

const cli_command cli_eval_command = {
    .name = "eval",
    .summary = "Measure a model's metrics on a data set",
    .usage = "eval --weights W [--data PATH] [OPTION]...",
    .example = "eval --weights runs/res50_fpn/best.safetensors --data my-data",
    .options = (const cli_option *const[]){options, cli_job_options, cli_ranks_options,
                                           cli_output_options, NULL},
    .stops_itself = true,
    .joins_ranks = true,
    .run = run,
};
