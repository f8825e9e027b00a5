/* team.h: threads that work together and fail together.
 * The first member to return an error wakes every wait of the others, which then return that
 * status too; mt_team_run reports the first error.
 * Members join the board of the thread that runs the team, in its phase, and their waits say whom
 * they are for.
 * Ownership: a team lives for one call of mt_team_run.
 * Threads: the mt_team_* calls are for the team's members. */
#ifndef MT_BASE_TEAM_H
#define MT_BASE_TEAM_H

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

typedef struct mt_team mt_team;

typedef mt_status (*mt_member_fn)(mt_team *team, int rank, void *context, mt_error *err);
/* Runs `size` members, each on a thread of its own, and joins them. */
mt_status mt_team_run(int size, mt_member_fn member, void *context, mt_error *err);

/* The first error of any member, or MT_OK. Long loops poll this. */
mt_status mt_team_check(mt_team *team, mt_error *err);

/* Waits for all members. The last to arrive runs `once` (may be NULL) before any goes on. */
typedef mt_status (*mt_once_fn)(void *context, mt_error *err);
mt_status mt_team_meet(mt_team *team, mt_once_fn once, void *context, mt_error *err);

/* Ends a member's shared work with `status`, and waits until every member has, failed or not.
 * After it, nobody uses what this member shared. Call it once from every member, or from none. */
void mt_team_leave(mt_team *team, mt_status status, const mt_error *err);

/* Each member has a counter that only rises. Writes made before raising it are visible to
 * whoever has seen the new value. */
void mt_team_advance(mt_team *team, int rank, uint64_t value);
/* Waits until the counters of members 0..members-1 have all reached `value`, and gives the
 * lowest. With value 0 it only looks. */
mt_status mt_team_await(mt_team *team, int members, uint64_t value, uint64_t *lowest,
                        mt_error *err);

/* A counter that only rises, through which members and a thread that serves them hand work over.
 * These three are also for that thread, while the team lives. */
void mt_team_raise(mt_team *team, uint64_t *counter, uint64_t value);
/* Waits until the counter has reached `value`. `whom` names
 * the thread that raises it, and outlives the call. */
mt_status mt_team_wait_for(mt_team *team, const uint64_t *counter, uint64_t value, const char *whom,
                           mt_error *err);
/* As if a member had failed. */
void mt_team_fail(mt_team *team, const mt_error *err);

/* Calls `body` for each index below `count`, on up to `threads` threads numbered from 0. If calls
 * fail, the error is that of the lowest index, however the threads ran. */
typedef mt_status (*mt_index_fn)(void *context, size_t index, int thread, mt_error *err);
mt_status mt_parallel_for(size_t count, int threads, mt_index_fn body, void *context,
                          mt_error *err);

/* Cores that this process may run on. */
int mt_core_count(void);

#endif
