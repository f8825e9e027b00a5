/* Detections are sorted once, by falling score across all images. That order is right both for
 * matching within an image and for the curve, so one pass matches all forty settings (four area
 * ranges by ten IoU thresholds), each of which is a bit of a mask. */
#include "eval/coco_class.h"

#include "base/memory.h"

#include <float.h>
#include <stdlib.h>

typedef uint64_t setting_mask;

/* One image's objects of the class. */
typedef struct {
    size_t first, count;
    uint32_t detections_seen;
} image_group;

typedef struct {
    double score;
    uint32_t position; /* in the class's list; breaks ties */
    uint32_t group;
} ranked_detection;

/* A detection is ignored in the settings that neither mask has. */
typedef struct {
    setting_mask hit, miss;
    uint32_t rank; /* within its image */
} outcome;

typedef struct {
    const mt_object *object;
    mt_object_match *match;
    setting_mask counts, taken;
} target;

typedef struct {
    target *target;
    double iou;
} candidate;

typedef struct {
    target *targets;
    candidate *candidates;
    image_group *groups;
    ranked_detection *ranked;
    outcome *outcomes;
    double *precisions;
} workspace;

static setting_mask setting_bit(int area, int threshold)
{
    return (setting_mask)1 << (area * MT_IOU_COUNT + threshold);
}

static setting_mask settings_with_area(double area)
{
    static const double ranges[MT_AREA_COUNT][2] = {
        {0, 1e10}, {0, 32 * 32}, {32 * 32, 96 * 96}, {96 * 96, 1e10}};
    setting_mask mask = 0;
    for (int a = 0; a < MT_AREA_COUNT; a++)
        if (area >= ranges[a][0] && area <= ranges[a][1])
            mask |= setting_bit(a + 1, 0) - setting_bit(a, 0);
    return mask;
}

/* Rounds as numpy.linspace does, since IoUs and recalls often land exactly on these points. */
static double grid_point(double first, double last, int count, int i)
{
    return i == count - 1 ? last : i * ((last - first) / (count - 1)) + first;
}

static double iou_threshold(int t)
{
    return grid_point(0.5, 0.95, MT_IOU_COUNT, t);
}

/* An object that counts beats one that is ignored; then the higher IoU wins, then the later. */
static target *best_free_target(const candidate *candidates, size_t count, setting_mask setting,
                                double threshold)
{
    target *best[2] = {NULL, NULL};
    double best_iou[2] = {threshold, threshold};
    for (const candidate *c = candidates; c < candidates + count; c++) {
        const bool counts = c->target->counts & setting;
        if ((c->target->taken & setting) || c->iou < best_iou[counts]) continue;
        best[counts] = c->target;
        best_iou[counts] = c->iou;
    }
    return best[true] ? best[true] : best[false];
}

/* Of the first setting: all areas, at IoU 0.5. An id of zero is no fault here. */
static void note_match(const mt_matches *matches, uint32_t detection, const target *found)
{
    const bool counts = found->counts & setting_bit(MT_AREA_ALL, MT_IOU_50);
    matches->of_detections[detection] = counts ? MT_MATCH_MADE : MT_MATCH_IGNORED;
    if (counts) *found->match = (mt_object_match){MT_MATCH_MADE, detection};
}

static outcome match(workspace *w, const mt_matches *matches, uint32_t detection,
                     const image_group *group)
{
    const double *box = matches->detections[detection].box;
    size_t count = 0;
    for (size_t i = group->first; i < group->first + group->count; i++) {
        const double iou = mt_object_iou(box, w->targets[i].object);
        if (iou >= iou_threshold(0)) w->candidates[count++] = (candidate){&w->targets[i], iou};
    }

    outcome result = {.miss = settings_with_area(box[2] * box[3]), .rank = group->detections_seen};
    if (result.miss) matches->of_detections[detection] = MT_MATCH_NONE;
    for (int t = 0; count && t < MT_IOU_COUNT; t++)
        for (int area = 0; area < MT_AREA_COUNT; area++) {
            const setting_mask setting = setting_bit(area, t);
            target *found = best_free_target(w->candidates, count, setting, iou_threshold(t));
            if (!found) continue;
            if (area == MT_AREA_ALL && t == MT_IOU_50) note_match(matches, detection, found);
            if (!found->object->crowd) found->taken |= setting;
            const bool counts = found->counts & setting;
            if (counts && found->object->id_is_zero) continue;
            result.miss &= ~setting;
            if (counts) result.hit |= setting;
        }
    return result;
}

static void mark_images_over_cap(const mt_coco_inputs *inputs, mt_item_list list)
{
    for (size_t i = inputs->cap; i < list.count; i++)
        if (list.items[i].image == list.items[i - inputs->cap].image)
            atomic_store(&inputs->over_cap[list.items[i].image], true);
}

static void list_targets(workspace *w, const mt_coco_inputs *inputs, mt_item_list objects,
                         size_t counted[MT_AREA_COUNT])
{
    for (size_t i = 0; i < objects.count; i++) {
        const mt_object *object = &inputs->matches.truth->objects[objects.items[i].index];
        const setting_mask counts = object->crowd ? 0 : settings_with_area(object->area);
        w->targets[i] =
            (target){object, &inputs->matches.of_objects[objects.items[i].index], counts, 0};
        if (counts) w->targets[i].match->match = MT_MATCH_NONE;
        for (int area = 0; area < MT_AREA_COUNT; area++)
            counted[area] += (counts & setting_bit(area, 0)) != 0;
    }
}

static int by_falling_score(const void *left, const void *right)
{
    const ranked_detection *a = left, *b = right;
    if (a->score != b->score) return a->score > b->score ? -1 : 1;
    return (a->position > b->position) - (a->position < b->position);
}

static void rank_detections(workspace *w, const mt_coco_inputs *inputs, mt_item_list objects,
                            mt_item_list detections)
{
    size_t next = 0;
    uint32_t groups = 0;
    for (uint32_t i = 0; i < detections.count; i++) {
        const mt_item item = detections.items[i];
        if (i == 0 || item.image != detections.items[i - 1].image) {
            while (next < objects.count && objects.items[next].image < item.image)
                next++;
            const size_t first = next;
            while (next < objects.count && objects.items[next].image == item.image)
                next++;
            w->groups[groups++] = (image_group){first, next - first, 0};
        }
        w->ranked[i] =
            (ranked_detection){inputs->matches.detections[item.index].score, i, groups - 1};
    }
    qsort(w->ranked, detections.count, sizeof *w->ranked, by_falling_score);
}

/* Returns the number of outcomes: the detections within the cap. */
static size_t match_all(workspace *w, const mt_coco_inputs *inputs, mt_item_list detections)
{
    size_t count = 0;
    for (const ranked_detection *d = w->ranked; d < w->ranked + detections.count; d++) {
        image_group *group = &w->groups[d->group];
        if (group->detections_seen == inputs->cap) continue;
        w->outcomes[count++] =
            match(w, &inputs->matches, detections.items[d->position].index, group);
        group->detections_seen++;
    }
    return count;
}

/* The mean over the recall points of the best precision at that recall or more. `precisions` has
 * the precision at each hit, the only places where a maximum can be. `curve` may be NULL. */
static double average_precision(const double *precisions, size_t hits, size_t objects, float *curve)
{
    double sum = 0, best = 0;
    for (int point = MT_RECALL_POINTS - 1; point >= 0; point--) {
        const double recall = grid_point(0, 1, MT_RECALL_POINTS, point);
        for (; hits > 0 && (double)hits / (double)objects >= recall; hits--)
            if (precisions[hits - 1] > best) best = precisions[hits - 1];
        sum += best;
        if (curve) curve[point] = (float)best;
    }
    return sum / MT_RECALL_POINTS;
}

static void measure_curve(workspace *w, size_t outcomes, int area, int threshold,
                          mt_class_curves *curves)
{
    const setting_mask setting = setting_bit(area, threshold);
    const size_t objects = curves->objects[area];
    double *figures = curves->figures[area][threshold];
    size_t hits = 0, misses = 0, hits_in_1 = 0, hits_in_10 = 0;
    for (const outcome *o = w->outcomes; o < w->outcomes + outcomes; o++) {
        misses += (o->miss & setting) != 0;
        if (!(o->hit & setting)) continue;
        hits++;
        w->precisions[hits - 1] = (double)hits / ((double)(hits + misses) + DBL_EPSILON);
        hits_in_1 += o->rank < 1;
        hits_in_10 += o->rank < 10;
    }
    figures[MT_CURVE_AP] =
        average_precision(w->precisions, hits, objects,
                          area == MT_AREA_ALL && threshold == MT_IOU_50 ? curves->curve : NULL);
    figures[MT_CURVE_RECALL_1] = (double)hits_in_1 / (double)objects;
    figures[MT_CURVE_RECALL_10] = (double)hits_in_10 / (double)objects;
    figures[MT_CURVE_RECALL] = (double)hits / (double)objects;
}

mt_status mt_coco_evaluate_class(const mt_coco_inputs *inputs, mt_item_list objects,
                                 mt_item_list detections, mt_class_curves *curves, mt_error *err)
{
    *curves = (mt_class_curves){0};
    mark_images_over_cap(inputs, objects);
    mark_images_over_cap(inputs, detections);

    workspace w;
    w.targets = mt_alloc(objects.count, sizeof *w.targets, err);
    w.candidates = mt_alloc(objects.count, sizeof *w.candidates, err);
    w.precisions = mt_alloc(objects.count, sizeof *w.precisions, err);
    w.groups = mt_alloc(detections.count, sizeof *w.groups, err);
    w.ranked = mt_alloc(detections.count, sizeof *w.ranked, err);
    w.outcomes = mt_alloc(detections.count, sizeof *w.outcomes, err);
    const bool allocated =
        w.targets && w.candidates && w.precisions && w.groups && w.ranked && w.outcomes;
    if (allocated) {
        list_targets(&w, inputs, objects, curves->objects);
        rank_detections(&w, inputs, objects, detections);
        const size_t outcomes = match_all(&w, inputs, detections);
        for (int area = 0; area < MT_AREA_COUNT; area++)
            for (int t = 0; curves->objects[area] && t < MT_IOU_COUNT; t++)
                measure_curve(&w, outcomes, area, t, curves);
    }
    free(w.targets);
    free(w.candidates);
    free(w.precisions);
    free(w.groups);
    free(w.ranked);
    free(w.outcomes);
    return allocated ? MT_OK : MT_ERR_MEMORY;
}
