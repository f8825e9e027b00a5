/* predict_proposals.h: the fixed proposals of the images that mt_predict does.
 * Ownership: zeroed, it is empty. It borrows the plan and the predictor's data; free it in every
 * case. Threads: one reads it; then any may take from it. */
#ifndef MT_TRAIN_PREDICT_PROPOSALS_H
#define MT_TRAIN_PREDICT_PROPOSALS_H

#include "train/predict_plan.h"

typedef struct {
    const mt_predict_plan *plan;
    mt_proposals *all; /* NULL for a model that makes its own */
    mt_store *files;   /* stands for the plan's images, unless all are a data set's */
    size_t *places;    /* of each of those among `files` */
} mt_predict_proposals;

mt_status mt_predict_proposals_read(mt_predict_proposals *proposals, const mt_predict_plan *plan,
                                    const mt_predictor *predictor, mt_error *err);
/* Those of the plan's image `index`. `*boxes` is the caller's to free. */
mt_status mt_predict_proposals_get(const mt_predict_proposals *proposals, size_t index,
                                   float **boxes, size_t *count, mt_error *err);
void mt_predict_proposals_free(mt_predict_proposals *proposals);

#endif
