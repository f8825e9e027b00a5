#include "cli/command.h"

#include <limits.h>
#include <poll.h>
#include <unistd.h>

const cli_option cli_job_options[] = {
    {"--set", "KEY=VALUE", CLI_TEXT_LIST, CLI_FIELD(overrides),
     .help = "override a config key, as train.lr=0.01; repeatable"},
    {"--gpus", "LIST", CLI_TEXT, CLI_FIELD(gpus), .help = "use these GPUs, such as 0,1"},
    {"--cpus", "N", CLI_COUNT, CLI_FIELD(cpus), .help = "use N replicas on the CPU", .most = 256},
    {0},
};

const cli_option cli_ranks_options[] = {
    {"--ranks", "N", CLI_COUNT, CLI_FIELD(ranks),
     .help = "run N processes, dividing --gpus or each with --cpus", .most = 256},
    {0},
};

const cli_option cli_output_options[] = {
    {"--json", NULL, CLI_SWITCH, CLI_FIELD(json), .help = "print the results as JSON"},
    {0},
};

static void on_message(void *user, mt_log_level level, const char *line)
{
    const cli_session *session = user;
    cli_terminal_message(session->terminal, level == MT_LOG_WARNING ? CLI_WARNING : CLI_NOTE, line);
}

static void on_progress(void *user, const mt_progress *progress)
{
    const cli_session *session = user;
    cli_terminal_progress(session->terminal, progress);
}

static bool should_stop(void *user)
{
    cli_session *session = user;
    return session->signals.caught != 0;
}

static bool should_save(void *user)
{
    cli_session *session = user;
    return atomic_exchange(&session->signals.save, false);
}

static bool should_report(void *user)
{
    cli_session *session = user;
    return atomic_exchange(&session->signals.report, false);
}

/* Not through the terminal: the stuck thread may be holding that, on a full pipe. */
static void give_up(void *user, const mt_error *why)
{
    const cli_session *session = user;
    mt_text line = {0};
    mt_text_printf(&line, "%serror: ", session->terminal->interactive ? "\n" : "");
    mt_text_printable(&line, why->message);
    mt_text_printf(&line, "\n");
    if (poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, 1000) > 0)
        (void)!write(STDERR_FILENO, line.data, line.length < PIPE_BUF ? line.length : PIPE_BUF);
    _exit(CLI_EXIT_FAILED);
}

mt_log cli_log(cli_session *session)
{
    return (mt_log){on_message, on_progress, session};
}

mt_job cli_job(const cli_arguments *arguments, cli_session *session)
{
    return (mt_job){
        .config = arguments->config,
        .overrides = arguments->overrides.items,
        .data = arguments->data.count ? arguments->data.items[0] : NULL,
        .more_data = arguments->data.count ? arguments->data.items + 1 : NULL,
        .weights = arguments->weights,
        .gpus = arguments->gpus,
        .cpus = arguments->cpus,
        .log = cli_log(session),
        .should_stop = should_stop,
        .should_save = should_save,
        .should_report = should_report,
        .give_up = give_up,
        .ranks = session->ranks,
        .proposals = arguments->proposals,
        .features = arguments->features.items,
    };
}
