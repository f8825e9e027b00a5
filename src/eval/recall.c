/* Objects and proposals pair off by falling IoU. Pairs below the lowest threshold come last and
 * count for nothing, so only the few others are listed. */
#include "eval/recall.h"

#include "base/log.h"
#include "base/memory.h"
#include "eval/metrics.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PROPOSALS = 1000 };

typedef struct {
    float iou;
    uint32_t object, rank;
} pair;

typedef struct {
    const mt_object *objects;
    uint32_t object_count;
    const mt_detection **ranked;
    pair *pairs;
    size_t pair_count, capacity;
    bool *found; /* per object */
} image_pairs;

/* In single precision, as Detectron2 compares them. */
static float threshold(int t)
{
    return (float)(0.5 + 0.05 * t);
}

static int by_falling_score(const void *left, const void *right)
{
    const mt_detection *a = *(const mt_detection *const *)left;
    const mt_detection *b = *(const mt_detection *const *)right;
    if (a->score != b->score) return a->score > b->score ? -1 : 1;
    return (a > b) - (a < b);
}

static int by_falling_iou(const void *left, const void *right)
{
    const pair *a = left, *b = right;
    if (a->iou != b->iou) return a->iou > b->iou ? -1 : 1;
    if (a->object != b->object) return a->object < b->object ? -1 : 1;
    return (a->rank > b->rank) - (a->rank < b->rank);
}

static mt_status list_pairs(image_pairs *p, const mt_detection *proposals, size_t count,
                            mt_error *err)
{
    if (!(p->ranked = mt_alloc(count, sizeof(const mt_detection *), err)) ||
        !(p->found = mt_alloc(p->object_count, sizeof *p->found, err)))
        return MT_ERR_MEMORY;
    for (size_t i = 0; i < count; i++)
        p->ranked[i] = &proposals[i];
    qsort(p->ranked, count, sizeof(const mt_detection *), by_falling_score);
    for (uint32_t object = 0; object < p->object_count; object++)
        for (uint32_t rank = 0; rank < count && rank < MOST_PROPOSALS; rank++) {
            const float iou =
                (float)mt_boxes_iou(p->ranked[rank]->box, p->objects[object].box, false);
            if (!(iou >= threshold(0))) continue;
            MT_TRY(mt_reserve(&p->pairs, &p->capacity, p->pair_count + 1, sizeof *p->pairs, err));
            p->pairs[p->pair_count++] = (pair){iou, object, rank};
        }
    if (p->pair_count) qsort(p->pairs, p->pair_count, sizeof *p->pairs, by_falling_iou);
    return MT_OK;
}

static bool counts_in(const mt_object *object, mt_area area)
{
    return !object->crowd && mt_area_holds(area, object->area);
}

static void pair_off(const image_pairs *p, mt_area area, uint32_t limit,
                     int64_t found[MT_IOU_COUNT])
{
    bool used[MOST_PROPOSALS] = {false};
    memset(p->found, 0, p->object_count * sizeof *p->found);
    for (size_t i = 0; i < p->pair_count; i++) {
        const pair *at = &p->pairs[i];
        if (at->rank >= limit || used[at->rank] || p->found[at->object] ||
            !counts_in(&p->objects[at->object], area))
            continue;
        used[at->rank] = p->found[at->object] = true;
        for (int t = 0; t < MT_IOU_COUNT; t++)
            found[t] += at->iou >= threshold(t);
    }
}

mt_status mt_recall_count(const mt_store *truth, size_t image, const mt_detection *proposals,
                          size_t count, mt_recall_counts *counts, mt_error *err)
{
    const mt_image_record *record = &truth->images[image];
    image_pairs p = {.objects = truth->objects + record->first_object,
                     .object_count = record->object_count};
    bool any = false;
    for (uint32_t i = 0; i < p.object_count; i++)
        any |= !p.objects[i].crowd;
    counts->skipped_images += any && !count;
    if (!any || !count) return MT_OK;

    const mt_status status = list_pairs(&p, proposals, count, err);
    for (mt_area area = 0; area < MT_AREA_COUNT && status == MT_OK; area++) {
        for (uint32_t i = 0; i < p.object_count; i++)
            counts->objects[area] += counts_in(&p.objects[i], area);
        for (int limit = 0; limit < MT_PROPOSAL_LIMITS; limit++)
            pair_off(&p, area, (uint32_t)mt_proposal_limit(limit), counts->found[limit][area]);
    }
    free(p.ranked);
    free(p.pairs);
    free(p.found);
    return status;
}

mt_status mt_recall_count_proposals(const mt_proposals *proposals, mt_recall_counts *counts,
                                    mt_error *err)
{
    const mt_store *truth = mt_proposals_store(proposals);
    for (size_t image = 0; image < truth->image_count; image++) {
        float corners[MOST_PROPOSALS][4];
        mt_detection best[MOST_PROPOSALS];
        const int count = mt_proposals_get(proposals, image, MOST_PROPOSALS, (float *)corners);
        for (int i = 0; i < count; i++) {
            const float *c = corners[i];
            best[i] = (mt_detection){{c[0], c[1], c[2] - c[0], c[3] - c[1]}, .score = -i};
        }
        MT_TRY(mt_recall_count(truth, image, best, (size_t)count, counts, err));
    }
    return MT_OK;
}

/* Over the lowest `thresholds`. */
static double mean_recall(const mt_recall_counts *counts, int limit, mt_area area, int thresholds)
{
    int64_t found = 0;
    for (int t = 0; t < thresholds; t++)
        found += counts->found[limit][area][t];
    return counts->objects[area] ? (double)found / (double)(counts->objects[area] * thresholds)
                                 : -1;
}

void mt_recall_conclude(const mt_recall_counts *counts, const mt_log *log, mt_metrics *metrics)
{
    for (int limit = 0; limit < MT_PROPOSAL_LIMITS; limit++)
        metrics->proposal_recall[limit] = (mt_proposal_recall){
            .proposals = mt_proposal_limit(limit),
            .ar = mean_recall(counts, limit, MT_AREA_ALL, MT_IOU_COUNT),
            .ar_small = mean_recall(counts, limit, MT_AREA_SMALL, MT_IOU_COUNT),
            .ar_medium = mean_recall(counts, limit, MT_AREA_MEDIUM, MT_IOU_COUNT),
            .ar_large = mean_recall(counts, limit, MT_AREA_LARGE, MT_IOU_COUNT),
            .recall50 = mean_recall(counts, limit, MT_AREA_ALL, 1)};
    metrics->measured |= MT_MEASURE_RECALL;
    if (counts->skipped_images)
        mt_warn(log,
                "images with objects but no proposals, left out of recall as in Detectron2: "
                "%" PRId64,
                counts->skipped_images);
}
