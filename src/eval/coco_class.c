/* Detections are sorted once, by falling score across all images. That order is right both for
 * matching within an image and for the curve, so one pass matches all forty settings (four area
 * ranges by ten IoU thresholds), each of which is a bit of a mask. */
#include "eval/coco_class.h"

#include "base/activity.h"
#include "base/memory.h"
#include "data/store_masks.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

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
    mt_rle mask; /* drawn when it is first needed */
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
    mt_rle mask; /* of the detection at hand */
} workspace;

static setting_mask setting_bit(int area, int threshold)
{
    return (setting_mask)1 << (area * MT_IOU_COUNT + threshold);
}

static setting_mask settings_with_area(double area)
{
    setting_mask mask = 0;
    for (int a = 0; a < MT_AREA_COUNT; a++)
        if (mt_area_holds((mt_area)a, area)) mask |= setting_bit(a + 1, 0) - setting_bit(a, 0);
    return mask;
}

static double iou_threshold(int t)
{
    return mt_grid_point(0.5, 0.95, MT_IOU_COUNT, t);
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

/* Lists the objects that the detection overlaps enough, and gives its size. */
static mt_status list_candidates(workspace *w, const mt_coco_inputs *inputs, uint32_t detection,
                                 const image_group *group, size_t *count, double *area,
                                 mt_error *err)
{
    const mt_store *truth = inputs->matches.truth;
    const mt_results *results = inputs->results;
    const mt_detection *d = &results->detections[detection];
    if (results->boxless || (inputs->by_masks && group->count)) {
        const mt_image_record *image = &truth->images[d->image];
        const char *string = results->masks[detection];
        mt_activity_advance();
        MT_TRY(
            mt_rle_from_string(&w->mask, string, strlen(string), image->width, image->height, err));
    }
    *area = results->boxless ? mt_rle_area(&w->mask) : d->box[2] * d->box[3];
    *count = 0;
    for (target *t = w->targets + group->first; t < w->targets + group->first + group->count; t++) {
        if (inputs->by_masks && !t->mask.count)
            MT_TRY(mt_store_mask(truth, d->image, (size_t)(t->object - truth->objects), &t->mask,
                                 err));
        const double iou = inputs->by_masks ? mt_rle_iou(&w->mask, &t->mask, t->object->crowd)
                                            : mt_object_iou(d->box, t->object);
        if (iou >= iou_threshold(0)) w->candidates[(*count)++] = (candidate){t, iou};
    }
    return MT_OK;
}

static outcome match(workspace *w, const mt_matches *matches, uint32_t detection, size_t count,
                     double size, uint32_t rank)
{
    outcome result = {.miss = settings_with_area(size), .rank = rank};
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
        w->targets[i] = (target){object, &inputs->matches.of_objects[objects.items[i].index],
                                 counts, .taken = 0};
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

/* There is an outcome for each detection within the cap. */
static mt_status match_all(workspace *w, const mt_coco_inputs *inputs, mt_item_list detections,
                           size_t *outcomes, mt_error *err)
{
    for (const ranked_detection *d = w->ranked; d < w->ranked + detections.count; d++) {
        image_group *group = &w->groups[d->group];
        if (group->detections_seen == inputs->cap) continue;
        const uint32_t detection = detections.items[d->position].index;
        size_t candidates;
        double area;
        MT_TRY(list_candidates(w, inputs, detection, group, &candidates, &area, err));
        w->outcomes[(*outcomes)++] =
            match(w, &inputs->matches, detection, candidates, area, group->detections_seen++);
    }
    return MT_OK;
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
    figures[MT_CURVE_AP] = mt_precision_at_points(
        w->precisions, hits, objects, MT_RECALL_POINTS,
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

    workspace w = {0};
    w.targets = mt_alloc(objects.count, sizeof *w.targets, err);
    w.candidates = mt_alloc(objects.count, sizeof *w.candidates, err);
    w.precisions = mt_alloc(objects.count, sizeof *w.precisions, err);
    w.groups = mt_alloc(detections.count, sizeof *w.groups, err);
    w.ranked = mt_alloc(detections.count, sizeof *w.ranked, err);
    w.outcomes = mt_alloc(detections.count, sizeof *w.outcomes, err);
    const bool allocated =
        w.targets && w.candidates && w.precisions && w.groups && w.ranked && w.outcomes;
    mt_status status = allocated ? MT_OK : MT_ERR_MEMORY;
    if (allocated) {
        list_targets(&w, inputs, objects, curves->objects);
        rank_detections(&w, inputs, objects, detections);
        size_t outcomes = 0;
        status = match_all(&w, inputs, detections, &outcomes, err);
        for (int area = 0; area < MT_AREA_COUNT && status == MT_OK; area++)
            for (int t = 0; curves->objects[area] && t < MT_IOU_COUNT; t++)
                measure_curve(&w, outcomes, area, t, curves);
        for (size_t i = 0; i < objects.count; i++)
            mt_rle_free(&w.targets[i].mask);
    }
    mt_rle_free(&w.mask);
    free(w.targets);
    free(w.candidates);
    free(w.precisions);
    free(w.groups);
    free(w.ranked);
    free(w.outcomes);
    return status;
}
