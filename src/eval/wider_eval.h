/* wider_eval.h: WIDER FACE's average precision. It takes no notice of classes.
 * Ownership: inputs are borrowed for the call. A zeroed mt_wider_truth is empty, and owns its
 * arrays. Threads: no shared state. */
#ifndef MT_EVAL_WIDER_EVAL_H
#define MT_EVAL_WIDER_EVAL_H

#include "eval/matches.h"
#include "mtrain/metrics.h"

typedef struct {
    double box[4];   /* x, y, width, height */
    unsigned levels; /* bit i: it counts at the mt_wider_level i, and else is ignored */
} mt_wider_face;

typedef struct {
    size_t first, count;
} mt_wider_span;

/* The faces of a store's images. */
typedef struct {
    mt_wider_face *faces;
    mt_wider_span *images;
    size_t face_count;
} mt_wider_truth;

void mt_wider_truth_free(mt_wider_truth *truth);

/* Adds MT_MEASURE_WIDER to `metrics`: the overall AP against the store, and those of the levels
 * against `official`, unless that is NULL or empty. */
mt_status mt_wider_measure(const mt_store *store, const mt_wider_truth *official,
                           const mt_results *results, mt_metrics *metrics, mt_error *err);

#endif
