#include "cli/signals.h"

#include <signal.h>
#include <time.h>
#include <unistd.h>

/* Sent to the watching thread alone, to end it. */
#define RELEASE_SIGNAL SIGRTMIN

static sigset_t signal_set(bool stops, bool release)
{
    sigset_t set;
    sigemptyset(&set);
    if (stops) sigaddset(&set, SIGINT);
    if (stops) sigaddset(&set, SIGTERM);
    if (release) sigaddset(&set, RELEASE_SIGNAL);
    return set;
}

static void exit_at_once(int number)
{
    if (isatty(STDERR_FILENO)) (void)!write(STDERR_FILENO, "\n", 1); /* ends the bar's line */
    _exit(CLI_EXIT_SIGNAL_BASE + number);
}

/* From a handler, which runs even while this thread is stuck writing to a full pipe. */
static void exit_on_next_signal(void)
{
    const struct sigaction action = {.sa_handler = exit_at_once};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    const sigset_t stops = signal_set(true, false);
    pthread_sigmask(SIG_UNBLOCK, &stops, NULL);
}

static void *watch(void *context)
{
    cli_signals *signals = context;
    const sigset_t all = signal_set(true, true), stops = signal_set(true, false);
    int number;
    if (sigwait(&all, &number) != 0 || number == RELEASE_SIGNAL) return NULL;
    atomic_store(&signals->caught, number);

    /* timeout(1) signals the process and then its group: that is one request, not two. */
    sigtimedwait(&stops, NULL, &(struct timespec){.tv_nsec = 50000000});
    exit_on_next_signal();
    cli_terminal_message(signals->terminal, CLI_NOTE,
                         "Stopping. Interrupt again to exit at once, without saving.");
    const sigset_t release = signal_set(false, true);
    sigwait(&release, &number);
    return NULL;
}

mt_status cli_signals_watch(cli_signals *signals, cli_terminal *terminal, mt_error *err)
{
    const sigset_t all = signal_set(true, true);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    signals->terminal = terminal;
    const int failure = pthread_create(&signals->thread, NULL, watch, signals);
    if (failure)
        return mt_fail(err, MT_ERR_MEMORY, "cannot start a thread: %s", mt_reason(failure).text);
    signals->watching = true;
    return MT_OK;
}

int cli_signals_caught(cli_signals *signals)
{
    return atomic_load(&signals->caught);
}

void cli_signals_release(cli_signals *signals)
{
    if (!signals->watching) return;
    pthread_kill(signals->thread, RELEASE_SIGNAL);
    pthread_join(signals->thread, NULL);
    signals->watching = false;
    exit_on_next_signal();
}
