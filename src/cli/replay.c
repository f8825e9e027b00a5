#include "cli/command.h"

#include <inttypes.h>

static const cli_option options[] = {
    {"--run", "DIR", CLI_REQUIRED_TEXT, CLI_FIELD(out), .help = "the folder of the run"},
    {"--data", "PATH", CLI_TEXT_LIST, CLI_FIELD(data), .help = "its data set, if that has moved"},
    {0},
};

static void report_json(const mt_replay_result *result, mt_text *out)
{
    mt_text_printf(out, "{\"step\":%" PRId64 ",\"found\":%s", result->step,
                   result->found ? "true" : "false");
    if (result->found) {
        mt_text_printf(out, ",\"micro_batch\":%d", result->micro_batch);
        cli_json_text(out, ",\"images\":", result->images);
        cli_json_text(out, ",\"op\":", result->op);
        cli_json_text(out, ",\"detail\":", result->detail);
    }
    mt_text_printf(out, "}\n");
}

static void report(const mt_replay_result *result, mt_text *out)
{
    if (!result->found) {
        mt_text_printf(out,
                       "Step %" PRId64 " is finite on this device. If it is of the same kind as "
                       "the one that failed, suspect that one.\n",
                       result->step);
        return;
    }
    mt_text_printf(out, "Step %" PRId64 ", micro-batch %d (%s: ", result->step, result->micro_batch,
                   result->samples);
    mt_text_printable(out, result->images);
    mt_text_printf(out, ")\nThe first bad op is %s: %s\n", result->op, result->detail);
}

static mt_status run(const cli_arguments *arguments, cli_session *session, mt_error *err)
{
    const mt_replay_options replay = {.job = cli_job(arguments, session), .run = arguments->out};
    mt_replay_result result;
    MT_TRY(mt_replay(&replay, &result, err));
    (arguments->json ? report_json : report)(&result, &session->output);
    return MT_OK;
}

const cli_command cli_replay_command = {
    .name = "replay",
    .summary = "Run a step that was not finite again, and find the first bad op",
    .usage = "replay --run DIR [OPTION]...",
    .example = "replay --run runs/res50_fpn --cpus 1",
    .options = (const cli_option *const[]){options, cli_job_options, cli_output_options, NULL},
    .stops_itself = true,
    .run = run,
};
