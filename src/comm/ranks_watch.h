/* ranks_watch.h: a thread that gives this rank's signs of life, listens for the others', and keeps
 * the job's failure. Calls between ranks are numbered from 1, alike in all of them.
 * Ownership: a watch borrows its transport, and alone uses its bulletins.
 * Threads: any, between start and end. */
#ifndef MT_COMM_RANKS_WATCH_H
#define MT_COMM_RANKS_WATCH_H

#include "comm/ranks_transport.h"

/* The time between signs of life, in a job of up to 20 ranks. */
#define MT_BEAT_SECONDS 0.1
/* Whom a call waits for, when no rank is known to be behind. */
#define MT_OTHER_RANKS "the other ranks"

typedef struct mt_ranks_watch mt_ranks_watch;

mt_status mt_ranks_watch_start(mt_transport *transport, mt_ranks_watch **watch, mt_error *err);
/* Says that this rank leaves, and frees the watch. Gives whether all left without a failure. */
bool mt_ranks_watch_end(mt_ranks_watch *watch, const mt_error *outcome);

/* Once, before other threads ask for names. */
void mt_ranks_watch_set_hosts(mt_ranks_watch *watch, const mt_host *hosts);
const char *mt_ranks_watch_name(const mt_ranks_watch *watch, int rank);
void mt_ranks_watch_set_timeout(mt_ranks_watch *watch, double seconds);
void mt_ranks_watch_note_progress(mt_ranks_watch *watch, uint64_t own);
uint64_t mt_ranks_watch_progress(mt_ranks_watch *watch);

/* Makes `why` the job's failure, word for word, unless it has one. */
void mt_ranks_watch_fail(mt_ranks_watch *watch, const mt_error *why);
mt_status mt_ranks_watch_check(mt_ranks_watch *watch, mt_error *err);
bool mt_ranks_watch_reports(mt_ranks_watch *watch);

/* These bracket a call. One that fails is never finished. */
mt_status mt_ranks_watch_enter(mt_ranks_watch *watch, mt_error *err);
void mt_ranks_watch_finish(mt_ranks_watch *watch);
/* For a call that is kept waiting: fails if it can no longer finish, else shows who is behind. */
mt_status mt_ranks_watch_linger(mt_ranks_watch *watch, mt_error *err);

/* What an mt_ranks is. */
struct mt_ranks {
    mt_transport *transport;
    mt_ranks_watch *watch;
    mt_host hosts[];
};

#endif
