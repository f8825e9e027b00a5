/* activity.h: what each thread of a job is doing, for the watchdog and the profile.
 * A thread joins its job's board and then says what it does. On a thread that has joined none, all
 * of this does nothing. Members of a team join the board of the thread that runs the team.
 * Ownership: a board outlives the threads that join it. Text is copied.
 * Threads: each call is about the calling thread, and is cheap. */
#ifndef MT_BASE_ACTIVITY_H
#define MT_BASE_ACTIVITY_H

#include "base/error.h"

typedef struct mt_board mt_board;

/* Longer text is cut. */
enum { MT_THREAD_NAME_SIZE = 48, MT_ITEM_SIZE = 256, MT_WHOM_SIZE = 160 };

/* The calling thread's, to hand to the threads that it starts; or NULL. */
mt_board *mt_activity_board(void);
/* Accepts a NULL board. */
void mt_activity_join(mt_board *board, const char *name_format, ...) MT_PRINTF(2);
void mt_activity_rename(const char *name_format, ...) MT_PRINTF(1);
void mt_activity_leave(void);

/* These three count as progress. */

/* Starts a phase such as "forward", and ends the last. `phase` is a string literal, or NULL. */
void mt_activity_phase(const char *phase);
/* What it is working on within the phase: an op or a file; or NULL. */
void mt_activity_item(const char *item);
/* For a long loop that has one item. */
void mt_activity_advance(void);

/* In the order of blame for a stall: the first is nearest to its cause. */
typedef enum {
    MT_WAIT_NONE,
    MT_WAIT_DISK, /* to keep what was written, which is worth the wait even in a failed job */
    MT_WAIT_DEVICE,
    MT_WAIT_RANK,
    MT_WAIT_THREAD
} mt_wait_kind;

/* These bracket a wait, and do not count as progress. Saying it again changes whom it is for. */
void mt_activity_wait_for(mt_wait_kind kind, const char *whom_format, ...) MT_PRINTF(2);
#define mt_activity_wait(...) mt_activity_wait_for(MT_WAIT_THREAD, __VA_ARGS__)
void mt_activity_woken(void);

/* May be NULL. */
const char *mt_activity_current_phase(void);

/* Shows phases to an outside profiler: `annotate` gets each as it starts, and NULL as it ends.
 * NULL turns that off. */
typedef void (*mt_annotate_fn)(const char *name);
void mt_activity_mirror(mt_annotate_fn annotate);

#endif
