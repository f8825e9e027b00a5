#include "mtrain/export.h"
#include "cli/command.h"

#include <string.h>

static const cli_option options[] = {
    {"--weights", "W", CLI_REQUIRED_TEXT, CLI_FIELD(weights),
     .help = "a checkpoint, or another library's weights"},
    {"--out", "FILE", CLI_REQUIRED_TEXT, CLI_FIELD(out),
     .help = ".onnx, .pth, .safetensors or .weights"},
    {"--threshold", "SCORE", CLI_FRACTION, CLI_FIELD(threshold),
     .help = "the lowest score that ONNX gives (default: as eval)"},
    {"--data", "PATH", CLI_TEXT_LIST, CLI_FIELD(data),
     .help = "a data set, for weights that name no classes"},
    {"--cfg", "FILE", CLI_TEXT, CLI_FIELD(config), .help = "a config, for weights that carry none"},
    {"--set", "KEY=VALUE", CLI_TEXT_LIST, CLI_FIELD(overrides),
     .help = "override a key, as eval.min_size=640; repeatable"},
    {0},
};

static void report_json(const mt_export_summary *summary, const char *path, mt_text *out)
{
    cli_json_text(out, "{\"out\":", path);
    cli_json_text(out, ",\"format\":", summary->format);
    mt_text_printf(out, ",\"classes\":%zu,\"threshold\":", summary->classes);
    mt_text_json_number(out, summary->threshold);
    cli_json_text(out, ",\"python\":", summary->python ? summary->python : "");
    mt_text_printf(out, "}\n");
}

/* The whole is Python, so that it can be saved and run. */
static void report_state_dict(const mt_export_summary *summary, const char *path, mt_text *out)
{
    mt_text_printf(out, "# Wrote ");
    mt_text_printable(out, path);
    mt_text_printf(out, ". To load it:\n%s", summary->python);
}

static void report_darknet(const char *path, mt_text *out)
{
    mt_text_printf(out, "Wrote ");
    mt_text_printable(out, path);
    mt_text_printf(out, ", and its .cfg and .names beside it.\n");
}

static void report_onnx(const mt_export_summary *summary, const cli_arguments *arguments,
                        mt_text *out)
{
    mt_text_printf(out, "Wrote ");
    mt_text_printable(out, arguments->out);
    mt_text_printf(
        out, "\nIt takes image (uint8 RGB, height x width x 3) and gives boxes, scores, labels.\n");
    if (!arguments->threshold.given)
        mt_text_printf(
            out, "Like eval it keeps low scores; show those from %.3g up, or give --threshold.\n",
            summary->threshold);
}

static mt_status run(const cli_arguments *arguments, cli_session *session, mt_error *err)
{
    const cli_fraction threshold = arguments->threshold;
    const mt_export_options request = {
        .job = cli_job(arguments, session),
        .out = arguments->out,
        .threshold = threshold.given && threshold.value == 0 ? MT_KEEP_ALL : threshold.value,
    };
    mt_export_summary summary;
    MT_TRY(mt_export(&request, &summary, err));
    if (arguments->json)
        report_json(&summary, arguments->out, &session->output);
    else if (summary.python)
        report_state_dict(&summary, arguments->out, &session->output);
    else if (strcmp(summary.format, "weights") == 0)
        report_darknet(arguments->out, &session->output);
    else
        report_onnx(&summary, arguments, &session->output);
    mt_export_summary_free(&summary);
    return MT_OK;
}

const cli_command cli_export_command = {
    .name = "export",
    .summary = "Write a model for ONNX Runtime, torchvision or Darknet",
    .usage = "export --weights W --out FILE [OPTION]...",
    .example = "export --weights best.safetensors --out model.onnx",
    .options = (const cli_option *const[]){options, cli_output_options, NULL},
    .stops_itself = true,
    .run = run,
};
