/* measure.h: every metric of a model's results, in one call.
 * Ownership: inputs are borrowed for the call; free the result with mt_metrics_free.
 * Threads: works on `threads` threads inside the call; their number does not change the result. */
#ifndef MT_EVAL_MEASURE_H
#define MT_EVAL_MEASURE_H

#include "eval/coco_eval.h"
#include "eval/wider_eval.h"

typedef struct {
    unsigned measures; /* bits of mt_measure, with at most one of VOC's */
    /* Its analysis is of the boxes, or of the masks if only those are measured. */
    mt_coco_options coco;
    double voc_iou;              /* 0 means 0.5 */
    const mt_wider_truth *wider; /* the official lists, or NULL */
} mt_measure_options;

/* Where the truth has objects but no masks, masks are left out of what is measured; it is an input
 * error if that leaves nothing. Recall and WIDER AP take no notice of classes. */
mt_status mt_measure_results(const mt_store *truth, const mt_results *results,
                             const mt_measure_options *options, mt_metrics *metrics, mt_error *err);

#endif
