#include "cli/command.h"

const cli_option cli_job_options[] = {
    {"--set", "KEY=VALUE", CLI_TEXT_LIST, CLI_FIELD(overrides),
     .help = "override a config key, as train.lr=0.01; repeatable"},
    {"--gpus", "LIST", CLI_TEXT, CLI_FIELD(gpus), .help = "use these GPUs, such as 0,1"},
    {"--cpus", "N", CLI_COUNT, CLI_FIELD(cpus), .help = "use N replicas on the CPU", .most = 256},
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
    return cli_signals_caught(&session->signals) != 0;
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
        .data = arguments->data,
        .weights = arguments->weights,
        .gpus = arguments->gpus,
        .cpus = arguments->cpus,
        .log = cli_log(session),
        .should_stop = should_stop,
    };
}
