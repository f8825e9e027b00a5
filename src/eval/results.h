/* results.h: COCO results files, a JSON list of {"image_id", "category_id", "bbox", "score"}.
 * Ownership: the detections read are the caller's, to free().
 * Threads: no shared state. */
#ifndef MT_EVAL_RESULTS_H
#define MT_EVAL_RESULTS_H

#include "eval/coco_eval.h"

/* Keeps the file's order. An image that `truth` lacks is an input error; detections of a category
 * that it lacks are left out, with a warning. */
mt_status mt_results_read(const char *path, const mt_store *truth, const mt_log *log,
                          mt_detection **detections, size_t *count, mt_error *err);

/* Numbers read back exactly, so scoring the file gives what scoring the detections does. */
mt_status mt_results_write(const char *path, const mt_store *truth, const mt_detection *detections,
                           size_t count, mt_error *err);
/* The same, with a "segmentation" for each detection if there are masks. */
mt_status mt_results_save(const char *path, const mt_store *truth, const mt_results *results,
                          mt_error *err);

#endif
