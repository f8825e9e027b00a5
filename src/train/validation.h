/* validation.h: runs a model over a split, on all workers, and measures what it gives: boxes, also
 * by eval.protocol, and masks; the recall of proposals; or the accuracy of answers.
 * Ownership: a validation owns its loader and results, and borrows the session, the split and the
 *   proposals. It must not move once it is created.
 * Threads: mt_validation_run is for every worker of the job at once; the rest is for one. */
#ifndef MT_TRAIN_VALIDATION_H
#define MT_TRAIN_VALIDATION_H

#include "eval/wider_eval.h"
#include "train/coverage.h"
#include "train/gathering.h"
#include "train/grading.h"
#include "train/sweep.h"

typedef struct {
    const mt_session *session;
    mt_corpus split;
    int32_t *store_class; /* of each of the model's classes, or -1 */
    mt_wider_truth wider;

    /* The caller may set these before a run. */
    const mt_proposals *proposals; /* the store's, for a model that needs them in testing */
    const char *results;           /* a COCO or VQA results file, which the leader writes */
    const char *submission;        /* likewise, a folder for WIDER FACE or a file for VQA */
    bool analysed; /* each run leaves an `analysis`, and `gathered` if it has masks */

    mt_sweep sweep;
    mt_gathering gathering;
    mt_coverage coverage;
    mt_grading grading;
    int runs;
    mt_skips skips;
    /* Of the last run, and the same in all ranks: metrics, or why there are none. */
    mt_metrics metrics;
    mt_error ending;
    /* The caller may take these. */
    mt_analysis analysis;
    mt_gathered gathered;
} mt_validation;

/* `classes` are the model's. Free the validation also after a failure. */
mt_status mt_validation_create(mt_validation *validation, const mt_session *session,
                               mt_corpus split, const mt_class *classes, size_t class_count,
                               mt_error *err);
/* Only when no device is uploading. */
void mt_validation_free(mt_validation *validation);

/* A request to stop, or too many unreadable images, give MT_OK and an `ending`. */
mt_status mt_validation_run(mt_validation *validation, mt_team *team, int member,
                            mt_replica *replica, mt_error *err);
/* The same as mt_sweep_on_new_workers does it. */
mt_status mt_validation_run_alone(mt_validation *validation, mt_session *session, mt_once_fn loaded,
                                  mt_error *err);

#endif
