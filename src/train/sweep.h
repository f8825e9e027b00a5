/* sweep.h: runs a model once over every sample of a split, on all workers of all ranks.
 * Ownership: a sweep borrows all that it points to.
 * Threads: as stated per call. */
#ifndef MT_TRAIN_SWEEP_H
#define MT_TRAIN_SWEEP_H

#include "train/answer.h"
#include "train/detect.h"
#include "train/skips.h"

#include <stdatomic.h>

typedef struct {
    const mt_session *session;
    mt_corpus split;
    const mt_proposals *proposals; /* of the store, if the model needs them */
    bool proposes;                 /* the replicas give the RPN's proposals */
    mt_skips *skips;
    /* MT_OK, or why all ranks ended early: a request to stop, or too many unreadable images. */
    mt_error *ending;

    void *context;
    /* On the workers' threads at once, for each of this rank's images that can be read. */
    mt_status (*take)(void *context, uint32_t image, mt_found found, mt_error *err);
    /* In its place, for each batch, with a model that gives answers. */
    void (*take_answers)(void *context, const mt_batch *batch, mt_answer_scores scores);
    /* Once in every rank, after the last image, unless it ended early. May be NULL. */
    mt_once_fn conclude;

    mt_loader *loader;
    atomic_size_t done;
} mt_sweep;

/* For every worker of the job at once. */
mt_status mt_sweep_run(mt_sweep *sweep, mt_team *team, int member, mt_replica *replica,
                       mt_error *err);
/* After a failure, once no device is uploading. */
void mt_sweep_close(mt_sweep *sweep);

/* For all ranks, while none of the session's workers runs: starts a worker on each device with the
 * session's `start`, sweeps, and ends them. `loaded` may be NULL; it is called with the session
 * once all have the weights. Ending early is an error here. */
mt_status mt_sweep_on_new_workers(mt_sweep *sweep, mt_session *session, mt_once_fn loaded,
                                  mt_error *err);

#endif
