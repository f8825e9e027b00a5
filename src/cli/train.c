#include "cli/command.h"
#include "cli/report.h"

#include <string.h>

static const cli_option options[] = {
    {"--cfg", "FILE", CLI_TEXT, CLI_FIELD(config),
     .help = "a config file, or the name of a shipped one"},
    {"--data", "PATH", CLI_TEXT_LIST, CLI_FIELD(data),
     .help = "a data set's folder or file; repeat to join several"},
    {"--weights", "W", CLI_TEXT, CLI_FIELD(weights),
     .help = "initial weights: a file, hf:OWNER/NAME or none"},
    {"--proposals", "FILE", CLI_TEXT, CLI_FIELD(proposals),
     .help = "fixed proposals for Fast R-CNN: a file or a folder"},
    {"--features", "PATH", CLI_TEXT_LIST, CLI_FIELD(features),
     .help = "the images' stored features, for questions; repeatable"},
    {"--out", "DIR", CLI_TEXT, CLI_FIELD(out),
     .help = "the run's folder (default: runs/<config's name>)"},
    {"--resume", NULL, CLI_SWITCH, CLI_FIELD(resume),
     .help = "go on from the folder's last checkpoint"},
    {"--overwrite", NULL, CLI_SWITCH, CLI_FIELD(overwrite),
     .help = "replace the run that the folder holds"},
    {"--profile", NULL, CLI_SWITCH, CLI_FIELD(profile),
     .help = "print the time of each op and phase, and write a trace"},
    {0},
};

static void append_shell_word(mt_text *out, const char *word)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_@%+=:,./-";
    if (!word[strspn(word, plain)]) {
        mt_text_printf(out, "%s", word);
        return;
    }
    /* Only $'...' can spell control characters without sending them to the terminal. */
    mt_text printable = {0};
    mt_text_printable(&printable, word);
    const bool escaped = printable.length != strlen(word);
    mt_text_free(&printable);

    mt_text_printf(out, escaped ? "$'" : "'");
    for (const unsigned char *c = (const unsigned char *)word; *c; c++) {
        if (escaped && !strchr(plain, *c))
            mt_text_printf(out, "\\x%02x", *c);
        else if (*c == '\'')
            mt_text_printf(out, "'\\''");
        else
            mt_text_printf(out, "%c", *c);
    }
    mt_text_printf(out, "'");
}

static void advise_resuming(cli_session *session)
{
    const bool by_launcher = session->ranks && !mt_ranks_launched();
    mt_text_printf(&session->advice,
                   "To resume%s: ", by_launcher ? ", with the same launcher" : "");
    for (char *const *word = session->argv; *word; word++) {
        if (strcmp(*word, "--resume") == 0 || strcmp(*word, "--overwrite") == 0) continue;
        append_shell_word(&session->advice, *word);
        mt_text_printf(&session->advice, " ");
    }
    mt_text_printf(&session->advice, "--resume");
}

static void advise_replaying(const cli_session *session, const char *folder, mt_text *out)
{
    mt_text_printf(out, "To find the first bad op: ");
    append_shell_word(out, session->argv[0]);
    mt_text_printf(out, " replay --run ");
    append_shell_word(out, folder);
}

static mt_status run(const cli_arguments *arguments, cli_session *session, mt_error *err)
{
    if (!arguments->config && !arguments->resume)
        return mt_fail(err, MT_ERR_INPUT, "--cfg FILE is required; try --cfg demo.ini");
    mt_train_outcome outcome;
    const mt_train_options train = {
        .job = cli_job(arguments, session),
        .out = arguments->out,
        .resume = arguments->resume,
        .overwrite = arguments->overwrite,
        .profile = arguments->profile,
        .outcome = &outcome,
    };
    mt_metrics metrics;
    const mt_status status = mt_train(&train, &metrics, err);
    if (outcome.replayable && (status == MT_OK || status == MT_ERR_NUMERIC))
        advise_replaying(session, outcome.folder, &session->advice);
    else if (status != MT_OK && (outcome.resumable || (status == MT_STOPPED && arguments->resume)))
        advise_resuming(session);
    if (status != MT_OK) return status;

    if (metrics.images)
        cli_report_metrics(&metrics, arguments->json, &session->output);
    else if (arguments->json)
        mt_text_printf(&session->output, "{}\n");
    mt_metrics_free(&metrics);
    return MT_OK;
}

const cli_command cli_train_command = {
    .name = "train",
    .summary = "Train a model",
    .usage = "[train] --cfg FILE [--data PATH] [OPTION]...",
    .example = "--cfg res50_fpn.ini --data my-data --set train.epochs=12",
    .options = (const cli_option *const[]){options, cli_job_options, cli_ranks_options,
                                           cli_output_options, NULL},
    .stops_itself = true,
    .joins_ranks = true,
    .run = run,
};
