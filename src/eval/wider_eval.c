/* A detection belongs to its closest face whatever came before it, so none needs ranking: a face is
 * recalled from the first threshold that one of its detections reaches. */
#include "eval/wider_eval.h"

#include "base/activity.h"
#include "base/memory.h"

#include <math.h>
#include <stdlib.h>

enum { THRESHOLDS = 1000 };
static const double least_iou = 0.5;

void mt_wider_truth_free(mt_wider_truth *truth)
{
    free(truth->faces);
    free(truth->images);
    *truth = (mt_wider_truth){0};
}

/* The protocol takes x + width to be a box's last pixel. */
static double inclusive_area(const double box[4])
{
    return (box[0] + box[2] - box[0] + 1) * (box[1] + box[3] - box[1] + 1);
}

static double inclusive_iou(const double a[4], const double b[4])
{
    const double width = mt_overlap(a[0], a[2], b[0], b[2]) + 1;
    if (width <= 0) return 0;
    const double height = mt_overlap(a[1], a[3], b[1], b[3]) + 1, shared = width * height;
    return height <= 0 ? 0 : shared / (inclusive_area(a) + inclusive_area(b) - shared);
}

/* NULL unless it is close enough. */
static const mt_wider_face *closest_face(const mt_wider_truth *truth, const mt_detection *d)
{
    const mt_wider_span span = truth->images[d->image];
    const mt_wider_face *closest = NULL;
    double best = 0;
    for (size_t i = span.first; i < span.first + span.count; i++) {
        const double iou = inclusive_iou(truth->faces[i].box, d->box);
        if (iou > best) best = iou, closest = &truth->faces[i];
    }
    return best >= least_iou ? closest : NULL;
}

/* The first t from 1 whose threshold, 1 - t / THRESHOLDS, a score from 0 to 1 reaches. */
static int first_threshold(double score)
{
    int t = (int)fmax((1 - score) * THRESHOLDS - 1, 1);
    while (t < THRESHOLDS && !(score >= 1 - (double)t / THRESHOLDS))
        t++;
    return t;
}

/* What each threshold adds to the one before. */
typedef struct {
    size_t faces, judged[THRESHOLDS + 1], recalled[THRESHOLDS + 1];
} curve;

static double average_precision(const curve *c)
{
    if (!c->faces) return -1;
    double precisions[THRESHOLDS + 1], sum = 0, best = 0;
    size_t judged = 0, recalled = 0;
    for (int t = 1; t <= THRESHOLDS; t++) {
        judged += c->judged[t];
        recalled += c->recalled[t];
        precisions[t] = judged ? (double)recalled / (double)judged : 0;
    }
    for (int t = THRESHOLDS; t > 0; t--) {
        best = fmax(best, precisions[t]);
        sum += best * (double)c->recalled[t];
    }
    return sum / (double)c->faces;
}

/* `recalled_at` has a zero for each face. */
static void count(const mt_wider_truth *truth, const mt_results *results, int *recalled_at,
                  curve curves[MT_WIDER_LEVELS])
{
    const mt_detection *end = results->detections + results->count;
    double low = INFINITY, high = -INFINITY;
    for (const mt_detection *d = results->detections; d < end; d++)
        low = fmin(low, d->score), high = fmax(high, d->score);

    for (const mt_detection *d = results->detections; d < end; d++) {
        mt_activity_advance();
        const int t = first_threshold(high > low ? (d->score - low) / (high - low) : 1);
        const mt_wider_face *face = closest_face(truth, d);
        for (int level = 0; level < MT_WIDER_LEVELS; level++)
            curves[level].judged[t] += !face || face->levels >> level & 1;
        int *first = face ? &recalled_at[face - truth->faces] : NULL;
        if (first && (!*first || t < *first)) *first = t;
    }
    for (size_t i = 0; i < truth->face_count; i++)
        for (int level = 0; level < MT_WIDER_LEVELS; level++) {
            if (!(truth->faces[i].levels >> level & 1)) continue;
            curves[level].faces++;
            curves[level].recalled[recalled_at[i]]++;
        }
}

static mt_status measure(const mt_wider_truth *truth, const mt_results *results,
                         mt_wider_level first, mt_wider_level last, double *aps, mt_error *err)
{
    int *recalled_at = mt_alloc(truth->face_count, sizeof *recalled_at, err);
    curve *curves = mt_alloc(MT_WIDER_LEVELS, sizeof *curves, err);
    const mt_status status = recalled_at && curves ? MT_OK : MT_ERR_MEMORY;
    if (status == MT_OK) count(truth, results, recalled_at, curves);
    for (unsigned level = first; level <= last && status == MT_OK; level++)
        aps[level] = average_precision(&curves[level]);
    free(curves);
    free(recalled_at);
    return status;
}

static mt_status faces_of(const mt_store *store, mt_wider_truth *truth, mt_error *err)
{
    *truth = (mt_wider_truth){mt_alloc(store->object_count, sizeof *truth->faces, err),
                              mt_alloc(store->image_count, sizeof *truth->images, err),
                              store->object_count};
    if (!truth->faces || !truth->images) return MT_ERR_MEMORY;
    for (size_t i = 0; i < store->image_count; i++)
        truth->images[i] =
            (mt_wider_span){store->images[i].first_object, store->images[i].object_count};
    for (size_t i = 0; i < store->object_count; i++) {
        const double *box = store->objects[i].box;
        truth->faces[i] = (mt_wider_face){{box[0], box[1], box[2], box[3]},
                                          store->objects[i].crowd ? 0 : 1U << MT_WIDER_ALL};
    }
    return MT_OK;
}

mt_status mt_wider_measure(const mt_store *store, const mt_wider_truth *official,
                           const mt_results *results, mt_metrics *metrics, mt_error *err)
{
    MT_TRY(mt_check_detections(store, results, false, err));
    mt_wider_truth all;
    mt_status status = faces_of(store, &all, err);
    if (status == MT_OK)
        status = measure(&all, results, MT_WIDER_ALL, MT_WIDER_ALL, metrics->wider_ap, err);
    mt_wider_truth_free(&all);
    if (status == MT_OK && official && official->images)
        status = measure(official, results, MT_WIDER_EASY, MT_WIDER_HARD, metrics->wider_ap, err);
    if (status == MT_OK) metrics->measured |= MT_MEASURE_WIDER;
    return status;
}
