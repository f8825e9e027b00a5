#include "eval/coco_eval.h"

#include "base/activity.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/team.h"
#include "eval/coco_class.h"
#include "eval/metrics.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The items of group k, a class or an image, are items[starts[k]] up to items[starts[k + 1]]. */
typedef struct {
    mt_item *items;
    size_t *starts;
} grouping;

typedef struct {
    const mt_store *truth;
    mt_coco_inputs inputs;
    grouping objects, detections;
    mt_class_curves *curves; /* per class */
} evaluation;

/* Every grouping here is a counting sort: count key k in starts[k + 2], call this, then put each
 * item at starts[k + 1]++. That leaves the start of group k in starts[k]. */
static void counts_to_cursors(size_t *starts, size_t keys)
{
    for (size_t k = 2; k < keys + 2; k++)
        starts[k] += starts[k - 1];
}

static mt_status open_grouping(grouping *index, size_t items, size_t groups, mt_error *err)
{
    index->items = mt_alloc(items, sizeof *index->items, err);
    index->starts = mt_alloc(groups + 2, sizeof *index->starts, err);
    return index->items && index->starts ? MT_OK : MT_ERR_MEMORY;
}

static mt_item_list items_of_class(const grouping *index, size_t c)
{
    return (mt_item_list){index->items + index->starts[c], index->starts[c + 1] - index->starts[c]};
}

static mt_status index_objects(const mt_store *truth, grouping *index, mt_error *err)
{
    MT_TRY(open_grouping(index, truth->object_count, truth->class_count, err));
    for (size_t i = 0; i < truth->object_count; i++)
        index->starts[truth->objects[i].class_index + 2]++;
    counts_to_cursors(index->starts, truth->class_count);
    for (uint32_t image = 0; image < truth->image_count; image++) {
        const mt_image_record *record = &truth->images[image];
        for (uint32_t i = record->first_object; i < record->first_object + record->object_count;
             i++)
            index->items[index->starts[truth->objects[i].class_index + 1]++] = (mt_item){image, i};
    }
    return MT_OK;
}

static mt_status index_detections(const mt_store *truth, const mt_detection *detections,
                                  size_t count, grouping *index, mt_error *err)
{
    MT_TRY(open_grouping(index, count, truth->class_count, err));
    grouping by_image;
    const mt_status status = open_grouping(&by_image, count, truth->image_count, err);
    if (status == MT_OK) {
        for (size_t i = 0; i < count; i++) {
            by_image.starts[(size_t)detections[i].image + 2]++;
            index->starts[(size_t)detections[i].class_index + 2]++;
        }
        counts_to_cursors(by_image.starts, truth->image_count);
        counts_to_cursors(index->starts, truth->class_count);
        for (uint32_t i = 0; i < count; i++) {
            const uint32_t image = detections[i].image;
            by_image.items[by_image.starts[image + 1]++] = (mt_item){image, i};
        }
        for (const mt_item *item = by_image.items; item < by_image.items + count; item++)
            index->items[index->starts[detections[item->index].class_index + 1]++] = *item;
    }
    free(by_image.items);
    free(by_image.starts);
    return status;
}

static mt_status evaluate_class(void *context, size_t c, int thread, mt_error *err)
{
    (void)thread;
    evaluation *e = context;
    mt_activity_advance();
    return mt_coco_evaluate_class(&e->inputs, items_of_class(&e->objects, c),
                                  items_of_class(&e->detections, c), &e->curves[c], err);
}

/* The mean over the classes that have objects in the statistic's area range, or -1. */
static double statistic(mt_stat stat, const mt_class_curves *curves, size_t classes)
{
    static const struct {
        mt_curve_figure figure;
        mt_area area;
        int first_iou, ious;
    } definitions[MT_STAT_COUNT] = {
        [MT_STAT_AP] = {MT_CURVE_AP, MT_AREA_ALL, 0, MT_IOU_COUNT},
        [MT_STAT_AP50] = {MT_CURVE_AP, MT_AREA_ALL, MT_IOU_50, 1},
        [MT_STAT_AP75] = {MT_CURVE_AP, MT_AREA_ALL, MT_IOU_75, 1},
        [MT_STAT_AP_SMALL] = {MT_CURVE_AP, MT_AREA_SMALL, 0, MT_IOU_COUNT},
        [MT_STAT_AP_MEDIUM] = {MT_CURVE_AP, MT_AREA_MEDIUM, 0, MT_IOU_COUNT},
        [MT_STAT_AP_LARGE] = {MT_CURVE_AP, MT_AREA_LARGE, 0, MT_IOU_COUNT},
        [MT_STAT_AR_1] = {MT_CURVE_RECALL_1, MT_AREA_ALL, 0, MT_IOU_COUNT},
        [MT_STAT_AR_10] = {MT_CURVE_RECALL_10, MT_AREA_ALL, 0, MT_IOU_COUNT},
        [MT_STAT_AR] = {MT_CURVE_RECALL, MT_AREA_ALL, 0, MT_IOU_COUNT},
        [MT_STAT_AR_SMALL] = {MT_CURVE_RECALL, MT_AREA_SMALL, 0, MT_IOU_COUNT},
        [MT_STAT_AR_MEDIUM] = {MT_CURVE_RECALL, MT_AREA_MEDIUM, 0, MT_IOU_COUNT},
        [MT_STAT_AR_LARGE] = {MT_CURVE_RECALL, MT_AREA_LARGE, 0, MT_IOU_COUNT}};
    const mt_area area = definitions[stat].area;
    double sum = 0, terms = 0;
    for (size_t c = 0; c < classes; c++)
        for (int t = 0; curves[c].objects[area] && t < definitions[stat].ious; t++) {
            sum +=
                curves[c].figures[area][definitions[stat].first_iou + t][definitions[stat].figure];
            terms++;
        }
    return terms > 0 ? sum / terms : -1;
}

static mt_status summarize(const evaluation *e, mt_metrics *metrics, mt_error *err)
{
    const mt_store *truth = e->truth;
    const bool masks = e->inputs.by_masks;
    metrics->max_detections = (int)e->inputs.cap;
    double *stats = masks ? metrics->mask_stats : metrics->stats;
    for (mt_stat stat = 0; stat < MT_STAT_COUNT; stat++)
        stats[stat] = statistic(stat, e->curves, truth->class_count);

    MT_TRY(mt_metrics_add_classes(metrics, truth, err));
    for (size_t i = 0; i < truth->class_count; i++) {
        mt_class_metrics *c = &metrics->classes[i];
        const mt_class_curves *curves = &e->curves[i];
        c->detections = items_of_class(&e->detections, i).count;
        *(masks ? &c->mask_ap : &c->ap) = statistic(MT_STAT_AP, curves, 1);
        *(masks ? &c->mask_ap50 : &c->ap50) = statistic(MT_STAT_AP50, curves, 1);
        *(masks ? &c->mask_ap75 : &c->ap75) = statistic(MT_STAT_AP75, curves, 1);
        *(masks ? &c->mask_ar : &c->ar) = statistic(MT_STAT_AR, curves, 1);
    }
    metrics->measured |= masks ? MT_MEASURE_MASKS : MT_MEASURE_BOXES;
    return MT_OK;
}

static void warn_of_cap(const evaluation *e, const mt_log *log)
{
    size_t count = 0, first = 0;
    for (size_t image = 0; image < e->truth->image_count; image++)
        if (atomic_load(&e->inputs.over_cap[image]) && count++ == 0) first = image;
    if (count)
        mt_warn(log,
                "%zu %s over the cap of %zu objects or detections of one class (first: image "
                "%" PRId64 "); only the best %zu detections count",
                count, count == 1 ? "image is" : "images are", e->inputs.cap,
                e->truth->images[first].id, e->inputs.cap);
}

static mt_status analyse(const evaluation *e, mt_metrics *metrics, mt_analysis *analysis,
                         mt_error *err)
{
    mt_operating_point point;
    MT_TRY(mt_best_operating_point(&e->inputs.matches, &point, err));
    const bool has_objects = point.hits.found || point.hits.missed;
    metrics->threshold = point.threshold;
    metrics->f1 = has_objects ? mt_f1_of(point.hits) : -1;
    metrics->precision = has_objects ? mt_precision_of(point.hits) : -1;
    metrics->recall = has_objects ? mt_recall_of(point.hits) : -1;
    if (!analysis) return MT_OK;
    MT_TRY(mt_analyse(&e->inputs.matches, point, analysis, err));
    for (size_t c = 0; c < e->truth->class_count; c++)
        memcpy(analysis->classes[c].curve, e->curves[c].curve, sizeof e->curves[c].curve);
    return MT_OK;
}

static mt_status evaluate(evaluation *e, const mt_coco_options *options, mt_metrics *metrics,
                          mt_error *err)
{
    const mt_store *truth = e->truth;
    mt_matches *matches = &e->inputs.matches;
    MT_TRY(mt_check_detections(truth, e->inputs.results, true, err));
    if (e->inputs.by_masks && matches->count && !e->inputs.results->masks)
        return mt_fail(err, MT_ERR_INTERNAL, "the detections have no masks to measure");
    MT_TRY(index_objects(truth, &e->objects, err));
    MT_TRY(index_detections(truth, matches->detections, matches->count, &e->detections, err));
    e->curves = mt_alloc(truth->class_count, sizeof *e->curves, err);
    e->inputs.over_cap = mt_alloc(truth->image_count, sizeof *e->inputs.over_cap, err);
    matches->of_detections = mt_alloc(matches->count, sizeof *matches->of_detections, err);
    matches->of_objects = mt_alloc(truth->object_count, sizeof *matches->of_objects, err);
    if (!e->curves || !e->inputs.over_cap || !matches->of_detections || !matches->of_objects)
        return MT_ERR_MEMORY;
    MT_TRY(mt_parallel_for(truth->class_count, options->threads, evaluate_class, e, err));
    const bool first = !(metrics->measured & (MT_MEASURE_BOXES | MT_MEASURE_MASKS));
    MT_TRY(summarize(e, metrics, err));
    if (!first) return MT_OK;
    warn_of_cap(e, options->log);
    return analyse(e, metrics, options->analysis, err);
}

mt_status mt_coco_measure(const mt_store *truth, const mt_results *results, mt_measure measure,
                          const mt_coco_options *options, mt_metrics *metrics, mt_error *err)
{
    const int cap = options->max_detections > 0 ? options->max_detections : MT_COCO_MAX_DETECTIONS;
    evaluation e = {.truth = truth,
                    .inputs = {.matches = {truth, results->detections, .count = results->count},
                               .results = results,
                               .by_masks = measure == MT_MEASURE_MASKS,
                               .cap = (size_t)cap}};
    const mt_status status = evaluate(&e, options, metrics, err);
    free(e.objects.items);
    free(e.objects.starts);
    free(e.detections.items);
    free(e.detections.starts);
    free(e.inputs.over_cap);
    free(e.inputs.matches.of_detections);
    free(e.inputs.matches.of_objects);
    free(e.curves);
    return status;
}
