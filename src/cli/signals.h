/* signals.h: the first SIGINT or SIGTERM asks the job to stop; a second ends the process at once.
 * SIGHUP only asks it to stop, SIGUSR1 to save, and SIGQUIT to say what its threads are doing.
 * A thread waits for them, so that no system call of the job is interrupted.
 * Ownership: a zeroed cli_signals watches nothing. It borrows the terminal until released.
 * Threads: watch before any other thread starts; any thread may use the atomic fields. */
#ifndef MT_CLI_SIGNALS_H
#define MT_CLI_SIGNALS_H

#include "cli/terminal.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

enum { CLI_EXIT_SIGNAL_BASE = 128 };

typedef struct {
    cli_terminal *terminal;
    pthread_t thread;
    sigset_t watched;
    bool watching;

    atomic_int caught;        /* the first signal that asked to stop, or 0 */
    atomic_bool save, report; /* cleared by whoever serves the request */
    atomic_bool quiet;        /* another rank speaks for the job */
} cli_signals;

mt_status cli_signals_watch(cli_signals *signals, cli_terminal *terminal, mt_error *err);
/* Ends the thread. From here on SIGINT or SIGTERM ends the process. */
void cli_signals_release(cli_signals *signals);

#endif
