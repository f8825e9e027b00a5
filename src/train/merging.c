#include "train/merging.h"

#include "base/memory.h"
#include "data/sample.h"

#include <stdlib.h>

struct mt_merged_result {
    uint64_t key; /* its index is the order of arrival, and so the place of its mask */
    mt_box box;
    float score;
    int32_t label;
};

mt_status mt_merging_create(mt_merging *m, const mt_session *session, bool proposes, mt_error *err)
{
    const mt_config *config = &session->config;
    const bool detects = !proposes && session->model.gives.detections;
    *m = (mt_merging){mt_found_limit(session, proposes),
                      proposes ? 0 : mt_found_mask_elements(&session->model),
                      .nms_iou = (float)(detects ? config->roi.nms_iou : config->rpn.nms_iou)};
    if (mt_view_count(config) == 1) return MT_OK;
    const size_t capacity = (size_t)mt_view_count(config) * m->limit;
    m->results = mt_alloc(capacity, sizeof *m->results, err);
    m->masks = mt_alloc(capacity * m->mask_elements, sizeof *m->masks, err);
    return m->results && m->masks ? MT_OK : MT_ERR_MEMORY;
}

void mt_merging_free(mt_merging *m)
{
    free(m->results);
    free(m->masks);
    *m = (mt_merging){0};
}

void mt_merging_add(mt_merging *m, int view, mt_found found)
{
    if (!m->results) return;
    if (view == 0) m->count = 0;
    if (found.masks)
        memcpy(m->masks + m->count * m->mask_elements, found.masks,
               (size_t)*found.count * m->mask_elements * sizeof *m->masks);
    for (int i = 0; i < *found.count; i++, m->count++)
        m->results[m->count] = (mt_merged_result){mt_rank_key(found.scores[i], (uint32_t)m->count),
                                                  found.boxes[i], found.scores[i], found.labels[i]};
}

static int by_key(const void *left, const void *right)
{
    const mt_merged_result *a = left, *b = right;
    return (a->key > b->key) - (a->key < b->key);
}

static bool is_suppressed(const mt_merging *m, const mt_merged_result *r, mt_found kept,
                          size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (kept.labels[i] == r->label && mt_box_iou(kept.boxes[i], r->box) > m->nms_iou)
            return true;
    return false;
}

void mt_merging_finish(mt_merging *m, mt_found found)
{
    if (!m->results) return;
    qsort(m->results, m->count, sizeof *m->results, by_key);
    size_t kept = 0;
    for (const mt_merged_result *r = m->results; r < m->results + m->count && kept < m->limit;
         r++) {
        if (is_suppressed(m, r, found, kept)) continue;
        found.boxes[kept] = r->box;
        found.scores[kept] = r->score;
        found.labels[kept] = r->label;
        if (found.masks)
            memcpy(found.masks + kept * m->mask_elements,
                   m->masks + mt_rank_index(r->key) * m->mask_elements,
                   m->mask_elements * sizeof *m->masks);
        kept++;
    }
    *found.count = (int32_t)kept;
}
