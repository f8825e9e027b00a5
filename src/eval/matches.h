/* matches.h: what became of each detection and object at IoU 0.5, under COCO's matching.
 * Detections are matched by falling score, so this also holds for those above any threshold.
 * Ownership: the arrays are borrowed. Threads: plain data. */
#ifndef MT_EVAL_MATCHES_H
#define MT_EVAL_MATCHES_H

#include "data/store.h"

typedef struct {
    double box[4]; /* x, y, width, height */
    double score;
    uint32_t image, class_index; /* indices in the truth store */
} mt_detection;

/* What a model found in a split. */
typedef struct {
    const mt_detection *detections;
    size_t count;
    /* NULL, or each detection's mask at its image's size, as by mt_rle_to_string. */
    const char *const *masks;
    bool boxless; /* the boxes were made from the masks, whose areas then count as the sizes */
} mt_results;

/* Crowds, the detections that fit only a crowd, and those over the cap are ignored. */
typedef enum { MT_MATCH_IGNORED, MT_MATCH_MADE, MT_MATCH_NONE } mt_match;

typedef struct {
    mt_match match;
    uint32_t detection; /* if one was made */
} mt_object_match;

typedef struct {
    const mt_store *truth;
    const mt_detection *detections;
    size_t count;
    mt_match *of_detections;
    mt_object_match *of_objects;
} mt_matches;

static inline double mt_overlap(double a, double a_length, double b, double b_length)
{
    const double a_end = a + a_length, b_end = b + b_length;
    return (a_end < b_end ? a_end : b_end) - (a > b ? a : b);
}

/* With a crowd, it is the share of the box that lies inside. */
static inline double mt_boxes_iou(const double box[4], const double truth[4], bool crowd)
{
    const double width = mt_overlap(box[0], box[2], truth[0], truth[2]);
    const double height = mt_overlap(box[1], box[3], truth[1], truth[3]);
    if (width <= 0 || height <= 0) return 0;
    const double shared = width * height, area = box[2] * box[3];
    return shared / (crowd ? area : area + truth[2] * truth[3] - shared);
}

static inline double mt_object_iou(const double box[4], const mt_object *object)
{
    return mt_boxes_iou(box, object->box, object->crowd);
}

/* Rounds as numpy.linspace does, since IoUs and recalls often land exactly on these points. */
static inline double mt_grid_point(double first, double last, int count, int i)
{
    return i == count - 1 ? last : i * ((last - first) / (count - 1)) + first;
}

/* Fails on detections that cannot be ranked, or lack their image or, if asked, their class. */
mt_status mt_check_detections(const mt_store *truth, const mt_results *results, bool classes,
                              mt_error *err);

/* The mean over `points` recalls from 0 to 1 of the best precision at that recall or more.
 * `precisions` has that at each hit, the only places where a maximum can be. `curve` may be NULL.
 */
double mt_precision_at_points(const double *precisions, size_t hits, size_t objects, int points,
                              float *curve);

#endif
