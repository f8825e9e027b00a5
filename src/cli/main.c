#include "base/file.h"
#include "cli/commands.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void describe_program(mt_text *out)
{
    mt_text_printf(
        out, "mtrain trains object detectors, and models that answer questions about images.\n\n");
    for (size_t i = 0; cli_commands[i]; i++)
        mt_text_printf(out, "%-6s mtrain %s\n", i ? "" : "Usage:", cli_commands[i]->usage);
    mt_text_printf(out, "       mtrain --version\n\nCommands:\n");
    for (size_t i = 0; cli_commands[i]; i++)
        mt_text_printf(out, "  %-10s%s\n", cli_commands[i]->name, cli_commands[i]->summary);
    mt_text_printf(out, "\n'mtrain COMMAND --help' lists a command's options.\n"
                        "'mtrain --cfg demo.ini' trains a small model on built-in data.\n");
}

static void describe_command(const cli_command *command, mt_text *out)
{
    mt_text_printf(out, "%s.\n\nUsage: mtrain %s\n\nOptions:\n", command->summary, command->usage);
    cli_describe_options(command->options, out);
    mt_text_printf(out, "\nExample:\n  mtrain %s\n", command->example);
}

static bool is_help(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

static const cli_command *find_command(const char *name, mt_error *err)
{
    cli_guess guess = {.typed = name};
    for (size_t i = 0; cli_commands[i]; i++) {
        if (strcmp(cli_commands[i]->name, name) == 0) return cli_commands[i];
        cli_guess_offer(&guess, cli_commands[i]->name);
    }
    cli_guess_offer(&guess, "--help");
    cli_guess_offer(&guess, "--version");
    cli_guess_fail(&guess, "command", err);
    return NULL;
}

static mt_status run_here(const cli_command *command, const cli_arguments *arguments,
                          cli_session *session, mt_error *err)
{
    if (command->stops_itself) MT_TRY(cli_signals_watch(&session->signals, session->terminal, err));
    if (command->joins_ranks) MT_TRY(mt_ranks_join(&session->ranks, err));
    session->signals.quiet = mt_ranks_own(session->ranks) != 0;
    return command->run(arguments, session, err);
}

static mt_status run_command(const cli_command *command, char *const *words, cli_session *session,
                             mt_error *err)
{
    for (char *const *word = words; *word && strcmp(*word, "--") != 0; word++)
        if (is_help(*word)) {
            describe_command(command, &session->output);
            return MT_OK;
        }
    cli_arguments arguments = {0};
    mt_status status = cli_parse(command->options, words, &arguments, err);
    if (status != MT_OK)
        mt_text_printf(&session->advice, "See 'mtrain %s --help'.", command->name);
    else if (arguments.ranks > 1 && !mt_ranks_launched())
        status = mt_ranks_launch(arguments.ranks, session->argv, &session->launched_status, err);
    else
        status = run_here(command, &arguments, session, err);
    cli_arguments_free(&arguments);
    return status;
}

static mt_status dispatch(char *const *words, cli_session *session, mt_error *err)
{
    if (is_help(words[0])) {
        describe_program(&session->output);
        return MT_OK;
    }
    if (strcmp(words[0], "--version") == 0) {
        mt_text_printf(&session->output, "mtrain %s\n", mt_version());
        return MT_OK;
    }
    if (words[0][0] == '-') return run_command(cli_commands[0], words, session, err);
    const cli_command *command = find_command(words[0], err);
    if (command) return run_command(command, words + 1, session, err);
    mt_text_printf(&session->advice, "See 'mtrain --help'.");
    return MT_ERR_INPUT;
}

static mt_status write_output(const mt_text *output, mt_error *err)
{
    MT_TRY(mt_text_check(output, err));
    if (output->length == 0) return MT_OK;
    MT_TRY(mt_write_all(STDOUT_FILENO, "standard output", output->data, output->length, err));
    /* Network file systems report a failed write only now. */
    if (close(STDOUT_FILENO) == 0) return MT_OK;
    return mt_fail(err, MT_ERR_IO, "cannot write standard output: %s", mt_reason(errno).text);
}

static int exit_status_of(mt_status status, cli_session *session)
{
    const int caught = session->signals.caught; /* none, if only another rank was signalled */
    switch (status) {
    case MT_OK: return session->launched_status;
    case MT_STOPPED: return CLI_EXIT_SIGNAL_BASE + (caught ? caught : SIGTERM);
    case MT_ERR_INPUT: return CLI_EXIT_BAD_INPUT;
    default: return CLI_EXIT_FAILED;
    }
}

static int run(cli_session *session)
{
    mt_error err, later;
    mt_status status = dispatch(session->argv + 1, session, &err);
    cli_signals_release(&session->signals);
    cli_terminal_end_tasks(session->terminal);
    if (mt_ranks_own(session->ranks) == 0) {
        const mt_status written = write_output(&session->output, status == MT_OK ? &err : &later);
        if (status == MT_OK) status = written;
    }
    if (mt_ranks_reports(session->ranks)) {
        if (status != MT_OK)
            cli_terminal_message(session->terminal, status == MT_STOPPED ? CLI_NOTE : CLI_ERROR,
                                 err.message);
        if (session->advice.length)
            cli_terminal_message(session->terminal, CLI_NOTE, session->advice.data);
    }
    mt_ranks_leave(session->ranks, status == MT_OK ? NULL : &err);
    /* After a device has failed, the driver's exit handlers may wait for it for ever. */
    if (status == MT_ERR_DEVICE || status == MT_ERR_STALLED) _exit(CLI_EXIT_FAILED);
    return exit_status_of(status, session);
}

int main(int argc, char **argv)
{
    /* Neither a reader that goes away nor a limit on file size may end a training run. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    cli_terminal terminal;
    cli_terminal_open(&terminal);
    cli_session session = {.argv = argv, .terminal = &terminal};
    int exit_status = CLI_EXIT_BAD_INPUT;
    if (argc > 1) {
        exit_status = run(&session);
    } else {
        describe_program(&session.advice);
        fputs(mt_text_string(&session.advice), stderr);
    }
    mt_text_free(&session.output);
    mt_text_free(&session.advice);
    cli_terminal_close(&terminal);
    return exit_status;
}
