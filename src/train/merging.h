/* merging.h: one image's results at each size of eval.pyramid, made into one list by suppression.
 * Ownership: free it also after a failure.
 * Threads: one thread per mt_merging. */
#ifndef MT_TRAIN_MERGING_H
#define MT_TRAIN_MERGING_H

#include "train/detect.h"

typedef struct mt_merged_result mt_merged_result;

typedef struct {
    size_t limit, mask_elements;
    float nms_iou;
    mt_merged_result *results; /* NULL where there is only one size, and so nothing to do */
    float *masks;
    size_t count;
} mt_merging;

/* `proposes` is as for mt_found_allocate. */
mt_status mt_merging_create(mt_merging *merging, const mt_session *session, bool proposes,
                            mt_error *err);
void mt_merging_free(mt_merging *merging);

/* View 0 starts a new image. */
void mt_merging_add(mt_merging *merging, int view, mt_found found);
/* Replaces what `found` holds, which is the last view's. Ties go to the earlier view. */
void mt_merging_finish(mt_merging *merging, mt_found found);

#endif
