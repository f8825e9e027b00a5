#include "base/stall_report.h"

#include <stdio.h>
#include <string.h>

enum { MOST_ROOTS = 3 };

typedef struct {
    char text[MT_ITEM_SIZE + MT_WHOM_SIZE + 32];
} doing_text;

static doing_text doing(const mt_thread_state *thread)
{
    doing_text out;
    snprintf(out.text, sizeof out.text, "%s%s%s%s", thread->item,
             thread->waiting && *thread->item ? ", " : "", thread->waiting ? "waiting for " : "",
             thread->whom);
    return out;
}

static int wider(int width, const char *text)
{
    return text && (int)strlen(text) > width ? (int)strlen(text) : width;
}

void mt_stall_table(mt_board *board, const double *idle, mt_text *lines)
{
    const int last = mt_board_last_place(board);
    int names = wider(0, "thread"), phases = wider(0, "phase");
    for (int place = 1; place <= last; place++) {
        const mt_thread_state thread = mt_board_read(board, place);
        if (!thread.present) continue;
        names = wider(names, thread.name);
        phases = wider(phases, thread.phase);
    }
    mt_text_printf(lines, "  %-*s  %-*s  %6s  at\n", names, "thread", phases, "phase", "for");
    for (int place = 1; place <= last; place++) {
        const mt_thread_state thread = mt_board_read(board, place);
        if (!thread.present) continue;
        const doing_text at = doing(&thread);
        mt_text_printf(lines, "  %-*s  %-*s  %6s  ", names, thread.name, phases,
                       thread.phase ? thread.phase : "-", mt_duration(idle[place]).text);
        mt_text_printable(lines, *at.text ? at.text : "-");
        mt_text_printf(lines, "\n");
    }
}

void mt_stall_roots(mt_board *board, char *text, size_t size)
{
    const int last = mt_board_last_place(board);
    mt_wait_kind nearest = MT_WAIT_THREAD;
    for (int place = 1; place <= last; place++) {
        const mt_thread_state thread = mt_board_read(board, place);
        if (thread.present && thread.waiting < nearest) nearest = thread.waiting;
    }

    int roots = 0;
    size_t length = 0;
    *text = '\0';
    for (int place = 1; place <= last && length < size; place++) {
        const mt_thread_state thread = mt_board_read(board, place);
        if (!thread.present || thread.waiting != nearest || ++roots > MOST_ROOTS) continue;
        const doing_text at = doing(&thread);
        length += (size_t)snprintf(text + length, size - length, "%s%s is stuck%s%s%s%s%s",
                                   length ? "; " : "", thread.name, thread.phase ? " in " : "",
                                   thread.phase ? thread.phase : "", *at.text ? " (" : "", at.text,
                                   *at.text ? ")" : "");
    }
    if (roots > MOST_ROOTS && length < size)
        snprintf(text + length, size - length, "; and %d more", roots - MOST_ROOTS);
}
