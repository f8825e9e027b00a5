#include "train/coverage.h"

#include "base/memory.h"
#include "base/poll.h"
#include "eval/metrics.h"
#include "io/report/report.h"

#include <stdlib.h>

enum { COUNT_WORDS = sizeof(mt_recall_counts) / sizeof(int64_t) };

mt_status mt_coverage_create(mt_coverage *c, const mt_store *store, mt_error *err)
{
    *c = (mt_coverage){.store = store,
                       .closest = mt_alloc(store->object_count, sizeof *c->closest, err),
                       .lock = PTHREAD_MUTEX_INITIALIZER};
    return c->closest ? MT_OK : MT_ERR_MEMORY;
}

void mt_coverage_free(mt_coverage *c)
{
    free(c->closest);
    c->closest = NULL;
}

static void find_closest(mt_coverage *c, uint32_t image, const mt_detection *proposals,
                         size_t count)
{
    const mt_image_record *record = &c->store->images[image];
    for (size_t i = record->first_object; i < record->first_object + record->object_count; i++) {
        const mt_object *object = &c->store->objects[i];
        mt_detection *closest = &c->closest[i];
        for (size_t k = 0; k < count && k < MT_CLOSEST_AMONG && !object->crowd; k++) {
            const double iou = mt_object_iou(proposals[k].box, object);
            if (!(iou >= 0.5 && iou > closest->score)) continue;
            *closest = proposals[k];
            closest->score = iou;
            closest->class_index = (uint32_t)object->class_index;
        }
    }
}

mt_status mt_coverage_add(mt_coverage *c, uint32_t image, const mt_box *boxes, size_t count,
                          mt_error *err)
{
    mt_detection *proposals = mt_alloc(count, sizeof *proposals, err);
    if (!proposals) return MT_ERR_MEMORY;
    for (size_t i = 0; i < count; i++)
        proposals[i] = mt_detection_of(boxes[i], (double)(count - i), image, 0);
    find_closest(c, image, proposals, count);
    mt_recall_counts own = {0};
    const mt_status status = mt_recall_count(c->store, image, proposals, count, &own, err);
    free(proposals);

    pthread_mutex_lock(&c->lock);
    for (size_t i = 0; i < COUNT_WORDS; i++)
        ((int64_t *)&c->counts)[i] += ((const int64_t *)&own)[i];
    pthread_mutex_unlock(&c->lock);
    return status;
}

mt_status mt_coverage_conclude(mt_coverage *c, mt_ranks *ranks, const mt_log *log,
                               mt_metrics *metrics, mt_error *err)
{
    _Static_assert(sizeof *c->closest % sizeof(int64_t) == 0, "ranks join them by words");
    MT_TRY(mt_ranks_sum(ranks, &c->counts, COUNT_WORDS, MT_I64, err));
    MT_TRY(mt_ranks_sum(ranks, c->closest,
                        c->store->object_count * (sizeof *c->closest / sizeof(int64_t)), MT_I64,
                        err));
    mt_metrics_begin(metrics, c->store->image_count);
    mt_recall_conclude(&c->counts, log, metrics);
    return MT_OK;
}

mt_status mt_coverage_analyse(const mt_coverage *c, mt_analysis *analysis, mt_error *err)
{
    const size_t count = c->store->object_count;
    const mt_matches matches = {c->store, c->closest, count, mt_alloc(count, sizeof(mt_match), err),
                                mt_alloc(count, sizeof(mt_object_match), err)};
    mt_status status = matches.of_detections && matches.of_objects ? MT_OK : MT_ERR_MEMORY;
    mt_operating_point point = {0};
    for (uint32_t i = 0; i < count && status == MT_OK; i++) {
        const bool covered = c->closest[i].score > 0, crowd = c->store->objects[i].crowd;
        const mt_match otherwise = crowd ? MT_MATCH_IGNORED : MT_MATCH_NONE;
        matches.of_detections[i] = covered ? MT_MATCH_MADE : MT_MATCH_IGNORED;
        matches.of_objects[i] = (mt_object_match){covered ? MT_MATCH_MADE : otherwise, i};
        point.hits.found += covered;
        point.hits.missed += !covered && !crowd;
    }
    if (status == MT_OK) status = mt_analyse(&matches, point, analysis, err);
    free(matches.of_detections);
    free(matches.of_objects);
    return status;
}

typedef struct {
    const mt_proposals *proposals;
    mt_stop stop;
    mt_coverage coverage;
} held_proposals;

static mt_status add_held(void *context, size_t image, int thread, mt_error *err)
{
    (void)thread;
    held_proposals *held = context;
    MT_TRY(mt_poll(held->stop, err));
    const int count = mt_proposals_of(held->proposals, image).count;
    mt_box *boxes = mt_alloc((size_t)count, sizeof *boxes, err);
    if (!boxes) return MT_ERR_MEMORY;
    mt_proposals_get(held->proposals, image, count, (float *)boxes);
    const mt_status status =
        mt_coverage_add(&held->coverage, (uint32_t)image, boxes, (size_t)count, err);
    free(boxes);
    return status;
}

mt_status mt_coverage_of(const mt_proposals *proposals, const mt_log *log, mt_stop stop,
                         mt_proposal_recall recall[MT_PROPOSAL_LIMITS], mt_error *err)
{
    const mt_store *store = mt_proposals_store(proposals);
    held_proposals held = {.proposals = proposals, .stop = stop};
    mt_metrics metrics = {0};
    mt_activity_phase("measure recall");
    mt_status status = mt_coverage_create(&held.coverage, store, err);
    if (status == MT_OK)
        status = mt_parallel_for(store->image_count, mt_core_count(), add_held, &held, err);
    if (status == MT_OK) status = mt_coverage_conclude(&held.coverage, NULL, log, &metrics, err);
    memcpy(recall, metrics.proposal_recall, sizeof metrics.proposal_recall);
    mt_metrics_free(&metrics);
    mt_coverage_free(&held.coverage);
    return status;
}
