/* ranks.h: a job of several processes, each with any number of devices.
 * Ownership: the caller leaves what it has joined.
 * Threads: one at a time. */
#ifndef MTRAIN_RANKS_H
#define MTRAIN_RANKS_H

#include "mtrain/status.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mt_ranks mt_ranks;

/* Joins the other processes that mpirun, srun or mt_ranks_launch started. A process that is alone
 * gets NULL, and loads no library. Join once; the ranks then serve any number of jobs in turn. */
mt_status mt_ranks_join(mt_ranks **joined, mt_error *err);

/* Whether this is the rank to print the job's failure: rank 0, or another in place of a lost one.
 * Print before leaving, since a launcher kills all ranks once one has exited with an error. */
int mt_ranks_reports(mt_ranks *ranks);

/* `outcome` is this rank's failure, of which the others then learn, or NULL. MT_STOPPED reaches
 * only ranks that go on to need this one. Under MPI it waits for the others. Accepts NULL ranks. */
void mt_ranks_leave(mt_ranks *ranks, const mt_error *outcome);

/* With NULL, 0 of 1. Rank 0 writes the files. */
int mt_ranks_own(const mt_ranks *ranks);
int mt_ranks_count(const mt_ranks *ranks);

/* Runs this program `count` times with `argv`, as ranks that share host memory. Passes SIGINT,
 * SIGTERM, SIGHUP, SIGUSR1 and SIGQUIT on to them, and waits until all have ended. Call it before
 * any thread starts. After MT_OK they have reported for themselves, and `exit_status` is the job's;
 * a failure that rank 0 could not report is returned. */
mt_status mt_ranks_launch(int count, char *const *argv, int *exit_status, mt_error *err);
/* Whether mt_ranks_launch started this process. */
int mt_ranks_launched(void);

#ifdef __cplusplus
}
#endif

#endif
