#include "mtrain/extract.h"
#include "cli/command.h"

static const cli_option options[] = {
    {"IMAGES...", NULL, CLI_OPERANDS, CLI_FIELD(operands),
     .help = "files, folders or patterns, such as 'photos/**/*.jpg'"},
    {"--data", "PATH", CLI_TEXT_LIST, CLI_FIELD(data), .help = "or the images of a data set"},
    {"--split", "NAME", CLI_TEXT, CLI_FIELD(split),
     .help = "only this split (default: training and validation)"},
    {"--weights", "W", CLI_TEXT, CLI_FIELD(weights), .help = "a backbone, or a detector with one"},
    {"--features", "PATH", CLI_TEXT_LIST, CLI_FIELD(features),
     .help = "or features in another format, to convert; repeatable"},
    {"--out", "FILE", CLI_REQUIRED_TEXT, CLI_FIELD(out), .help = "the .features file to write"},
    {"--pooled", NULL, CLI_SWITCH, CLI_FIELD(pooled), .help = "one vector an image, not a grid"},
    {"--type", "NAME", CLI_TEXT, CLI_FIELD(type), .help = "fp32 (the default), fp16 or bf16"},
    {"--compress", NULL, CLI_SWITCH, CLI_FIELD(compress), .help = "compress them, without loss"},
    {"--resume", NULL, CLI_SWITCH, CLI_FIELD(resume),
     .help = "accept a finished file (an unfinished one always goes on)"},
    {"--overwrite", NULL, CLI_SWITCH, CLI_FIELD(overwrite), .help = "start the file anew"},
    {"--cfg", "FILE", CLI_TEXT, CLI_FIELD(config), .help = "a config with [extract] keys"},
    {0},
};

static void report_json(const mt_extract_summary *summary, const char *file, mt_text *out)
{
    cli_json_text(out, "{\"out\":", file);
    mt_text_printf(out,
                   ",\"images\":%zu,\"skipped\":%zu,\"resumed\":%zu,\"height\":%d,\"width\":%d,"
                   "\"channels\":%d,\"bytes\":%ju}\n",
                   summary->images, summary->skipped, summary->resumed, summary->height,
                   summary->width, summary->channels, (uintmax_t)summary->bytes);
}

static void report(const mt_extract_summary *summary, const char *file, mt_text *out)
{
    mt_text_printf(out, "%zu image%s of %dx%dx%d, %s\n%s ", summary->images,
                   summary->images == 1 ? "" : "s", summary->height, summary->width,
                   summary->channels, mt_bytes((double)summary->bytes).text,
                   summary->resumed == summary->images ? "Nothing was left to do for" : "Wrote");
    mt_text_printable(out, file);
    mt_text_printf(out, "\n");
}

static mt_status run(const cli_arguments *arguments, cli_session *session, mt_error *err)
{
    const mt_extract_options extract = {.job = cli_job(arguments, session),
                                        .images = arguments->operands.items,
                                        .split = arguments->split,
                                        .out = arguments->out,
                                        .type = arguments->type,
                                        .pooled = arguments->pooled,
                                        .compress = arguments->compress,
                                        .overwrite = arguments->overwrite,
                                        .resume = arguments->resume};
    mt_extract_summary summary;
    const mt_status status = mt_extract(&extract, &summary, err);
    if (status == MT_OK)
        (arguments->json ? report_json : report)(&summary, arguments->out, &session->output);
    else if (summary.done)
        mt_text_printf(
            &session->advice, "%zu of %zu images are done; the same command%s goes on from there\n",
            summary.done, summary.images, arguments->overwrite ? " without --overwrite" : "");
    return status;
}

const cli_command cli_extract_command = {
    .name = "extract",
    .summary = "Write a backbone's features of images, for questions",
    .usage = "extract --weights W IMAGES... --out FILE [OPTION]...",
    .example = "extract --weights resnet152.pth train2014 val2014 --out coco.features",
    .options = (const cli_option *const[]){options, cli_job_options, cli_output_options, NULL},
    .stops_itself = true,
    .run = run,
};
