/* validation.h: runs a model over a split, on all workers, and measures its detections.
 * Ownership: a validation owns its loader and results, and borrows the session and the store.
 * Threads: mt_validation_run is for every worker of the job at once; the rest is for one. */
#ifndef MT_TRAIN_VALIDATION_H
#define MT_TRAIN_VALIDATION_H

#include "base/team.h"
#include "eval/coco_eval.h"
#include "train/skips.h"

#include <stdatomic.h>

typedef struct {
    mt_detection *detections;
    size_t count;
} mt_image_detections;

typedef struct {
    const mt_session *session;
    const mt_store *store;
    int32_t *store_class; /* of each of the model's classes, or -1 */
    const char *results;  /* a COCO results file to write, or NULL */
    bool analysed;        /* each run leaves an `analysis`, which the caller may take */
    /* The store's, for a model that needs them in testing. Set it before the first shape is asked.
     */
    const struct mt_proposals *proposals;

    mt_loader *loader;
    mt_image_detections *images;
    atomic_size_t images_done;
    int runs;
    mt_skips skips;
    /* Of the last run, and the same in all ranks: metrics, or why there are none. */
    mt_metrics metrics;
    mt_error ending;
    mt_analysis analysis;
} mt_validation;

/* `classes` are the model's. Free the validation also after a failure. */
mt_status mt_validation_create(mt_validation *validation, const mt_session *session,
                               const mt_store *store, const mt_class *classes, size_t class_count,
                               mt_error *err);
/* Only when no device is uploading. */
void mt_validation_free(mt_validation *validation);

mt_batch_shape mt_validation_largest_shape(const mt_validation *validation);

/* A request to stop, or too many unreadable images, give MT_OK and an `ending`. */
mt_status mt_validation_run(mt_validation *validation, mt_team *team, int member,
                            mt_replica *replica, mt_error *err);

#endif
