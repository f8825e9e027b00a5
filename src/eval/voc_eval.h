/* voc_eval.h: Pascal VOC's average precision. A store's boxes have edges between pixels, so their
 * plain IoU is what VOC gets by adding 1 to the sides of its inclusive ones.
 * Ownership: inputs are borrowed for the call. Threads: no shared state. */
#ifndef MT_EVAL_VOC_EVAL_H
#define MT_EVAL_VOC_EVAL_H

#include "eval/matches.h"
#include "mtrain/metrics.h"

/* Adds MT_MEASURE_VOC or MT_MEASURE_VOC07 to `metrics`. A match needs more than `iou`. */
mt_status mt_voc_measure(const mt_store *truth, const mt_results *results, mt_measure measure,
                         double iou, mt_metrics *metrics, mt_error *err);

#endif
