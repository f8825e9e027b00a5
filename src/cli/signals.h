/* signals.h: the first SIGINT or SIGTERM asks the job to stop; a second ends the process at once.
 * A thread waits for them, so that no system call of the job is interrupted.
 * Ownership: a zeroed cli_signals watches nothing. It borrows the terminal until released.
 * Threads: watch before any other thread starts; any thread may call cli_signals_caught. */
#ifndef MT_CLI_SIGNALS_H
#define MT_CLI_SIGNALS_H

#include "cli/terminal.h"

#include <pthread.h>
#include <stdatomic.h>

enum { CLI_EXIT_SIGNAL_BASE = 128 };

typedef struct {
    cli_terminal *terminal;
    pthread_t thread;
    bool watching;
    atomic_int caught;
} cli_signals;

mt_status cli_signals_watch(cli_signals *signals, cli_terminal *terminal, mt_error *err);
/* The first signal's number, or 0. */
int cli_signals_caught(cli_signals *signals);
/* Ends the thread. From here on a signal ends the process. */
void cli_signals_release(cli_signals *signals);

#endif
