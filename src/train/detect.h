/* detect.h: one image through a replica.
 * Ownership: release an mt_found only once the replica is drained.
 * Threads: the replica's; any may paste. */
#ifndef MT_TRAIN_DETECT_H
#define MT_TRAIN_DETECT_H

#include "data/rle.h"
#include "eval/matches.h"
#include "train/session.h"

/* One image's results on the host, by falling score: views of one block. */
typedef struct {
    mt_box *boxes;
    float *scores;
    int32_t *labels, *count; /* labels count from 1 */
    float *masks;            /* a square of probabilities over each box; or NULL */
} mt_found;

/* For the model's results, or for those of a replica that `proposes`. */
mt_status mt_found_allocate(const mt_session *session, bool proposes, mt_found *found,
                            mt_error *err);
void mt_found_release(const mt_session *session, mt_found found);
/* How many results that has room for, and the size of each one's mask. */
size_t mt_found_limit(const mt_session *session, bool proposes);
size_t mt_found_mask_elements(const mt_model *model);

/* Returns once the results are on the host. */
mt_status mt_detect(mt_replica *replica, const mt_batch *batch, mt_found found, mt_error *err);

/* A result as the metrics take it. */
static inline mt_detection mt_detection_of(mt_box box, double score, uint32_t image,
                                           uint32_t class_index)
{
    return (mt_detection){
        {box.x1, box.y1, box.x2 - box.x1, box.y2 - box.y1}, score, image, class_index};
}

/* Appends the mask of result `index` in an image of that size, as COCO's string and a NUL. It is
 * pasted in `room`. */
mt_status mt_found_paste(const mt_session *session, mt_found found, int index, mt_size size,
                         mt_rle *room, mt_text *masks, mt_error *err);

#endif
