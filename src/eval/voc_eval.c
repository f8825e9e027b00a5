#include "eval/voc_eval.h"

#include "base/activity.h"
#include "base/memory.h"
#include "eval/metrics.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    const mt_store *truth;
    double iou;
    bool *taken;        /* per object */
    double *precisions; /* at each hit of the class at hand */
} matcher;

static int by_class_then_falling_score(const void *left, const void *right)
{
    const mt_detection *a = *(const mt_detection *const *)left;
    const mt_detection *b = *(const mt_detection *const *)right;
    if (a->class_index != b->class_index) return a->class_index < b->class_index ? -1 : 1;
    if (a->score != b->score) return a->score > b->score ? -1 : 1;
    if (a->image != b->image) return a->image < b->image ? -1 : 1;
    return (a > b) - (a < b);
}

/* Only the closest object matters, even if it is taken and another would do. */
static mt_match match(const matcher *m, const mt_detection *d)
{
    const mt_image_record *image = &m->truth->images[d->image];
    const mt_object *first = m->truth->objects + image->first_object, *best = NULL;
    double best_iou = m->iou;
    for (const mt_object *object = first; object < first + image->object_count; object++) {
        if ((uint32_t)object->class_index != d->class_index) continue;
        const double iou = mt_boxes_iou(d->box, object->box, false);
        if (!(iou > best_iou)) continue;
        best = object;
        best_iou = iou;
    }
    if (!best) return MT_MATCH_NONE;
    if (best->crowd) return MT_MATCH_IGNORED;
    bool *taken = &m->taken[best - m->truth->objects];
    if (*taken) return MT_MATCH_NONE;
    *taken = true;
    return MT_MATCH_MADE;
}

static double average_precision(const matcher *m, const mt_detection *const *ranked,
                                const mt_class_metrics *c, bool eleven_points)
{
    size_t hits = 0, judged = 0;
    for (size_t i = 0; i < c->detections; i++) {
        const mt_match outcome = match(m, ranked[i]);
        judged += outcome != MT_MATCH_IGNORED;
        if (outcome != MT_MATCH_MADE) continue;
        m->precisions[hits] = (double)(hits + 1) / (double)judged;
        hits++;
    }
    if (eleven_points) return mt_precision_at_points(m->precisions, hits, c->objects, 11, NULL);
    double sum = 0;
    for (double best = 0; hits > 0; hits--) {
        best = fmax(best, m->precisions[hits - 1]);
        sum += best;
    }
    return sum / (double)c->objects;
}

static void measure_classes(const matcher *m, const mt_detection *const *ranked, size_t count,
                            bool eleven_points, mt_metrics *metrics)
{
    double sum = 0, classes = 0;
    for (size_t i = 0, end = 0; i < metrics->class_count; i++) {
        mt_class_metrics *c = &metrics->classes[i];
        const size_t first = end;
        while (end < count && ranked[end]->class_index == i)
            end++;
        c->detections = end - first;
        if (!c->objects) continue;
        mt_activity_advance();
        c->voc_ap = average_precision(m, ranked + first, c, eleven_points);
        sum += c->voc_ap;
        classes++;
    }
    metrics->voc_ap = classes > 0 ? sum / classes : -1;
}

mt_status mt_voc_measure(const mt_store *truth, const mt_results *results, mt_measure measure,
                         double iou, mt_metrics *metrics, mt_error *err)
{
    MT_TRY(mt_check_detections(truth, results, true, err));
    MT_TRY(mt_metrics_add_classes(metrics, truth, err));
    const matcher m = {truth, iou, mt_alloc(truth->object_count, sizeof *m.taken, err),
                       mt_alloc(truth->object_count, sizeof *m.precisions, err)};
    const mt_detection **ranked = mt_alloc(results->count, sizeof(const mt_detection *), err);
    const mt_status status = m.taken && m.precisions && ranked ? MT_OK : MT_ERR_MEMORY;
    if (status == MT_OK) {
        for (size_t i = 0; i < results->count; i++)
            ranked[i] = &results->detections[i];
        qsort(ranked, results->count, sizeof(const mt_detection *), by_class_then_falling_score);
        measure_classes(&m, ranked, results->count, measure == MT_MEASURE_VOC07, metrics);
        metrics->voc_iou = iou;
        metrics->measured |= measure;
    }
    free(ranked);
    free(m.precisions);
    free(m.taken);
    return status;
}
