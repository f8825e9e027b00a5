/* metrics.h: the result of an evaluation.
 * Ownership: mt_metrics_free releases what an evaluation put in the struct.
 * Threads: plain data. */
#ifndef MTRAIN_METRICS_H
#define MTRAIN_METRICS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Bits, since one evaluation may take several. */
typedef enum {
    MT_MEASURE_BOXES = 1,   /* COCO's */
    MT_MEASURE_MASKS = 2,   /* COCO's */
    MT_MEASURE_VOC = 4,     /* Pascal VOC's AP since 2010, over all recalls */
    MT_MEASURE_VOC07 = 8,   /* that of 2007, at 11 recalls */
    MT_MEASURE_RECALL = 16, /* of proposals, which have no class */
    MT_MEASURE_WIDER = 32,  /* WIDER FACE's AP */
    MT_MEASURE_ANSWERS = 64 /* the VQA challenge's accuracy */
} mt_measure;

typedef enum {
    MT_ANSWER_YES_NO,
    MT_ANSWER_NUMBER,
    MT_ANSWER_OTHER,
    MT_ANSWER_TYPES
} mt_answer_type;

/* Over all valid faces, and over those of each official list. */
typedef enum {
    MT_WIDER_ALL,
    MT_WIDER_EASY,
    MT_WIDER_MEDIUM,
    MT_WIDER_HARD,
    MT_WIDER_LEVELS
} mt_wider_level;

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

/* A figure is -1 if it was not measured, or as in pycocotools if no ground truth is behind it. */
typedef struct {
    int64_t id;
    char *name;
    size_t objects, detections;
    double ap, ap50, ap75, ar;
    double mask_ap, mask_ap50, mask_ap75, mask_ar;
    double voc_ap;
} mt_class_metrics;

/* Of each image's best 100 and best 1,000 proposals. */
enum { MT_PROPOSALS_100, MT_PROPOSALS_1000, MT_PROPOSAL_LIMITS };

typedef struct {
    int proposals;                            /* per image */
    double ar, ar_small, ar_medium, ar_large; /* means over IoU 0.5, 0.55, ... 0.95 */
    double recall50;                          /* at IoU 0.5 */
} mt_proposal_recall;

/* Accuracy is a fraction. */
typedef struct {
    char *name;
    size_t questions;
    double accuracy;
} mt_question_type_metrics;

typedef struct {
    double stats[MT_STAT_COUNT]; /* of boxes */
    int max_detections;          /* per image and class */
    size_t images, class_count;
    mt_class_metrics *classes;
    /* At IoU 0.5 and over all classes together: the score threshold with the best F1, and what the
     * detections with at least that score achieve. It is NaN if no detection is right. */
    double threshold, f1, precision, recall;

    unsigned measured; /* bits of mt_measure */
    double mask_stats[MT_STAT_COUNT];
    double voc_ap, voc_iou; /* the mean over the classes, and the IoU that a match must exceed */
    mt_proposal_recall proposal_recall[MT_PROPOSAL_LIMITS];
    double wider_ap[MT_WIDER_LEVELS];

    size_t questions, answer_type_questions[MT_ANSWER_TYPES];
    double accuracy, answer_type_accuracy[MT_ANSWER_TYPES];
    size_t question_type_count;
    mt_question_type_metrics *question_types; /* by name */
} mt_metrics;

typedef struct {
    const char *key;   /* in JSON and for eval.metric, such as "mask_ap50" */
    const char *label; /* for people, such as "mask AP50" */
    double value;
} mt_figure;

enum { MT_MAX_FIGURES = 16 };

/* Lists the main figures of what was measured, and returns how many. The keys are ap, ap50, ap75,
 * ar; mask_ap, mask_ap50, mask_ap75, mask_ar; voc_ap; wider_ap, and if they were measured
 * wider_easy, wider_medium, wider_hard; ar100, ar1000; accuracy, accuracy_yes_no, accuracy_number,
 * accuracy_other. The strings are literals. */
size_t mt_metrics_figures(const mt_metrics *metrics, mt_figure figures[MT_MAX_FIGURES]);
/* The value of one of those, or -1. */
double mt_metrics_figure(const mt_metrics *metrics, const char *key);

void mt_metrics_free(mt_metrics *metrics);

#ifdef __cplusplus
}
#endif

#endif
