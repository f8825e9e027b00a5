#include "cli/terminal.h"

#include "base/clock.h"
#include "base/file.h"
#include "cli/columns.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* Seconds before a task first shows, and between updates. */
static const double bar_delay = 0.4, bar_interval = 0.1, line_delay = 2, line_interval = 10;

static const char erase_line[] = "\r\033[K", plain[] = "\033[0m", dim[] = "\033[2m",
                  green[] = "\033[32m", bold_yellow[] = "\033[1;33m", bold_red[] = "\033[1;31m";

void cli_terminal_open(cli_terminal *terminal)
{
    const char *type = getenv("TERM"), *no_colour = getenv("NO_COLOR");
    const bool interactive = isatty(STDERR_FILENO) && !(type && strcmp(type, "dumb") == 0);
    *terminal = (cli_terminal){
        .fd = STDERR_FILENO,
        .now = mt_seconds,
        .interactive = interactive,
        .colour = interactive && !(no_colour && *no_colour),
        .unicode = cli_columns_init(),
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
}

void cli_terminal_close(cli_terminal *terminal)
{
    pthread_mutex_destroy(&terminal->lock);
}

static void append_styled(const cli_terminal *terminal, mt_text *out, const char *style,
                          const char *text, int repeats)
{
    if (terminal->colour) mt_text_printf(out, "%s", style);
    for (int i = 0; i < repeats; i++)
        mt_text_printf(out, "%s", text);
    if (terminal->colour) mt_text_printf(out, "%s", plain);
}

static double fraction_done(const cli_task *task)
{
    return task->done < task->total ? fmax(task->done / task->total, 0) : 1;
}

/* The time left, or for a finished task the time it took; empty until there is a rate. */
static mt_short_text describe_time(const cli_task *task, double now)
{
    const double elapsed = now - task->start_time, advanced = task->done - task->start_done;
    mt_short_text out = {""};
    if (task->done >= task->total)
        snprintf(out.text, sizeof out.text, "  in %.16s", mt_duration(elapsed).text);
    else if (advanced > 0)
        snprintf(out.text, sizeof out.text, "  %.16s left",
                 mt_duration((task->total - task->done) * elapsed / advanced).text);
    return out;
}

static void append_line(mt_text *out, const cli_task *task, double now)
{
    mt_text_printable(out, task->name);
    mt_text_printf(out, " %d%%%s", (int)(100 * fraction_done(task)), *task->detail ? "  " : "");
    mt_text_printable(out, task->detail);
    mt_text_printf(out, "%s\n", describe_time(task, now).text);
}

/* The name and the percentage come first, then the time, the bar and the detail as room allows. */
static void append_bar(const cli_terminal *terminal, mt_text *out, const cli_task *task, double now)
{
    enum { PERCENT_COLUMNS = 5, ECHO_COLUMNS = 3 /* for the ^C that the terminal adds */ };
    struct winsize size = {0};
    const int width = ioctl(terminal->fd, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : 80;
    int room = width - ECHO_COLUMNS - PERCENT_COLUMNS;
    if (room < 0) return;
    room -= cli_append_clipped(out, task->name, room);

    mt_short_text time = describe_time(task, now);
    if ((int)strlen(time.text) > room) time.text[0] = '\0';
    room -= (int)strlen(time.text);

    /* Its length follows the width alone, so that it holds still while the detail changes. */
    const int cells = width >= 160 ? 40 : (width - 40) / 3;
    if (cells >= 6 && cells < room) {
        const int filled = (int)(cells * fraction_done(task));
        mt_text_printf(out, " ");
        append_styled(terminal, out, green, terminal->unicode ? "━" : "=", filled);
        append_styled(terminal, out, dim, terminal->unicode ? "─" : "-", cells - filled);
        room -= cells + 1;
    }
    mt_text_printf(out, " %3d%%", (int)(100 * fraction_done(task)));
    if (*task->detail && room > 2) {
        mt_text_printf(out, "  ");
        cli_append_clipped(out, task->detail, room - 2);
    }
    mt_text_printf(out, "%s", time.text);
}

/* Replaces the bar with `lines`, which it frees, and the bar of the innermost task on show. One
 * write does it all, so nothing flickers. */
static void refresh(cli_terminal *terminal, mt_text *lines)
{
    mt_text out = {0};
    mt_text_printf(&out, "%s%s", terminal->bar_visible ? erase_line : "", mt_text_string(lines));
    int innermost = terminal->task_count - 1;
    while (innermost >= 0 && !terminal->tasks[innermost].shown)
        innermost--;
    terminal->bar_visible = terminal->interactive && innermost >= 0;
    if (terminal->bar_visible)
        append_bar(terminal, &out, &terminal->tasks[innermost], terminal->now());

    mt_error ignored; /* a closed terminal must not stop the run */
    mt_write_all(terminal->fd, "standard error", out.data, out.length, &ignored);
    mt_text_free(&out);
    mt_text_free(lines);
}

void cli_terminal_message(cli_terminal *terminal, cli_message_kind kind, const char *line)
{
    mt_text text = {0};
    if (kind == CLI_WARNING) append_styled(terminal, &text, bold_yellow, "warning: ", 1);
    if (kind == CLI_ERROR) append_styled(terminal, &text, bold_red, "error: ", 1);
    mt_text_printable(&text, line);
    mt_text_printf(&text, "\n");
    pthread_mutex_lock(&terminal->lock);
    refresh(terminal, &text);
    pthread_mutex_unlock(&terminal->lock);
}

/* Takes in a report, and returns its task; NULL when there are too many to follow. */
static cli_task *record(cli_terminal *terminal, const mt_progress *progress, double now)
{
    cli_task *task = terminal->tasks, *end = task + terminal->task_count;
    while (task < end && strncmp(task->name, progress->task, sizeof task->name - 1) != 0)
        task++;
    if (task == terminal->tasks + CLI_MAX_TASKS) return NULL;
    if (task == end) terminal->task_count++;
    if (task == end || (progress->done == 0 && task->done > 0)) {
        *task = (cli_task){.start_time = now, .start_done = progress->done};
        snprintf(task->name, sizeof task->name, "%s", progress->task);
    }
    /* Reports from several threads may overtake one another. */
    if (progress->done >= task->done) {
        task->done = progress->done;
        task->total = progress->total;
        snprintf(task->detail, sizeof task->detail, "%s", progress->detail ? progress->detail : "");
    }
    return task;
}

static void finish(cli_terminal *terminal, cli_task *task, double now)
{
    const bool shown = task->shown, nested = task > terminal->tasks;
    mt_text line = {0};
    if (shown && !(nested && terminal->interactive)) append_line(&line, task, now);
    const cli_task *last = &terminal->tasks[--terminal->task_count];
    memmove(task, task + 1, (size_t)(last - task) * sizeof *task);
    if (shown) refresh(terminal, &line);
}

static void update(cli_terminal *terminal, cli_task *task, double now)
{
    const bool bar = terminal->interactive;
    if (now < task->start_time + (bar ? bar_delay : line_delay) || now < terminal->next_update)
        return;
    terminal->next_update = now + (bar ? bar_interval : line_interval);
    task->shown = true;
    mt_text line = {0};
    if (!bar) append_line(&line, task, now);
    refresh(terminal, &line);
}

void cli_terminal_progress(cli_terminal *terminal, const mt_progress *progress)
{
    pthread_mutex_lock(&terminal->lock);
    const double now = terminal->now();
    cli_task *task = record(terminal, progress, now);
    if (task && task->done >= task->total)
        finish(terminal, task, now);
    else if (task)
        update(terminal, task, now);
    pthread_mutex_unlock(&terminal->lock);
}

void cli_terminal_end_tasks(cli_terminal *terminal)
{
    pthread_mutex_lock(&terminal->lock);
    terminal->task_count = 0;
    refresh(terminal, &(mt_text){0});
    pthread_mutex_unlock(&terminal->lock);
}
