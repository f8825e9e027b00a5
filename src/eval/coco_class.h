/* coco_class.h: COCO's matching and precision-recall curves for one class.
 * Ownership: inputs are borrowed for the call.
 * Threads: classes may be evaluated at the same time. */
#ifndef MT_EVAL_COCO_CLASS_H
#define MT_EVAL_COCO_CLASS_H

#include "eval/coco_eval.h"

#include <stdatomic.h>

typedef enum { MT_AREA_ALL, MT_AREA_SMALL, MT_AREA_MEDIUM, MT_AREA_LARGE, MT_AREA_COUNT } mt_area;

static inline bool mt_area_holds(mt_area range, double area)
{
    static const double ends[MT_AREA_COUNT][2] = {
        {0, 1e10}, {0, 32 * 32}, {32 * 32, 96 * 96}, {96 * 96, 1e10}};
    return area >= ends[range][0] && area <= ends[range][1];
}

/* The IoU thresholds are 0.50, 0.55, ... 0.95. */
enum { MT_IOU_50 = 0, MT_IOU_75 = 5, MT_IOU_COUNT = 10 };

typedef enum {
    MT_CURVE_AP,
    MT_CURVE_RECALL_1, /* of each image's best detection */
    MT_CURVE_RECALL_10,
    MT_CURVE_RECALL,
    MT_CURVE_FIGURE_COUNT
} mt_curve_figure;

typedef struct {
    size_t objects[MT_AREA_COUNT]; /* that count; with none, that area's figures mean nothing */
    double figures[MT_AREA_COUNT][MT_IOU_COUNT][MT_CURVE_FIGURE_COUNT];
    float curve[MT_RECALL_POINTS]; /* precision, for all areas at IoU 0.5 */
} mt_class_curves;

/* An object or a detection, by its index. */
typedef struct {
    uint32_t image, index;
} mt_item;

/* Ordered by image, then by index. */
typedef struct {
    const mt_item *items;
    size_t count;
} mt_item_list;

typedef struct {
    mt_matches matches; /* all ignored at first; each class fills in its own */
    const mt_results *results;
    bool by_masks;
    size_t cap;
    atomic_bool *over_cap; /* per image; set where a class has more objects or detections */
} mt_coco_inputs;

mt_status mt_coco_evaluate_class(const mt_coco_inputs *inputs, mt_item_list objects,
                                 mt_item_list detections, mt_class_curves *curves, mt_error *err);

#endif
