/* activity.h: what each thread of a job is doing, for the watchdog and the profile.
 * A thread joins its job's board and then says what it does. On a thread that has joined none, all
 * of this does nothing. Members of a team join the board of the thread that runs the team.
 * Ownership: a board outlives the threads that join it. Text is copied.
 * Threads: each call is about the calling thread, and is cheap. */
#ifndef MT_BASE_ACTIVITY_H
#define MT_BASE_ACTIVITY_H

#include "base/error.h"

typedef struct mt_board mt_board;

/* The calling thread's, to hand to the threads that it starts; or NULL. */
mt_board *mt_activity_board(void);
/* Accepts a NULL board. */
void mt_activity_join(mt_board *board, const char *name_format, ...) MT_PRINTF(2);
void mt_activity_rename(const char *name_format, ...) MT_PRINTF(1);
void mt_activity_leave(void);

/* These three count as progress. */

/* Starts a phase such as "forward", and ends the last. `phase` is a string literal. */
void mt_activity_phase(const char *phase);
/* What it is working on within the phase: an op or a file; or NULL. */
void mt_activity_item(const char *item);
/* For a long loop that has one item. */
void mt_activity_advance(void);

/* Brackets a wait for another thread, a device or a rank. Neither counts as progress. */
void mt_activity_wait(const char *whom_format, ...) MT_PRINTF(1);
void mt_activity_woken(void);

#endif
