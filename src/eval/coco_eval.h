/* coco_eval.h: COCO metrics of boxes and of masks, equal to pycocotools'.
 * Ownership: inputs are borrowed for the call.
 * Threads: works on `threads` threads inside the call; their number does not change the result. */
#ifndef MT_EVAL_COCO_EVAL_H
#define MT_EVAL_COCO_EVAL_H

#include "eval/analysis.h"
#include "mtrain/metrics.h"

enum { MT_COCO_MAX_DETECTIONS = 100 };

typedef struct {
    int max_detections; /* per image and class; 0 means MT_COCO_MAX_DETECTIONS */
    int threads;
    const mt_log *log;
    mt_analysis *analysis; /* filled, if not NULL; free it also after a failure */
} mt_coco_options;

/* Adds MT_MEASURE_BOXES or MT_MEASURE_MASKS to `metrics`, which mt_metrics_begin has started. The
 * first of the two to be added gives the threshold and the analysis. Detections may come in any
 * order; within an image, their order breaks ties of score. */
mt_status mt_coco_measure(const mt_store *truth, const mt_results *results, mt_measure measure,
                          const mt_coco_options *options, mt_metrics *metrics, mt_error *err);

#endif
