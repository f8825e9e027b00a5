/* detect.h: one image through a replica.
 * Ownership: release an mt_found only once the replica is drained.
 * Threads: the replica's. */
#ifndef MT_TRAIN_DETECT_H
#define MT_TRAIN_DETECT_H

#include "train/session.h"

/* One image's results on the host, by falling score: views of one block. */
typedef struct {
    mt_box *boxes;
    float *scores;
    int32_t *labels, *count; /* labels count from 1 */
} mt_found;

mt_status mt_found_allocate(const mt_session *session, mt_found *found, mt_error *err);
void mt_found_release(const mt_session *session, mt_found found);

/* Returns once the results are on the host. */
mt_status mt_detect(mt_replica *replica, const mt_batch *batch, mt_found found, mt_error *err);

#endif
