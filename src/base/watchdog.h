/* watchdog.h: reports a job in which nothing advances, and ends one that stays so.
 * Time is counted only while the process runs, so stopping it or the machine is no stall.
 * Ownership: a watchdog owns the job's board. The options are copied.
 * Threads: the thread that starts it stops it; any may configure it. The callbacks run on the
 * watchdog's, and only the log's may block. */
#ifndef MT_BASE_WATCHDOG_H
#define MT_BASE_WATCHDOG_H

#include "base/board.h"

typedef struct mt_watchdog mt_watchdog;

/* Any callback may be NULL. */
typedef struct {
    mt_log log;
    /* As in mt_job, with log.user. `give_up` is called at most once. */
    bool (*should_report)(void *user);
    void (*give_up)(void *user, const mt_error *why);
    const char *name; /* of this process, such as "rank 2 (node7)"; or NULL */

    /* Both are polled a few times a second, with `context`. */
    void *context;
    /* Fails once the job has. A thread that is stuck then holds the exit back for only seconds;
     * likewise after the failure of a team, or mt_board_fail. */
    mt_status (*check)(void *context, mt_error *err);
    /* The other ranks' progress, whose change counts as ours while a thread waits for a rank, or
     * for a device, which may itself be waiting for one. `own` is mt_board_progress. */
    uint64_t (*outside_progress)(void *context, uint64_t own);
} mt_watchdog_options;

/* Joins the calling thread to a new board, as "main". */
mt_status mt_watchdog_start(const mt_watchdog_options *options, mt_watchdog **out, mt_error *err);
/* In seconds without progress; 0 is never, as both are until this is called. */
void mt_watchdog_configure(mt_watchdog *watchdog, double report_after, double exit_after);
/* `farewell` is called before `give_up`, and must return within seconds whatever is stuck. NULL
 * takes it back, and waits for a call that is under way. */
void mt_watchdog_set_farewell(mt_watchdog *watchdog,
                              void (*farewell)(void *context, const mt_error *why), void *context);
/* After all other threads have left the board. Accepts NULL. */
void mt_watchdog_stop(mt_watchdog *watchdog);

#endif
