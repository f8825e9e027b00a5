/* terminal.h: messages and progress on standard error: a bar on a terminal, else plain lines.
 * Ownership: text is lent for the call.
 * Threads: open and close on the main thread while no other runs; the rest from any. */
#ifndef MT_CLI_TERMINAL_H
#define MT_CLI_TERMINAL_H

#include "base/text.h"

#include <pthread.h>

enum { CLI_MAX_TASKS = 8 };

typedef struct {
    char name[128], detail[256];
    double done, total;
    double start_time, start_done;
    bool shown;
} cli_task;

typedef struct {
    int fd;
    double (*now)(void);
    bool interactive, colour, unicode;

    pthread_mutex_t lock;
    cli_task tasks[CLI_MAX_TASKS]; /* those under way, the outermost first */
    int task_count;
    bool bar_visible;
    double next_update;
} cli_terminal;

typedef enum { CLI_NOTE, CLI_WARNING, CLI_ERROR } cli_message_kind;

void cli_terminal_open(cli_terminal *terminal);
void cli_terminal_close(cli_terminal *terminal);

/* One line, above the bar; control characters are escaped. */
void cli_terminal_message(cli_terminal *terminal, cli_message_kind kind, const char *line);
/* Tasks are told apart by name. One that ends within a moment is never shown. */
void cli_terminal_progress(cli_terminal *terminal, const mt_progress *progress);
/* Forgets unfinished tasks and takes their bar away. */
void cli_terminal_end_tasks(cli_terminal *terminal);

#endif
