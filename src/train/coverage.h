/* coverage.h: how well proposals cover a split's objects, counted as they come and not kept.
 * Ownership: zeroed, it is empty. Free it also after a failure.
 * Threads: workers may add different images at once; the rest is for one thread. */
#ifndef MT_TRAIN_COVERAGE_H
#define MT_TRAIN_COVERAGE_H

#include "eval/recall.h"
#include "train/detect.h"

#include <pthread.h>

typedef struct {
    const mt_store *store;
    mt_detection *closest; /* by object; zeros if none has an IoU of 0.5 */
    pthread_mutex_t lock;  /* guards the counts */
    mt_recall_counts counts;
} mt_coverage;

mt_status mt_coverage_create(mt_coverage *coverage, const mt_store *store, mt_error *err);
void mt_coverage_free(mt_coverage *coverage);

/* Only the boxes are needed, by falling score. */
mt_status mt_coverage_add(mt_coverage *coverage, uint32_t image, const mt_box *boxes, size_t count,
                          mt_error *err);
/* For all ranks; NULL if all images were added here. Free the metrics also after a failure. */
mt_status mt_coverage_conclude(mt_coverage *coverage, mt_ranks *ranks, const mt_log *log,
                               mt_metrics *metrics, mt_error *err);
/* After that: each object is missed or has its closest proposal as a right finding, of its class
 * and with their IoU for a score. Free the analysis also after a failure. */
mt_status mt_coverage_analyse(const mt_coverage *coverage, mt_analysis *analysis, mt_error *err);

/* The recall of proposals that are held, measured on all cores. */
mt_status mt_coverage_of(const mt_proposals *proposals, const mt_log *log, mt_stop stop,
                         mt_proposal_recall recall[MT_PROPOSAL_LIMITS], mt_error *err);

#endif
