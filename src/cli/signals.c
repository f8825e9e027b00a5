#include "cli/signals.h"

#include "base/thread.h"

#include <time.h>
#include <unistd.h>

/* Sent to the watching thread alone, to end it. */
#define RELEASE_SIGNAL SIGRTMIN

static sigset_t interrupts(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGINT);
    sigaddset(&set, SIGTERM);
    return set;
}

static void exit_at_once(int number)
{
    if (isatty(STDERR_FILENO)) (void)!write(STDERR_FILENO, "\n", 1); /* ends the bar's line */
    _exit(CLI_EXIT_SIGNAL_BASE + number);
}

/* From a handler, which runs even while this thread is stuck writing to a full pipe. */
static void exit_on_next_interrupt(void)
{
    const struct sigaction action = {.sa_handler = exit_at_once};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    const sigset_t set = interrupts();
    pthread_sigmask(SIG_UNBLOCK, &set, NULL);
}

static void on_interrupt(cli_signals *signals)
{
    /* timeout(1) signals the process and then its group: that is one request, not two. */
    const sigset_t set = interrupts();
    sigtimedwait(&set, NULL, &(struct timespec){.tv_nsec = 50000000});
    sigdelset(&signals->watched, SIGINT);
    sigdelset(&signals->watched, SIGTERM);
    exit_on_next_interrupt();
    if (!signals->quiet)
        cli_terminal_message(signals->terminal, CLI_NOTE,
                             "Stopping. Interrupt again to exit at once, without saving.");
}

static void *watch(void *context)
{
    cli_signals *signals = context;
    for (int number; sigwait(&signals->watched, &number) == 0 && number != RELEASE_SIGNAL;) {
        if (number == SIGUSR1)
            signals->save = true;
        else if (number == SIGQUIT)
            signals->report = true;
        else if (!signals->caught)
            signals->caught = number;
        if (number == SIGINT || number == SIGTERM) on_interrupt(signals);
    }
    return NULL;
}

mt_status cli_signals_watch(cli_signals *signals, cli_terminal *terminal, mt_error *err)
{
    signals->terminal = terminal;
    signals->watched = interrupts();
    sigaddset(&signals->watched, SIGUSR1);
    sigaddset(&signals->watched, SIGQUIT);
    sigaddset(&signals->watched, RELEASE_SIGNAL);
    struct sigaction hangup;
    sigaction(SIGHUP, NULL, &hangup);
    const bool under_nohup = hangup.sa_handler == SIG_IGN;
    if (!under_nohup) sigaddset(&signals->watched, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &signals->watched, NULL);

    MT_TRY(mt_thread_start(&signals->thread, watch, signals, "a thread", err));
    signals->watching = true;
    return MT_OK;
}

void cli_signals_release(cli_signals *signals)
{
    if (!signals->watching) return;
    pthread_kill(signals->thread, RELEASE_SIGNAL);
    pthread_join(signals->thread, NULL);
    signals->watching = false;
    exit_on_next_interrupt();
}
