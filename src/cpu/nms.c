/* From a head's scores to boxes: the RPN's proposals and the final detections. */
#include "cpu/kernels.h"
#include "cpu/lanes.h"
#include "cpu/lowest.h"
#include "math/anchor_scores.h"
#include "math/batch_layout.h"
#include "math/losses.h"

/* The boxes that suppression has kept so far, by coordinate. */
typedef struct {
    float *x1, *y1, *x2, *y2;
    int count;
} kept_boxes;

static kept_boxes no_boxes(void *room, size_t capacity)
{
    float *floats = room;
    return (kept_boxes){floats, floats + capacity, floats + 2 * capacity, floats + 3 * capacity, 0};
}

/* Boxes come by falling score. Keeps this one, and says so, unless a kept one overlaps it. */
MT_VECTORISED static bool survives(kept_boxes *kept, mt_box box, float nms_iou)
{
    const float *x1 = kept->x1, *y1 = kept->y1, *x2 = kept->x2, *y2 = kept->y2;
    const int count = kept->count;
    int suppressed = 0;
#pragma omp simd reduction(| : suppressed)
    for (int i = 0; i < count; i++)
        suppressed |= mt_box_iou((mt_box){x1[i], y1[i], x2[i], y2[i]}, box) > nms_iou;
    if (suppressed) return false;
    kept->x1[count] = box.x1, kept->y1[count] = box.y1;
    kept->x2[count] = box.x2, kept->y2[count] = box.y2;
    kept->count++;
    return true;
}

typedef struct {
    mt_box box;
    float score;
} scored_box;

/* Anchor `index` of an image, counted over all levels, with the RPN's deltas applied. */
static scored_box proposal(const mt_cpu_call *call, size_t image, uint32_t index)
{
    const mt_proposal_attributes *rule = &call->op->proposals;
    const size_t anchors = (size_t)rule->anchors, anchor = index % anchors;
    const mt_image_info info = ((const mt_image_info *)call->in[MT_PROPOSALS_INFOS])[image];
    const mt_tensor *level = &call->op->in[MT_PROPOSALS_LEVELS];
    size_t cell = index / anchors;
    for (; cell >= (size_t)level->h * (size_t)level->w; level++)
        cell -= (size_t)level->h * (size_t)level->w;

    const float *scores = (const float *)call->in[level - call->op->in] +
                          mt_position(*level, image, 0, 0) + cell * (size_t)level->c;
    const mt_box box =
        mt_box_decode(((const mt_box *)call->in[MT_PROPOSALS_ANCHORS])[index],
                      scores + mt_score_columns(rule->anchors, rule->paired) + 4 * anchor,
                      (mt_delta_weights){1, 1});
    return (scored_box){mt_clip_to_picture(box, info),
                        mt_anchor_logit(scores, (int)anchor, rule->anchors, rule->paired)};
}

size_t mt_cpu_proposals_workspace(const mt_op *op, int threads)
{
    (void)threads;
    return (size_t)op->proposals.post_nms * sizeof(uint64_t) +
           (size_t)op->proposals.pre_nms * (sizeof(uint64_t) + sizeof(mt_box));
}

static void propose_for_image(const mt_cpu_call *call, size_t image)
{
    const mt_proposal_attributes *rule = &call->op->proposals;
    const mt_tensor *levels = &call->op->in[MT_PROPOSALS_LEVELS];
    mt_lowest best = {call->workspace, rule->post_nms, 0};
    uint32_t index = 0;

    for (int l = 0; l < mt_level_count(levels); l++) {
        mt_lowest ranked = {best.keys + best.limit, rule->pre_nms, 0};
        const float *scores =
            (const float *)call->in[MT_PROPOSALS_LEVELS + l] + mt_position(levels[l], image, 0, 0);
        for (int cell = 0; cell < levels[l].h * levels[l].w; cell++, scores += levels[l].c)
            for (int a = 0; a < rule->anchors; a++)
                mt_lowest_offer(
                    &ranked,
                    mt_rank_key(mt_anchor_logit(scores, a, rule->anchors, rule->paired), index++));
        mt_lowest_sort(&ranked);

        kept_boxes kept = no_boxes(ranked.keys + ranked.limit, (size_t)ranked.limit);
        for (int i = 0; i < ranked.count && kept.count < best.limit; i++) {
            const mt_box box = proposal(call, image, mt_rank_index(ranked.keys[i])).box;
            if (mt_box_has_sides(box, rule->min_side) && survives(&kept, box, rule->nms_iou))
                mt_lowest_offer(&best, ranked.keys[i]);
        }
    }

    mt_lowest_sort(&best);
    for (int i = 0; i < best.limit; i++) {
        const size_t at = image * (size_t)best.limit + (size_t)i;
        const scored_box chosen =
            i < best.count ? proposal(call, image, mt_rank_index(best.keys[i])) : (scored_box){0};
        ((mt_box *)call->out[MT_PROPOSALS_OUT_BOXES])[at] = chosen.box;
        ((float *)call->out[MT_PROPOSALS_OUT_LOGITS])[at] = chosen.score;
    }
    ((int32_t *)call->out[MT_PROPOSALS_OUT_COUNTS])[image] = best.count;
}

void mt_cpu_proposals(const mt_cpu_call *call)
{
    for (int image = 0; image < call->op->out[MT_PROPOSALS_OUT_BOXES].n; image++)
        propose_for_image(call, (size_t)image);
}

size_t mt_cpu_suppress_workspace(const mt_op *op, int threads)
{
    (void)threads;
    return (size_t)op->suppress.limit * sizeof(mt_box);
}

void mt_cpu_suppress(const mt_cpu_call *call)
{
    const mt_suppress_attributes *rule = &call->op->suppress;
    const mt_tensor list = call->op->in[MT_PROPOSED_BOXES];
    const mt_box *boxes = call->in[MT_PROPOSED_BOXES];
    const float *logits = call->in[MT_PROPOSED_LOGITS];
    const int32_t *counts = call->in[MT_PROPOSED_COUNTS];
    mt_box *kept_box = call->out[MT_PROPOSALS_OUT_BOXES];
    float *kept_logit = call->out[MT_PROPOSALS_OUT_LOGITS];
    for (int image = 0; image < list.n; image++, boxes += list.h, logits += list.h) {
        kept_boxes kept = no_boxes(call->workspace, (size_t)rule->limit);
        for (int i = 0; i < counts[image] && kept.count < rule->limit; i++)
            if (logits[i] > rule->least_logit && survives(&kept, boxes[i], rule->nms_iou))
                *kept_box++ = boxes[i], *kept_logit++ = logits[i];
        for (int i = kept.count; i < rule->limit; i++)
            *kept_box++ = (mt_box){0}, *kept_logit++ = 0;
        ((int32_t *)call->out[MT_PROPOSALS_OUT_COUNTS])[image] = kept.count;
    }
}

void mt_cpu_proposal_results(const mt_cpu_call *call)
{
    const mt_tensor list = call->op->in[MT_PROPOSED_BOXES];
    const mt_box *boxes = call->in[MT_PROPOSED_BOXES];
    const float *logits = call->in[MT_PROPOSED_LOGITS];
    const int32_t *counts = call->in[MT_PROPOSED_COUNTS];
    const mt_image_info *infos = call->in[MT_PROPOSED_INFOS];
    size_t at = 0;
    for (int image = 0; image < list.n; image++) {
        for (int i = 0; i < list.h; i++, at++) {
            const bool listed = i < counts[image];
            ((mt_box *)call->out[MT_DETECT_OUT_BOXES])[at] =
                listed ? mt_original_box(boxes[at], infos[image]) : (mt_box){0};
            ((float *)call->out[MT_DETECT_OUT_SCORES])[at] = listed ? mt_sigmoid(logits[at]) : 0;
            ((int32_t *)call->out[MT_DETECT_OUT_LABELS])[at] = listed;
        }
        ((int32_t *)call->out[MT_DETECT_OUT_COUNTS])[image] = counts[image];
    }
}

/* One image's inputs to DETECTIONS. A candidate's index is box * classes + class. */
typedef struct {
    const mt_detect_attributes *rule;
    const float *scores;
    size_t row_length;
    const mt_box *boxes;
    mt_softmax *softmaxes;
    mt_image_info info;
} candidates;

static size_t slot_of(const candidates *c, size_t label)
{
    return (size_t)mt_class_slot((int)label, c->rule->classes, c->rule->background_last);
}

static float candidate_score(const candidates *c, size_t box, size_t label)
{
    if (c->rule->decoded) return c->scores[box * c->row_length + label - 1];
    return mt_softmax_probability(c->softmaxes[box],
                                  c->scores[box * c->row_length + slot_of(c, label)]);
}

static mt_box candidate_box(const candidates *c, size_t box, size_t label)
{
    if (c->rule->decoded) return mt_clip_to_picture(c->boxes[box], c->info);
    const float *deltas =
        c->scores + box * c->row_length + (size_t)c->rule->classes + 4 * slot_of(c, label);
    return mt_clip_to_picture(mt_box_decode(c->boxes[box], deltas, c->rule->weights), c->info);
}

static void write_detections(const mt_cpu_call *call, const candidates *c, const mt_lowest *best,
                             size_t image)
{
    for (int i = 0; i < best->limit; i++) {
        const size_t at = image * (size_t)best->limit + (size_t)i;
        scored_box found = {0};
        size_t label = 0;
        if (i < best->count) {
            const size_t box = mt_rank_index(best->keys[i]) / (size_t)c->rule->classes;
            label = mt_rank_index(best->keys[i]) % (size_t)c->rule->classes;
            found = (scored_box){candidate_box(c, box, label), candidate_score(c, box, label)};
        }
        if (c->rule->resized_boxes) ((mt_box *)call->out[MT_DETECT_OUT_RESIZED])[at] = found.box;
        ((mt_box *)call->out[MT_DETECT_OUT_BOXES])[at] =
            i < best->count ? mt_original_box(found.box, c->info) : found.box;
        ((float *)call->out[MT_DETECT_OUT_SCORES])[at] = found.score;
        ((int32_t *)call->out[MT_DETECT_OUT_LABELS])[at] = (int32_t)label;
    }
    ((int32_t *)call->out[MT_DETECT_OUT_COUNTS])[image] = best->count;
}

size_t mt_cpu_detections_workspace(const mt_op *op, int threads)
{
    (void)threads;
    return (size_t)op->detect.limit * (sizeof(uint64_t) + sizeof(mt_box)) +
           (size_t)op->in[MT_DETECT_BOXES].h * (sizeof(uint64_t) + sizeof(mt_softmax));
}

static void detect_in_image(const mt_cpu_call *call, size_t image)
{
    const mt_detect_attributes *rule = &call->op->detect;
    const size_t capacity = (size_t)call->op->in[MT_DETECT_BOXES].h;
    const size_t count = (size_t)((const int32_t *)call->in[MT_DETECT_COUNTS])[image];
    const size_t classes = (size_t)rule->classes;
    const size_t row_length = (size_t)call->op->in[MT_DETECT_SCORES].c;

    mt_lowest best = {call->workspace, rule->limit, 0};
    uint64_t *ranked_keys = best.keys + best.limit;
    const candidates c = {.rule = rule,
                          .scores = (const float *)call->in[MT_DETECT_SCORES] +
                                    image * capacity * row_length,
                          .row_length = row_length,
                          .boxes = (const mt_box *)call->in[MT_DETECT_BOXES] + image * capacity,
                          .softmaxes = (mt_softmax *)(ranked_keys + capacity),
                          .info = ((const mt_image_info *)call->in[MT_DETECT_INFOS])[image]};
    for (size_t box = 0; box < count && !rule->decoded; box++)
        c.softmaxes[box] = mt_softmax_of(c.scores + box * row_length, rule->classes);

    for (size_t label = 1; label < classes; label++) {
        mt_lowest ranked = {ranked_keys, (int)count, 0};
        for (size_t box = 0; box < count; box++) {
            const float score = candidate_score(&c, box, label);
            if (score > rule->score_threshold)
                mt_lowest_offer(&ranked, mt_rank_key(score, (uint32_t)(box * classes + label)));
        }
        mt_lowest_sort(&ranked);

        kept_boxes kept = no_boxes(c.softmaxes + capacity, (size_t)best.limit);
        for (int i = 0; i < ranked.count && kept.count < best.limit; i++) {
            const mt_box box = candidate_box(&c, mt_rank_index(ranked.keys[i]) / classes, label);
            if (mt_box_has_sides(box, rule->min_side) && survives(&kept, box, rule->nms_iou))
                mt_lowest_offer(&best, ranked.keys[i]);
        }
    }
    mt_lowest_sort(&best);
    write_detections(call, &c, &best, image);
}

void mt_cpu_detections(const mt_cpu_call *call)
{
    for (int image = 0; image < call->op->in[MT_DETECT_BOXES].n; image++)
        detect_in_image(call, (size_t)image);
}
