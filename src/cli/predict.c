#include "mtrain/predict.h"
#include "cli/ask.h"

static const cli_option options[] = {
    {"IMAGES...", NULL, CLI_OPERANDS, CLI_FIELD(operands),
     .help = "files, folders or patterns, such as 'photos/**/*.jpg'"},
    {"--weights", "W", CLI_REQUIRED_TEXT, CLI_FIELD(weights),
     .help = "a checkpoint, or another library's weights"},
    {"--out", "DIR", CLI_TEXT, CLI_FIELD(out),
     .help = "the folder for the pictures and results.json"},
    {"--question", "TEXT", CLI_TEXT_LIST, CLI_FIELD(questions),
     .help = "ask a VQA model this; repeatable, and needs no --out"},
    {"--features", "PATH", CLI_TEXT_LIST, CLI_FIELD(features),
     .help = "the images' stored features, for --question"},
    {"--threshold", "SCORE", CLI_FRACTION, CLI_FIELD(threshold),
     .help = "the lowest score to keep (default: for the best F1)"},
    {"--no-pictures", NULL, CLI_SWITCH, CLI_FIELD(no_pictures), .help = "write only the results"},
    {"--data", "PATH", CLI_TEXT_LIST, CLI_FIELD(data),
     .help = "a data set, for its ids; without IMAGES, its images"},
    {"--split", "NAME", CLI_TEXT, CLI_FIELD(split),
     .help = "its split (default: val, else test, else the only one)"},
    {"--proposals", "PATH", CLI_TEXT, CLI_FIELD(proposals),
     .help = "the images' proposals, for a model with no RPN"},
    {"--cfg", "FILE", CLI_TEXT, CLI_FIELD(config), .help = "a config, for weights that carry none"},
    {0},
};

static const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

static void report_json(const mt_predict_summary *summary, const char *folder, mt_text *out)
{
    mt_text_printf(out,
                   "{\"images\":%zu,\"images_without_detections\":%zu,\"unreadable\":%zu,"
                   "\"detections\":%zu,\"threshold\":",
                   summary->images, summary->images_without_detections, summary->unreadable,
                   summary->detections);
    mt_text_json_number(out, summary->threshold);
    cli_json_text(out, ",\"out\":", folder);
    mt_text_printf(out, "}\n");
}

static void report(const mt_predict_summary *summary, const cli_arguments *arguments, mt_text *out)
{
    mt_text_printf(out, "%zu detection%s in %zu image%s", summary->detections,
                   plural(summary->detections), summary->images, plural(summary->images));
    if (summary->images_without_detections && summary->detections)
        mt_text_printf(out, "; none in %zu of them", summary->images_without_detections);
    mt_text_printf(out, "\nWrote %sresults.json and images.json in ",
                   arguments->no_pictures ? "" : "the pictures, ");
    mt_text_printable(out, arguments->out);
    mt_text_printf(out, "\n");
}

static mt_status run(const cli_arguments *arguments, cli_session *session, mt_error *err)
{
    if (arguments->questions.count) return cli_ask(arguments, session, err);
    if (arguments->features.count) return mt_fail(err, MT_ERR_INPUT, "--features needs --question");
    if (!arguments->out)
        return mt_fail(err, MT_ERR_INPUT,
                       "--out DIR is required, or --question TEXT for a VQA model");
    const cli_fraction threshold = arguments->threshold;
    const mt_predict_options predict = {
        .job = cli_job(arguments, session),
        .threshold = threshold.given && threshold.value == 0 ? MT_KEEP_ALL : threshold.value,
        .images = arguments->operands.items,
        .split = arguments->split,
        .out = arguments->out,
        .no_pictures = arguments->no_pictures,
    };
    mt_predict_summary summary;
    const mt_status status = mt_predict(&predict, &summary, err);
    if (summary.written && arguments->json)
        report_json(&summary, arguments->out, &session->output);
    else if (summary.written)
        report(&summary, arguments, &session->output);
    return status;
}

const cli_command cli_predict_command = {
    .name = "predict",
    .summary = "Detect objects in images, or answer questions about them",
    .usage = "predict --weights W IMAGES... --out DIR [OPTION]...",
    .example = "predict --weights best.safetensors photos --out found",
    .options = (const cli_option *const[]){options, cli_job_options, cli_output_options, NULL},
    .stops_itself = true,
    .run = run,
};
