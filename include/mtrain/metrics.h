/* metrics.h: the result of a COCO evaluation.
 * Ownership: mt_metrics_free releases what an evaluation put in the struct.
 * Threads: plain data. */
#ifndef MTRAIN_METRICS_H
#define MTRAIN_METRICS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* pycocotools' twelve numbers, in its order. */
typedef enum {
    MT_STAT_AP,
    MT_STAT_AP50,
    MT_STAT_AP75,
    MT_STAT_AP_SMALL,
    MT_STAT_AP_MEDIUM,
    MT_STAT_AP_LARGE,
    MT_STAT_AR_1,
    MT_STAT_AR_10,
    MT_STAT_AR,
    MT_STAT_AR_SMALL,
    MT_STAT_AR_MEDIUM,
    MT_STAT_AR_LARGE,
    MT_STAT_COUNT
} mt_stat;

/* A figure with no ground truth behind it is -1, as in pycocotools. */
typedef struct {
    int64_t id;
    char *name;
    size_t objects, detections;
    double ap, ap50, ap75, ar;
} mt_class_metrics;

typedef struct {
    double stats[MT_STAT_COUNT];
    int max_detections; /* per image and class */
    size_t images, class_count;
    mt_class_metrics *classes;
    /* At IoU 0.5 and over all classes together: the score threshold with the best F1, and what the
     * detections with at least that score achieve. It is NaN if no detection is right. */
    double threshold, f1, precision, recall;
} mt_metrics;

void mt_metrics_free(mt_metrics *metrics);

#ifdef __cplusplus
}
#endif

#endif
