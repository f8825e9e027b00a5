/* The RPN's proposals. Each level of each image is a list of its own until the last kernel. */
#include "kernels/nms.cuh"
#include "math/anchor_scores.h"
#include "math/batch_layout.h"
#include "math/losses.h"

namespace
{

struct proposal_plan {
    mt_cuda_selection best;
    mt_cuda_suppression nms;
};

proposal_plan plan_proposals(const mt_op *op, mt_cuda_arena *arena)
{
    const mt_proposal_attributes &rule = op->proposals;
    const mt_tensor *levels = &op->in[MT_PROPOSALS_LEVELS];
    mt_cuda_key_lists lists = {
        nullptr, levels[0].n, mt_level_count(levels), {0}, op->in[MT_PROPOSALS_ANCHORS].h};
    for (int l = 0; l < lists.parts; l++)
        lists.first[l + 1] = lists.first[l] + levels[l].h * levels[l].w * rule.anchors;

    const mt_cuda_selection best = mt_cuda_plan_selection(lists, rule.pre_nms, arena);
    mt_cuda_suppression nms =
        mt_cuda_plan_suppression(best.pools.lists, mt_min_int(rule.pre_nms, best.longest),
                                 rule.post_nms, rule.nms_iou, rule.min_side, arena);
    nms.kept.keys = arena->take<rank_key>((size_t)nms.lists * nms.kept.capacity);
    return {best, nms};
}

/* The head's outputs. An anchor's index counts over all levels. */
struct head_scores {
    mt_cuda_key_lists lists;
    const float *maps[MT_MAX_LEVELS];
    int channels[MT_MAX_LEVELS], anchors;
    bool paired;
};

struct anchor_scores {
    float logit;
    const float *deltas;
};

__device__ __forceinline__ anchor_scores scores_of(const head_scores &head, int image, int level,
                                                   int index)
{
    const int first = look_up(head.lists.first, level), anchor = index % head.anchors;
    const int cells = (look_up(head.lists.first, level + 1) - first) / head.anchors;
    const size_t cell = (size_t)image * cells + (index - first) / head.anchors;
    const float *row = look_up(head.maps, level) + cell * look_up(head.channels, level);
    return {mt_anchor_logit(row, anchor, head.anchors, head.paired),
            row + mt_score_columns(head.anchors, head.paired) + 4 * anchor};
}

__global__ void __launch_bounds__(LIST_THREADS) key_logits(head_scores head)
{
    const int image = (int)blockIdx.x, total = head.lists.indices;
    for (int i = list_thread(), level = 0; i < total; i += list_threads()) {
        while (i >= look_up(head.lists.first, level + 1))
            level++;
        head.lists.keys[(size_t)image * total + i] =
            mt_rank_key(scores_of(head, image, level, i).logit, i);
    }
}

__global__ void __launch_bounds__(LIST_THREADS)
    decode_proposals(mt_cuda_pools best, head_scores head, const float4 *anchors,
                     const mt_image_info *infos, mt_cuda_suppression nms)
{
    const int image = (int)blockIdx.x / head.lists.parts;
    const int level = (int)blockIdx.x % head.lists.parts;
    rank_candidates(best, nms, [&](int index) {
        const mt_box box = mt_box_decode(unpack_box(anchors[index]),
                                         scores_of(head, image, level, index).deltas, {1, 1});
        return mt_clip_to_picture(box, infos[image]);
    });
}

__device__ __forceinline__ int lower_keys_in_sorted(const rank_key *keys, int count, rank_key key)
{
    int low = 0, high = count;
    while (low < high) {
        const int middle = (low + high) / 2;
        if (keys[middle] < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* A kept box's place among all levels is the sum of the places that it would have in each. */
__global__ void __launch_bounds__(LIST_THREADS)
    merge_levels(mt_cuda_ranked_boxes kept, head_scores head, int limit, float4 *boxes,
                 float *logits, int *counts)
{
    const int list = (int)blockIdx.x, levels = head.lists.parts;
    const int image = list / levels, level = list % levels, finest = list - level;
    const size_t out = (size_t)image * limit;
    for (int i = list_thread(); i < kept.counts[list]; i += list_threads()) {
        const rank_key key = kept.keys[kept.at(list, i)];
        int rank = i;
        for (int other = finest; other < finest + levels && rank < limit; other++)
            if (other != list)
                rank +=
                    lower_keys_in_sorted(kept.keys + kept.at(other, 0), kept.counts[other], key);
        if (rank >= limit) continue;
        boxes[out + rank] = kept.boxes[kept.at(list, i)];
        logits[out + rank] = scores_of(head, image, level, (int)mt_rank_index(key)).logit;
    }

    if (level != 0) return;
    int total = 0;
    for (int l = 0; l < levels; l++)
        total += kept.counts[finest + l];
    for (int i = total + list_thread(); i < limit; i += list_threads()) {
        boxes[out + i] = {0, 0, 0, 0};
        logits[out + i] = 0;
    }
    if (list_thread() == 0) counts[image] = min(total, limit);
}

__global__ void __launch_bounds__(LIST_THREADS)
    write_results(box_operand proposed, const float *logits, const mt_image_info *infos,
                  float4 *boxes, float *scores, int *labels, int *counts)
{
    const int image = (int)blockIdx.x, count = proposed.count(image);
    for (int i = list_thread(); i < proposed.capacity; i += list_threads()) {
        const size_t at = (size_t)image * proposed.capacity + i;
        boxes[at] = i < count ? pack_box(mt_original_box(proposed.at(image, i), infos[image]))
                              : float4{0, 0, 0, 0};
        scores[at] = i < count ? mt_sigmoid(logits[at]) : 0;
        labels[at] = i < count;
    }
    if (list_thread() == 0) counts[image] = count;
}

} // namespace

size_t mt_cuda_proposals_workspace(const mt_op *op)
{
    return workspace_of(plan_proposals, op);
}

void mt_cuda_proposals(const mt_cuda_call *call)
{
    mt_cuda_arena arena = {call->workspace, 0};
    const proposal_plan plan = plan_proposals(call->op, &arena);
    const mt_cuda_key_lists &lists = plan.best.from;
    const mt_cuda_pools &best = plan.best.pools;
    head_scores head = {lists, {}, {}, call->op->proposals.anchors, call->op->proposals.paired};
    for (int l = 0; l < lists.parts; l++) {
        head.maps[l] = (const float *)call->in[MT_PROPOSALS_LEVELS + l];
        head.channels[l] = call->op->in[MT_PROPOSALS_LEVELS + l].c;
    }

    MT_LAUNCH(key_logits, list_grid(lists.images, lists.indices, LIST_THREADS), LIST_THREADS,
              call->stream, head);
    mt_cuda_select(plan.best, call->stream);
    MT_LAUNCH(decode_proposals, ranking_grid(best), ranking_threads(best), call->stream, best, head,
              (const float4 *)call->in[MT_PROPOSALS_ANCHORS],
              (const mt_image_info *)call->in[MT_PROPOSALS_INFOS], plan.nms);
    mt_cuda_suppress(plan.nms, call->stream);

    const int limit = call->op->proposals.post_nms, threads = threads_for(limit);
    MT_LAUNCH(merge_levels, list_grid(best.lists, limit, threads), threads, call->stream,
              plan.nms.kept, head, limit, (float4 *)call->out[MT_PROPOSALS_OUT_BOXES],
              (float *)call->out[MT_PROPOSALS_OUT_LOGITS],
              (int *)call->out[MT_PROPOSALS_OUT_COUNTS]);
}

void mt_cuda_proposal_results(const mt_cuda_call *call)
{
    const mt_tensor list = call->op->in[MT_PROPOSED_BOXES];
    const int threads = threads_for(list.h);
    MT_LAUNCH(write_results, list_grid(list.n, list.h, threads), threads, call->stream,
              box_input(call, MT_PROPOSED_BOXES, call->in[MT_PROPOSED_COUNTS]),
              (const float *)call->in[MT_PROPOSED_LOGITS],
              (const mt_image_info *)call->in[MT_PROPOSED_INFOS],
              (float4 *)call->out[MT_DETECT_OUT_BOXES], (float *)call->out[MT_DETECT_OUT_SCORES],
              (int *)call->out[MT_DETECT_OUT_LABELS], (int *)call->out[MT_DETECT_OUT_COUNTS]);
}
