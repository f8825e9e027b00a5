/* results.h: COCO results files, a JSON list of {"image_id", "category_id", "bbox", "score"}, with
 * a "segmentation" beside the box or in its place.
 * Ownership: a file that was read owns what its results point to, until mt_results_file_free.
 * Threads: no shared state. */
#ifndef MT_EVAL_RESULTS_H
#define MT_EVAL_RESULTS_H

#include "eval/coco_eval.h"

typedef struct {
    mt_results results;
    mt_detection *detections;
    const char **masks;
    mt_text strings; /* of the masks */
} mt_results_file;

/* Reads what `measures`, bits of mt_measure, need, in the file's order. An image that `truth` lacks
 * is an input error. Detections of a category that it lacks are left out, with a warning; for
 * recall alone, categories are not read. Free `file` also after a failure. */
mt_status mt_results_read(const char *path, const mt_store *truth, unsigned measures,
                          const mt_log *log, mt_results_file *file, mt_error *err);
void mt_results_file_free(mt_results_file *file);

/* Numbers read back exactly, so scoring the file gives what scoring the detections does. Each
 * detection gets a "segmentation" if there are masks. */
mt_status mt_results_save(const char *path, const mt_store *truth, const mt_results *results,
                          mt_error *err);

#endif
