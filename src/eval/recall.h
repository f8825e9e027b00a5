/* recall.h: average recall of proposals, as Detectron2 measures it. It is counted image by image,
 * so that the proposals need not be kept. Ownership: inputs are borrowed for the call. Threads: one
 * thread per mt_recall_counts. */
#ifndef MT_EVAL_RECALL_H
#define MT_EVAL_RECALL_H

#include "data/proposals.h"
#include "eval/coco_class.h"

/* Zeroed at first. It is an array of int64_t, so those of threads and ranks can be added as one. */
typedef struct {
    int64_t skipped_images; /* that have objects but no proposals */
    int64_t objects[MT_AREA_COUNT];
    int64_t found[MT_PROPOSAL_LIMITS][MT_AREA_COUNT][MT_IOU_COUNT];
} mt_recall_counts;

/* Adds one image. Of its proposals, in any order, only the boxes and scores matter. */
mt_status mt_recall_count(const mt_store *truth, size_t image, const mt_detection *proposals,
                          size_t count, mt_recall_counts *counts, mt_error *err);
/* Adds every image of fixed proposals. */
mt_status mt_recall_count_proposals(const mt_proposals *proposals, mt_recall_counts *counts,
                                    mt_error *err);
/* Adds MT_MEASURE_RECALL to `metrics`, which may come from mt_metrics_begin. */
void mt_recall_conclude(const mt_recall_counts *counts, const mt_log *log, mt_metrics *metrics);

#endif
