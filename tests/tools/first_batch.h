/* first_batch.h: one replica of a configured model and its first micro-batch, for programs that
 * look inside a step.
 * Ownership: the struct owns everything in it. Threads: one. */
#ifndef MT_TESTS_FIRST_BATCH_H
#define MT_TESTS_FIRST_BATCH_H

#include "train/quizzes.h"

typedef struct {
    mt_job job;
    mt_session *session; /* keeps the starting weights */
    mt_store *store;
    mt_quizzes quizzes;      /* in place of the store, if the model answers questions */
    mt_proposals *proposals; /* fixed ones, if the model needs them */
    mt_loader *loader;
    const mt_batch *batch;
    mt_replica replica;
} first_batch;

/* `arguments` are a config, then section.key=value overrides, then NULL. The batch comes from the
 * training split in either mode. The device is the GPU that MTRAIN_GPU numbers, else the CPU. Close
 * it also after a failure. */
mt_status first_batch_open(first_batch *f, char **arguments, bool training, mt_error *err);
void first_batch_close(first_batch *f);

#endif
