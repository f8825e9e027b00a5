/* propose.h: write a data set's proposals, for a model that trains on fixed ones.
 * Zero an options struct and set what you need: a zero or NULL field means its default.
 * Ownership: options are borrowed for the call.
 * Threads: the call blocks, and starts and joins threads of its own. Calls share no state. */
#ifndef MTRAIN_PROPOSE_H
#define MTRAIN_PROPOSE_H

#include "mtrain/mtrain.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    /* Needs either `weights`, of a model with an RPN, or `proposals`, which are then converted. */
    mt_job job;
    const char *split; /* by default both that a run would use: training, and validation */
    const char *out;   /* the file, which appears whole or not at all */
} mt_propose_options;

typedef struct {
    char name[256];
    size_t images, proposals;
    mt_proposal_recall recall[MT_PROPOSAL_LIMITS];
} mt_proposed_split;

typedef struct {
    mt_proposed_split splits[2];
    size_t split_count;
} mt_propose_summary;

/* A failed call leaves the summary zeroed. */
mt_status mt_propose(const mt_propose_options *options, mt_propose_summary *summary, mt_error *err);

#ifdef __cplusplus
}
#endif

#endif
