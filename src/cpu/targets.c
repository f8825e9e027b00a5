/* From boxes and ground truth to training examples: anchors, matching, sampling, targets. */
#include "cpu/kernels.h"
#include "cpu/lanes.h"
#include "cpu/lowest.h"
#include "math/anchor_scores.h"
#include "math/batch_layout.h"

void mt_cpu_anchors(const mt_cpu_call *call)
{
    const mt_anchor_attributes *grid = &call->op->anchors;
    mt_box *out = call->out[0];
    for (int l = 0; l < grid->levels; l++)
        for (int y = 0; y < grid->level[l].height; y++)
            for (int x = 0; x < grid->level[l].width; x++)
                for (int a = 0; a < grid->anchors; a++) {
                    const mt_box base = grid->level[l].base[a];
                    const float dx = (float)(x * grid->level[l].stride_x);
                    const float dy = (float)(y * grid->level[l].stride_y);
                    *out++ = (mt_box){base.x1 + dx, base.y1 + dy, base.x2 + dx, base.y2 + dy};
                }
}

/* One image's part of an input list of boxes, which all images may share. */
static const mt_box *boxes_of(const mt_cpu_call *call, int input, int image)
{
    const mt_tensor list = call->op->in[input];
    return (const mt_box *)call->in[input] + (list.n == 1 ? 0 : (size_t)image * (size_t)list.h);
}

static int count_of(const mt_cpu_call *call, int list, int counts, int image)
{
    return call->in[counts] ? ((const int32_t *)call->in[counts])[image] : call->op->in[list].h;
}

void mt_cpu_append_boxes(const mt_cpu_call *call)
{
    const mt_tensor out = call->op->out[MT_LIST_OUT_ITEMS];
    memset(call->out[MT_LIST_OUT_ITEMS], 0, mt_tensor_bytes(out));
    for (int image = 0; image < out.n; image++) {
        mt_box *to = (mt_box *)call->out[MT_LIST_OUT_ITEMS] + (size_t)image * (size_t)out.h;
        const int boxes = count_of(call, MT_PAIR_BOXES, MT_PAIR_COUNTS, image);
        const int truths = count_of(call, MT_PAIR_TRUTH, MT_PAIR_TRUTH_COUNTS, image);
        memcpy(to, boxes_of(call, MT_PAIR_BOXES, image), (size_t)boxes * sizeof *to);
        memcpy(to + boxes, boxes_of(call, MT_PAIR_TRUTH, image), (size_t)truths * sizeof *to);
        ((int32_t *)call->out[MT_LIST_OUT_COUNTS])[image] = boxes + truths;
    }
}

/* A run of boxes by coordinate, and the box around them all. */
typedef struct {
    float x1[MT_LANES], y1[MT_LANES], x2[MT_LANES], y2[MT_LANES];
    mt_box bounds;
} box_run;

/* Lanes past `count` repeat the last box, which changes no maximum. */
MT_INLINE void load_box_run(box_run *run, const mt_box *boxes, int count)
{
    mt_box bounds = {INFINITY, INFINITY, -INFINITY, -INFINITY};
    for (int i = 0; i < MT_LANES; i++) {
        const mt_box box = boxes[mt_min_int(i, count - 1)];
        run->x1[i] = box.x1, run->y1[i] = box.y1, run->x2[i] = box.x2, run->y2[i] = box.y2;
        bounds = (mt_box){mt_at_most(bounds.x1, box.x1), mt_at_most(bounds.y1, box.y1),
                          mt_at_least(bounds.x2, box.x2), mt_at_least(bounds.y2, box.y2)};
    }
    run->bounds = bounds;
}

/* False, with `iou` untouched, when the truth meets none of the run, as is usual for anchors. */
MT_INLINE bool run_overlaps(const box_run *run, mt_box truth, float *iou)
{
    if (truth.x1 >= run->bounds.x2 || truth.x2 <= run->bounds.x1 || truth.y1 >= run->bounds.y2 ||
        truth.y2 <= run->bounds.y1)
        return false;
    for (int i = 0; i < MT_LANES; i++)
        iou[i] = mt_box_iou(truth, (mt_box){run->x1[i], run->y1[i], run->x2[i], run->y2[i]});
    return true;
}

MT_VECTORISED static void find_highest_ious(const mt_box *boxes, int count, const mt_box *truth,
                                            int truths, float *highest)
{
    mt_fill_lanes(highest, 0, truths);
    for (int first = 0; first < count; first += MT_LANES) {
        box_run run;
        load_box_run(&run, boxes + first, count - first);
        for (int t = 0; t < truths; t++) {
            float iou[MT_LANES], top = highest[t];
            if (!run_overlaps(&run, truth[t], iou)) continue;
#pragma omp simd reduction(max : top)
            for (int i = 0; i < MT_LANES; i++)
                top = mt_at_least(top, iou[i]);
            highest[t] = top;
        }
    }
}

/* `highest` is NULL without keep_best. */
MT_VECTORISED static void match_run(mt_match_attributes rule, const mt_box *boxes, int count,
                                    const mt_box *truth, int truths, const float *highest,
                                    int32_t *matches)
{
    box_run run;
    load_box_run(&run, boxes, count);
    float best_iou[MT_LANES] = {0};
    int best[MT_LANES] = {0}, kept[MT_LANES] = {0};
    for (int t = 0; t < truths; t++) {
        float iou[MT_LANES];
        if (!run_overlaps(&run, truth[t], iou)) continue;
        const float tie = highest && highest[t] > 0 ? highest[t] : INFINITY;
        for (int i = 0; i < MT_LANES; i++) {
            kept[i] |= iou[i] == tie;
            best[i] = iou[i] > best_iou[i] ? t : best[i];
            best_iou[i] = mt_at_least(best_iou[i], iou[i]);
        }
    }
    for (int i = 0; i < count; i++) {
        if (truths > 0 && (kept[i] || best_iou[i] >= rule.positive_iou))
            matches[i] = best[i];
        else
            matches[i] = truths == 0 || best_iou[i] < rule.negative_iou ? MT_NEGATIVE : MT_IGNORED;
    }
}

size_t mt_cpu_match_workspace(const mt_op *op, int threads)
{
    (void)threads;
    return (size_t)op->in[MT_PAIR_TRUTH].h * sizeof(float);
}

void mt_cpu_match(const mt_cpu_call *call)
{
    const mt_tensor out = call->op->out[0];
    float *highest = call->op->match.keep_best ? call->workspace : NULL;
    for (int image = 0; image < out.n; image++) {
        const mt_box *boxes = boxes_of(call, MT_PAIR_BOXES, image);
        const mt_box *truth = boxes_of(call, MT_PAIR_TRUTH, image);
        const int count = count_of(call, MT_PAIR_BOXES, MT_PAIR_COUNTS, image);
        const int truths = count_of(call, MT_PAIR_TRUTH, MT_PAIR_TRUTH_COUNTS, image);
        int32_t *matches = (int32_t *)call->out[0] + (size_t)image * (size_t)out.h;

        if (highest) find_highest_ious(boxes, count, truth, truths, highest);
        for (int first = 0; first < count; first += MT_LANES)
            match_run(call->op->match, boxes + first, mt_min_int(count - first, MT_LANES), truth,
                      truths, highest, matches + first);
        for (int i = count; i < out.h; i++)
            matches[i] = MT_IGNORED;
    }
}

size_t mt_cpu_sample_workspace(const mt_op *op, int threads)
{
    (void)threads;
    return 3 * (size_t)op->out[MT_LIST_OUT_ITEMS].h * sizeof(uint64_t);
}

/* One image's boxes of lowest key, of either kind. */
typedef struct {
    mt_lowest positives, negatives;
} shortlist;

static shortlist empty_shortlist(const mt_cpu_call *call, int positives)
{
    const int samples = call->op->out[MT_LIST_OUT_ITEMS].h;
    uint64_t *keys = call->workspace;
    return (shortlist){{keys, positives, 0}, {keys + samples, samples, 0}};
}

static void offer(shortlist *list, int32_t match, uint64_t key)
{
    if (match != MT_IGNORED)
        mt_lowest_offer(match == MT_NEGATIVE ? &list->negatives : &list->positives, key);
}

/* Moves the box indices of the lowest keys to `picks`, as far as it has room. */
static void take_lowest(mt_lowest *keys, mt_lowest *picks)
{
    mt_lowest_sort(keys);
    for (int i = 0; i < keys->count && picks->count < picks->limit; i++)
        mt_lowest_offer(picks, mt_rank_index(keys->keys[i]));
}

static void write_picks(const mt_cpu_call *call, size_t image, shortlist *list)
{
    const int samples = list->negatives.limit;
    mt_lowest picks = {list->negatives.keys + samples, samples, 0};
    take_lowest(&list->positives, &picks);
    take_lowest(&list->negatives, &picks);
    mt_lowest_sort(&picks);

    int32_t *out = (int32_t *)call->out[MT_LIST_OUT_ITEMS] + image * (size_t)samples;
    for (int i = 0; i < samples; i++)
        out[i] = i < picks.count ? (int32_t)picks.keys[i] : -1;
    ((int32_t *)call->out[MT_LIST_OUT_COUNTS])[image] = picks.count;
}

void mt_cpu_sample(const mt_cpu_call *call)
{
    const mt_sample_attributes *rule = &call->op->sample;
    const mt_tensor boxes = call->op->in[MT_SAMPLE_MATCHES];
    const mt_image_info *infos = call->in[MT_SAMPLE_INFOS];
    const int32_t *matches = call->in[MT_SAMPLE_MATCHES];
    for (size_t image = 0; image < (size_t)boxes.n; image++, matches += boxes.h) {
        shortlist list = empty_shortlist(call, rule->positives);
        mt_random random = mt_random_open(rule->seed, rule->purpose, infos[image].position);
        for (uint32_t i = 0; i < (uint32_t)boxes.h; i++)
            offer(&list, matches[i], (uint64_t)mt_random_word(&random) << 32 | i);
        write_picks(call, image, &list);
    }
}

void mt_cpu_mine(const mt_cpu_call *call)
{
    const mt_mine_attributes *rule = &call->op->mine;
    const mt_tensor map = call->op->in[MT_MINE_SCORES];
    const mt_image_info *infos = call->in[MT_MINE_INFOS];
    const mt_box *anchors = call->in[MT_MINE_ANCHORS];
    const int32_t *match = call->in[MT_MINE_MATCHES];
    const float *row = call->in[MT_MINE_SCORES];
    for (size_t image = 0; image < (size_t)map.n; image++) {
        const float width = (float)infos[image].width, height = (float)infos[image].height;
        shortlist list = empty_shortlist(call, rule->positives);
        uint32_t i = 0;
        for (int cell = 0; cell < map.h * map.w; cell++, row += map.c)
            for (int a = 0; a < rule->anchors; a++, i++, match++) {
                if (!mt_anchor_is_minable(anchors[i], width, height, rule->border)) continue;
                const float logit = mt_anchor_logit(row, a, rule->anchors, true);
                offer(&list, *match, mt_hardness_key(logit, *match >= 0, i));
            }
        write_picks(call, image, &list);
    }
}

void mt_cpu_targets(const mt_cpu_call *call)
{
    const mt_op *op = call->op;
    const int32_t *picks = call->in[MT_TARGETS_PICKS];
    mt_box *picked = call->out[MT_TARGETS_OUT_BOXES];
    int32_t *labels = call->out[MT_TARGETS_OUT_LABELS];
    mt_deltas *deltas = call->out[MT_TARGETS_OUT_DELTAS];

    size_t at = 0;
    for (int image = 0; image < op->in[MT_TARGETS_PICKS].n; image++) {
        const int32_t *matches = (const int32_t *)call->in[MT_TARGETS_MATCHES] +
                                 (size_t)image * (size_t)op->in[MT_TARGETS_MATCHES].h;
        const int32_t *truth_labels = (const int32_t *)call->in[MT_TARGETS_TRUTH_LABELS] +
                                      (size_t)image * (size_t)op->in[MT_TARGETS_TRUTH].h;
        for (int i = 0; i < op->in[MT_TARGETS_PICKS].h; i++, at++) {
            const int pick = picks[at], match = pick < 0 ? MT_IGNORED : matches[pick];
            picked[at] = pick < 0 ? (mt_box){0} : boxes_of(call, MT_TARGETS_BOXES, image)[pick];
            labels[at] = match >= 0 ? truth_labels[match] : pick < 0 ? -1 : 0;
            deltas[at] = (mt_deltas){0};
            if (match >= 0)
                deltas[at] =
                    mt_box_encode(picked[at], boxes_of(call, MT_TARGETS_TRUTH, image)[match],
                                  op->targets.weights);
        }
    }
}
