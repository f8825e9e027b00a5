/* analysis.h: how a detector does at IoU 0.5 and the score threshold with the best F1: by class, by
 * image, and what it takes for what. mt_coco_measure makes one on request.
 * Ownership: an analysis owns its arrays, which grow with the classes but not with their square.
 *   Zeroed it is empty; mt_analysis_free releases it.
 * Threads: no shared state. */
#ifndef MT_EVAL_ANALYSIS_H
#define MT_EVAL_ANALYSIS_H

#include "eval/matches.h"

enum { MT_RECALL_POINTS = 101 };

typedef struct {
    size_t found, wrong, missed; /* right detections, the other detections, the other objects */
} mt_hits;

/* Each is 0 where it would divide by 0. */
double mt_precision_of(mt_hits hits);
double mt_recall_of(mt_hits hits);
double mt_f1_of(mt_hits hits);
/* An image's F1, or 1 if there was nothing to find and nothing was claimed. */
double mt_image_quality(mt_hits hits);

typedef struct {
    double threshold; /* NaN if no detection is right; none is then kept */
    mt_hits hits;     /* of the detections with at least that score, in all classes together */
} mt_operating_point;

/* Of thresholds with equal F1 it takes the highest. That lies halfway from the lowest score kept to
 * the next lower one, or to 0, so that rounding does not decide what is kept. */
mt_status mt_best_operating_point(const mt_matches *matches, mt_operating_point *point,
                                  mt_error *err);

typedef struct {
    mt_hits hits;
    /* The best precision at recall 0, 0.01, ... 1 or more, under any threshold. AP50 is its mean.
     */
    float curve[MT_RECALL_POINTS];
} mt_class_analysis;

/* A cell of the confusion matrix. The store's class count stands for the background. */
typedef struct {
    uint32_t truth, predicted;
    size_t count;
} mt_confusion;

typedef struct {
    mt_detection detection;
    bool right;
    uint32_t index; /* among the detections that were measured, and so of its mask */
} mt_finding;

typedef struct {
    mt_hits hits;
    size_t first_finding; /* it has hits.found + hits.wrong, by falling score */
} mt_image_analysis;

typedef struct {
    mt_operating_point point;
    mt_class_analysis *classes; /* as in the store, like the next two */
    mt_image_analysis *images;
    mt_match *objects;
    mt_finding *findings; /* the detections kept, but for the ignored */
    /* The cells that are not 0, by truth and then by prediction. By falling score, each wrong
     * detection takes the missed object with the highest IoU of 0.5 or more, if one is left. */
    mt_confusion *confusions;
    size_t confusion_count;
} mt_analysis;

/* Fills all but the curves. Free the analysis also after a failure. */
mt_status mt_analyse(const mt_matches *matches, mt_operating_point point, mt_analysis *analysis,
                     mt_error *err);
void mt_analysis_free(mt_analysis *analysis);

#endif
