#include "mtrain/propose.h"
#include "cli/command.h"

static const cli_option options[] = {
    {"--weights", "W", CLI_TEXT, CLI_FIELD(weights), .help = "a model that has an RPN"},
    {"--proposals", "PATH", CLI_TEXT, CLI_FIELD(proposals),
     .help = "or proposals in another format, to convert"},
    {"--data", "PATH", CLI_TEXT_LIST, CLI_FIELD(data),
     .help = "a data set (default: the built-in one)"},
    {"--split", "NAME", CLI_TEXT, CLI_FIELD(split),
     .help = "only this split (default: training and validation)"},
    {"--out", "FILE", CLI_REQUIRED_TEXT, CLI_FIELD(out), .help = "the .proposals file to write"},
    {"--cfg", "FILE", CLI_TEXT, CLI_FIELD(config), .help = "a config, for weights that carry none"},
    {0},
};

static void report_json(const mt_propose_summary *summary, const char *file, mt_text *out)
{
    cli_json_text(out, "{\"out\":", file);
    mt_text_printf(out, ",\"splits\":[");
    for (size_t i = 0; i < summary->split_count; i++) {
        const mt_proposed_split *split = &summary->splits[i];
        cli_json_text(out, i ? ",{\"name\":" : "{\"name\":", split->name);
        mt_text_printf(out, ",\"images\":%zu,\"proposals\":%zu", split->images, split->proposals);
        for (int k = 0; k < MT_PROPOSAL_LIMITS; k++) {
            mt_text_printf(out, ",\"ar%d\":", split->recall[k].proposals);
            mt_text_json_number(out, split->recall[k].ar);
        }
        mt_text_printf(out, "}");
    }
    mt_text_printf(out, "]}\n");
}

static void report(const mt_propose_summary *summary, const char *file, mt_text *out)
{
    for (size_t i = 0; i < summary->split_count; i++) {
        const mt_proposed_split *split = &summary->splits[i];
        mt_text_printable(out, split->name);
        mt_text_printf(out, ": %zu proposal%s in %zu image%s", split->proposals,
                       split->proposals == 1 ? "" : "s", split->images,
                       split->images == 1 ? "" : "s");
        for (int k = 0; k < MT_PROPOSAL_LIMITS && split->recall[k].ar >= 0; k++)
            mt_text_printf(out, "%s %.3f at %d", k ? " and" : "; average recall",
                           split->recall[k].ar, split->recall[k].proposals);
        mt_text_printf(out, "\n");
    }
    mt_text_printf(out, "Wrote ");
    mt_text_printable(out, file);
    mt_text_printf(out, "\n");
}

static mt_status run(const cli_arguments *arguments, cli_session *session, mt_error *err)
{
    const mt_propose_options propose = {
        .job = cli_job(arguments, session), .split = arguments->split, .out = arguments->out};
    mt_propose_summary summary;
    MT_TRY(mt_propose(&propose, &summary, err));
    (arguments->json ? report_json : report)(&summary, arguments->out, &session->output);
    return MT_OK;
}

const cli_command cli_propose_command = {
    .name = "propose",
    .summary = "Write a data set's proposals, for Fast R-CNN",
    .usage = "propose --weights W [--data PATH] --out FILE [OPTION]...",
    .example = "propose --weights rpn.safetensors --data my-data --out my.proposals",
    .options = (const cli_option *const[]){options, cli_job_options, cli_ranks_options,
                                           cli_output_options, NULL},
    .stops_itself = true,
    .joins_ranks = true,
    .run = run,
};
