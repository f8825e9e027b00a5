/* validation.h: runs a model over a split, on all workers, and measures its detections.
 * Ownership: a validation owns its loader and results, and borrows the session and the store.
 * Threads: mt_validation_run is for every member of the team at once; the rest is for one. */
#ifndef MT_TRAIN_VALIDATION_H
#define MT_TRAIN_VALIDATION_H

#include "base/team.h"
#include "eval/coco_eval.h"
#include "train/session.h"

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

    mt_loader *loader;
    mt_image_detections *images;
    atomic_size_t images_done;
    int runs;
    mt_metrics metrics; /* of the last run; `images` is 0 if that was stopped */
} mt_validation;

/* `classes` are the model's. Free the validation also after a failure. */
mt_status mt_validation_create(mt_validation *validation, const mt_session *session,
                               const mt_store *store, const mt_class *classes, size_t class_count,
                               mt_error *err);
/* Only when no device is uploading. */
void mt_validation_free(mt_validation *validation);

mt_batch_shape mt_validation_largest_shape(const mt_validation *validation);

/* A request to stop ends it early, with MT_OK and no metrics. */
mt_status mt_validation_run(mt_validation *validation, mt_team *team, int rank, mt_replica *replica,
                            mt_error *err);

#endif
