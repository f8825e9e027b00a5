/* yolo.h: YOLOv3's boxes, and the loss that Ultralytics trains it with. Lengths are in cells. */
#ifndef MT_MATH_YOLO_H
#define MT_MATH_YOLO_H

#include "math/boxes.h"
#include "math/losses.h"

enum { MT_YOLO_MAX_LEVELS = 3, MT_YOLO_ANCHORS = 3 /* per cell */ };
/* An anchor's channels start with x, y, width and height. */
enum { MT_YOLO_OBJECTNESS = 4, MT_YOLO_CLASSES = 5 };

/* What is the same for all of a level's cells. */
typedef struct {
    float stride;
    float anchors[MT_YOLO_ANCHORS][2]; /* width and height, in pixels */
    float objectness_gain;
} mt_yolo_level;

/* One anchor of one cell. */
typedef struct {
    int x, y, map_width, map_height;
    float stride, width, height;
    float most_ratio;
    bool darknet;
} mt_yolo_slot;

/* Along one axis: a box's centre from the cell's edge, and its side. */
typedef struct {
    float centre, side;
} mt_yolo_span;

/* Gives the derivatives for the two logits in `slopes`. */
MT_INLINE mt_yolo_span mt_yolo_decode_span(float centre, float side, float anchor, bool darknet,
                                           mt_yolo_span *slopes)
{
    const float place = mt_sigmoid(centre);
    mt_yolo_span span;
    if (darknet) {
        span.centre = place;
        span.side = anchor * expf(mt_at_most(side, MT_LARGEST_GROWTH));
        slopes->centre = place * (1 - place);
        slopes->side = side > MT_LARGEST_GROWTH ? 0 : span.side;
    } else {
        const float growth = mt_sigmoid(side);
        span.centre = 2 * place - 0.5F;
        span.side = anchor * (4 * growth * growth);
        slopes->centre = 2 * place * (1 - place);
        slopes->side = 2 * span.side * (1 - growth);
    }
    return span;
}

/* In pixels. */
MT_INLINE mt_box mt_yolo_box(mt_yolo_slot slot, const float *logits)
{
    mt_yolo_span unused;
    const mt_yolo_span x =
        mt_yolo_decode_span(logits[0], logits[2], slot.width, slot.darknet, &unused);
    const mt_yolo_span y =
        mt_yolo_decode_span(logits[1], logits[3], slot.height, slot.darknet, &unused);
    const float centre_x = x.centre + (float)slot.x, centre_y = y.centre + (float)slot.y;
    const mt_box box = {
        (centre_x - 0.5F * x.side) * slot.stride, (centre_y - 0.5F * y.side) * slot.stride,
        (centre_x + 0.5F * x.side) * slot.stride, (centre_y + 0.5F * y.side) * slot.stride};
    return box;
}

MT_INLINE mt_yolo_span mt_yolo_span_of(float from, float to, float stride)
{
    const mt_yolo_span span = {0.5F * (from + to) / stride, (to - from) / stride};
    return span;
}

MT_INLINE int mt_yolo_cell(float place, int cells)
{
    return (int)mt_at_most(mt_at_least(place, 0), (float)(cells - 1));
}

/* Along one axis, how often `cell` is the centre's nearer neighbour. As in Ultralytics' code, a
 * centre on the very edge of two cells has both for neighbours. */
MT_INLINE int mt_yolo_neighbours(float centre, int cell, int cells)
{
    const float rest = (float)cells - centre;
    return (centre > 1 && centre - floorf(centre) < 0.5F &&
            mt_yolo_cell(centre - 0.5F, cells) == cell) +
           (rest > 1 && rest - floorf(rest) < 0.5F && mt_yolo_cell(centre + 0.5F, cells) == cell);
}

MT_INLINE bool mt_yolo_side_fits(float side, float anchor, float most_ratio)
{
    return side < most_ratio * anchor && anchor < most_ratio * side;
}

/* How many of an object's matches are with this slot. They lie within a cell of its centre's. */
MT_INLINE int mt_yolo_matches(mt_yolo_slot slot, mt_box truth)
{
    const mt_yolo_span x = mt_yolo_span_of(truth.x1, truth.x2, slot.stride);
    const mt_yolo_span y = mt_yolo_span_of(truth.y1, truth.y2, slot.stride);
    const bool column = mt_yolo_cell(x.centre, slot.map_width) == slot.x;
    const bool row = mt_yolo_cell(y.centre, slot.map_height) == slot.y;
    if (!(column || row) || !mt_yolo_side_fits(x.side, slot.width, slot.most_ratio) ||
        !mt_yolo_side_fits(y.side, slot.height, slot.most_ratio))
        return 0;
    if (slot.darknet) return column && row; /* its centres cannot leave their cells */
    return (column && row) + row * mt_yolo_neighbours(x.centre, slot.x, slot.map_width) +
           column * mt_yolo_neighbours(y.centre, slot.y, slot.map_height);
}

/* Along one axis: what two boxes share and what holds both, with the derivatives for the first. */
typedef struct {
    float shared, hull;
    mt_yolo_span shared_slopes, hull_slopes;
} mt_yolo_overlap;

MT_INLINE mt_yolo_overlap mt_yolo_overlap_of(mt_yolo_span a, mt_yolo_span b)
{
    const float a1 = a.centre - 0.5F * a.side, a2 = a.centre + 0.5F * a.side;
    const float b1 = b.centre - 0.5F * b.side, b2 = b.centre + 0.5F * b.side;
    const float shared = mt_at_most(a2, b2) - mt_at_least(a1, b1), meet = shared > 0 ? 1.0F : 0.0F;
    const float starts_inside = a1 > b1 ? 1.0F : 0.0F, ends_inside = a2 < b2 ? 1.0F : 0.0F;
    const mt_yolo_span inner = {ends_inside - starts_inside, 0.5F * (ends_inside + starts_inside)};
    const mt_yolo_overlap overlap = {mt_at_least(shared, 0),
                                     mt_at_least(a2, b2) - mt_at_most(a1, b1),
                                     {meet * inner.centre, meet * inner.side},
                                     {-inner.centre, 1 - inner.side}};
    return overlap;
}

/* Complete IoU (Zheng et al. 2020) of a box and its truth, each as its x and y spans, and the
 * derivatives for the box. The weight of the aspect term counts as a constant. */
MT_INLINE float mt_complete_iou(const mt_yolo_span box[2], const mt_yolo_span truth[2],
                                mt_yolo_span slopes[2])
{
    const float eps = 1e-7F, per_angle = 0.40528473456935109F; /* 4 / pi^2 */
    const mt_yolo_overlap axes[2] = {mt_yolo_overlap_of(box[0], truth[0]),
                                     mt_yolo_overlap_of(box[1], truth[1])};
    const float shared = axes[0].shared * axes[1].shared;
    const float either = box[0].side * box[1].side + truth[0].side * truth[1].side - shared + eps;
    const float iou = shared / either;
    const float apart[2] = {box[0].centre - truth[0].centre, box[1].centre - truth[1].centre};
    const float diagonal = axes[0].hull * axes[0].hull + axes[1].hull * axes[1].hull + eps;
    const float distance = (apart[0] * apart[0] + apart[1] * apart[1]) / diagonal;
    const float turn = atan2f(truth[0].side, truth[1].side) - atan2f(box[0].side, box[1].side);
    const float aspect = per_angle * turn * turn, weight = aspect / (aspect - iou + (1 + eps));
    const float squares = box[0].side * box[0].side + box[1].side * box[1].side;
    const float per_turn = squares > 1e-30F ? 2 * weight * per_angle * turn / squares : 0;

    for (int i = 0; i < 2; i++) {
        const float per_shared = axes[1 - i].shared * (1 + iou) / either;
        const float per_hull = 2 * axes[i].hull * distance / diagonal;
        slopes[i].centre = per_shared * axes[i].shared_slopes.centre +
                           per_hull * axes[i].hull_slopes.centre - 2 * apart[i] / diagonal;
        slopes[i].side = per_shared * axes[i].shared_slopes.side +
                         per_hull * axes[i].hull_slopes.side +
                         box[1 - i].side * ((i ? -per_turn : per_turn) - iou / either);
    }
    return iou - (distance + aspect * weight);
}

/* An image's objects. */
typedef struct {
    const mt_box *boxes;
    const int32_t *labels;
    int count;
} mt_yolo_truth;

/* What a slot's matches add up to, in the order of the objects. */
typedef struct {
    int matches;
    float box_loss, box_slopes[4];
    float objectness; /* its target: the best complete IoU, or 0 */
} mt_yolo_lesson;

MT_INLINE mt_yolo_lesson mt_yolo_lesson_of(mt_yolo_slot slot, const float *logits,
                                           mt_yolo_truth truth)
{
    mt_yolo_lesson lesson = {0, 0, {0, 0, 0, 0}, 0};
    for (int t = 0; t < truth.count; t++) {
        const mt_box object = truth.boxes[t];
        const int matches = mt_yolo_matches(slot, object);
        if (!matches) continue;
        mt_yolo_span inner[2], outer[2];
        mt_yolo_span wanted[2] = {mt_yolo_span_of(object.x1, object.x2, slot.stride),
                                  mt_yolo_span_of(object.y1, object.y2, slot.stride)};
        wanted[0].centre -= (float)slot.x;
        wanted[1].centre -= (float)slot.y;
        const mt_yolo_span box[2] = {
            mt_yolo_decode_span(logits[0], logits[2], slot.width, slot.darknet, &inner[0]),
            mt_yolo_decode_span(logits[1], logits[3], slot.height, slot.darknet, &inner[1])};
        const float iou = mt_complete_iou(box, wanted, outer);
        lesson.matches += matches;
        lesson.box_loss += (float)matches * (1 - iou);
        lesson.objectness = mt_at_least(lesson.objectness, iou);
        for (int i = 0; i < 2; i++) {
            lesson.box_slopes[i] -= (float)matches * outer[i].centre * inner[i].centre;
            lesson.box_slopes[2 + i] -= (float)matches * outer[i].side * inner[i].side;
        }
    }
    return lesson;
}

/* The cross-entropy of one label's logit, summed over a slot's `matches`. */
MT_INLINE mt_loss_term mt_yolo_class_term(mt_yolo_slot slot, float logit, int label, int matches,
                                          mt_yolo_truth truth)
{
    int own = 0;
    for (int t = 0; t < truth.count; t++)
        if (truth.labels[t] == label) own += mt_yolo_matches(slot, truth.boxes[t]);
    const mt_loss_term mean = mt_binary_cross_entropy(logit, (float)own / (float)matches);
    const mt_loss_term sum = {mean.value * (float)matches, mean.slope * (float)matches};
    return sum;
}

/* The attributes of both ops. */
typedef struct {
    int classes; /* without the background */
    bool darknet;
    mt_yolo_level levels[MT_YOLO_MAX_LEVELS];
    float most_ratio, box_gain, class_gain, gradient_gain; /* the loss only */
} mt_yolo_rule;

MT_INLINE mt_yolo_slot mt_yolo_slot_at(const mt_yolo_rule *rule, int level, int map_height,
                                       int map_width, int y, int x, int anchor)
{
    const mt_yolo_level *own = &rule->levels[level];
    float width = 0, height = 0;
    for (int a = 0; a < MT_YOLO_ANCHORS; a++) { /* no variable index, which is slow on a GPU */
        width = a == anchor ? own->anchors[a][0] : width;
        height = a == anchor ? own->anchors[a][1] : height;
    }
    const mt_yolo_slot slot = {x,
                               y,
                               map_width,
                               map_height,
                               own->stride,
                               width / own->stride,
                               height / own->stride,
                               rule->most_ratio,
                               rule->darknet};
    return slot;
}

/* Where a map of `channels` holds a slot, when those are numbered by image, y, x and anchor. */
MT_INLINE size_t mt_yolo_first_logit(const mt_yolo_rule *rule, int channels, int slot)
{
    return (size_t)(slot / MT_YOLO_ANCHORS) * (size_t)channels +
           (size_t)(slot % MT_YOLO_ANCHORS * (MT_YOLO_CLASSES + rule->classes));
}

/* The loss's three terms; or what a level's sum of each is multiplied by. */
typedef struct {
    float box, objectness, classes;
} mt_yolo_terms;

MT_INLINE mt_yolo_terms mt_yolo_weights(const mt_yolo_rule *rule, int level, int matches, int slots)
{
    const float per_match = 1 / (float)mt_max_int(matches, 1);
    const mt_yolo_terms weights = {
        rule->box_gain * per_match, rule->levels[level].objectness_gain / (float)slots,
        rule->classes > 1 ? rule->class_gain * per_match / (float)rule->classes : 0};
    return weights;
}

#endif
