/* ranks.h: collective calls between the processes of a job, on host memory.
 * Every rank makes the same calls in the same order. Each blocks until it is done, or until any
 * rank has failed, died or fallen silent; from then on every call gives that error, which names the
 * rank. NULL stands for a process that is alone, whose calls do what they would for one rank.
 * Ownership: buffers are borrowed for the call, and never touched after it, whatever its result.
 * Threads: collectives are for one thread at a time, not always the same; the rest for any. */
#ifndef MT_COMM_RANKS_H
#define MT_COMM_RANKS_H

#include "mtrain/ranks.h"
#include "ops/tensor.h"

#include <stdint.h>

enum { MT_MAX_RANKS = 4096, MT_ALL_RANKS = -1 };

/* "MPI" or "shared memory". */
const char *mt_ranks_transport(const mt_ranks *ranks);
/* "rank 2 (node7)". */
const char *mt_ranks_name(const mt_ranks *ranks, int rank);
bool mt_ranks_same_host(const mt_ranks *ranks, int a, int b);
/* What to tell a user whose rank has fewer cores than threads, or NULL if no launcher is to blame.
 */
const char *mt_ranks_binding_hint(const mt_ranks *ranks);

/* How long a rank may give no sign of life. A rank that is busy, however long, still gives them. */
void mt_ranks_set_timeout(mt_ranks *ranks, double seconds);
/* Tells all ranks of this one's failure, as "rank 2 (node7): why", and ends its own calls too. A
 * call that this rank has finished still finishes in the others. The first failure is kept. */
void mt_ranks_abort(mt_ranks *ranks, const mt_error *why);
/* The job's failure, or MT_OK. Cheap, and never waits for another rank. */
mt_status mt_ranks_check(mt_ranks *ranks, mt_error *err);
/* A counter that goes out with this rank's signs of life, ten times a second. */
void mt_ranks_note_progress(mt_ranks *ranks, uint64_t own);
/* The sum of the other ranks' counters. */
uint64_t mt_ranks_progress(mt_ranks *ranks);

/* In place, of MT_I64, MT_F32 or MT_BF16. Floats are added in rank order in fp32, so all ranks get
 * the same bytes, on every run and over either transport. */
mt_status mt_ranks_sum(mt_ranks *ranks, void *data, size_t count, mt_dtype dtype, mt_error *err);
/* `all` gets each rank's `bytes` in rank order. `own` may be this rank's part of `all`. */
mt_status mt_ranks_gather(mt_ranks *ranks, const void *own, size_t bytes, void *all, mt_error *err);
/* The same for sizes that differ. `*all` is the caller's to free, and has a NUL after its end. */
mt_status mt_ranks_concatenate(mt_ranks *ranks, const void *own, size_t bytes, void **all,
                               size_t *all_bytes, mt_error *err);
/* From `data` of one rank to `data` of another, or of MT_ALL_RANKS. The rest may pass NULL. */
mt_status mt_ranks_copy(mt_ranks *ranks, int from, int to, void *data, size_t bytes, mt_error *err);

#endif
