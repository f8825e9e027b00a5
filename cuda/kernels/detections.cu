/* The final detections. Each class of each image is a list of its own through suppression; the
 * background's stays empty. A key's index is box * classes + class. */
#include "kernels/nms.cuh"
#include "kernels/softmax.cuh"
#include "math/batch_layout.h"

namespace
{

struct detection_plan {
    mt_softmax *softmaxes;
    mt_cuda_pools likely; /* per class, the keys above the threshold */
    mt_cuda_suppression nms;
    mt_cuda_selection best; /* per image, from what all its classes kept */
};

detection_plan plan_detections(const mt_op *op, mt_cuda_arena *arena)
{
    const mt_detect_attributes &rule = op->detect;
    const mt_tensor boxes = op->in[MT_DETECT_BOXES];
    const int lists = boxes.n * rule.classes;
    detection_plan plan;
    plan.softmaxes = arena->take<mt_softmax>(mt_rows(boxes));
    plan.likely = {arena->take<rank_key>((size_t)lists * boxes.h), arena->take<int>(lists), lists,
                   boxes.h};
    plan.nms =
        mt_cuda_plan_suppression(lists, boxes.h, rule.limit, rule.nms_iou, rule.min_side, arena);
    const mt_cuda_key_lists kept = {
        nullptr, boxes.n, 1, {0, rule.classes * plan.nms.kept.capacity}, rule.classes * boxes.h};
    plan.best = mt_cuda_plan_selection(kept, rule.limit, arena);
    plan.nms.kept.keys = plan.best.from.keys;
    return plan;
}

struct head_scores {
    mt_detect_attributes rule;
    const float *scores;
    int row_length;
    box_operand boxes;
    const mt_image_info *infos;
    mt_softmax *softmaxes;

    __device__ __forceinline__ size_t row(int image, int box) const
    {
        return (size_t)image * boxes.capacity + box;
    }

    __device__ __forceinline__ const float *logits(int image, int box) const
    {
        return scores + row(image, box) * row_length;
    }

    __device__ __forceinline__ int slot(int label) const
    {
        return mt_class_slot(label, rule.classes, rule.background_last);
    }

    __device__ __forceinline__ float probability(const float *row, mt_softmax softmax,
                                                 int label) const
    {
        return rule.decoded ? row[label - 1] : mt_softmax_probability(softmax, row[slot(label)]);
    }

    __device__ __forceinline__ mt_box refined(int image, int box, int label) const
    {
        if (rule.decoded) return mt_clip_to_picture(boxes.at(image, box), infos[image]);
        const float *deltas = logits(image, box) + rule.classes + 4 * slot(label);
        return mt_clip_to_picture(mt_box_decode(boxes.at(image, box), deltas, rule.weights),
                                  infos[image]);
    }
};

/* A warp per box. Without the second bound the compiler spills registers to fit more blocks. */
__global__ void __launch_bounds__(LIST_THREADS, 2)
    score_classes(head_scores head, mt_cuda_pools likely)
{
    const int image = (int)blockIdx.x, classes = head.rule.classes, count = head.boxes.count(image);
    for (int box = list_thread() / WARP; box < count; box += list_threads() / WARP) {
        const float *logits = head.logits(image, box);
        const mt_softmax softmax =
            head.rule.decoded ? mt_softmax{0, 0} : warp_softmax(logits, classes);
        if (lane_index() == 0) head.softmaxes[head.row(image, box)] = softmax;
        for (int label = 1 + lane_index(); label < classes; label += WARP) {
            const float score = head.probability(logits, softmax, label);
            if (score > head.rule.score_threshold)
                likely.add(image * classes + label, mt_rank_key(score, box * classes + label));
        }
    }
}

__global__ void __launch_bounds__(LIST_THREADS)
    decode_detections(mt_cuda_pools likely, head_scores head, mt_cuda_suppression nms)
{
    const int classes = head.rule.classes, image = (int)blockIdx.x / classes;
    rank_candidates(likely, nms, [&](int index) {
        return head.refined(image, index / classes, index % classes);
    });
}

__global__ void __launch_bounds__(LIST_THREADS)
    write_detections(mt_cuda_pools best, head_scores head, float4 *boxes, float *scores,
                     int *labels, int *counts, float4 *resized)
{
    const int image = (int)blockIdx.x, classes = head.rule.classes, limit = head.rule.limit;
    const size_t out = (size_t)image * limit;
    const int count = rank_pool(best, limit, [&](int rank, rank_key key) {
        const int box = (int)mt_rank_index(key) / classes,
                  label = (int)mt_rank_index(key) % classes;
        const mt_box found = head.refined(image, box, label);
        if (resized) resized[out + rank] = pack_box(found);
        boxes[out + rank] = pack_box(mt_original_box(found, head.infos[image]));
        scores[out + rank] =
            head.probability(head.logits(image, box), head.softmaxes[head.row(image, box)], label);
        labels[out + rank] = label;
    });
    for (int i = count + list_thread(); i < limit; i += list_threads()) {
        boxes[out + i] = {0, 0, 0, 0};
        if (resized) resized[out + i] = {0, 0, 0, 0};
        scores[out + i] = 0;
        labels[out + i] = 0;
    }
    if (list_thread() == 0) counts[image] = count;
}

} // namespace

size_t mt_cuda_detections_workspace(const mt_op *op)
{
    return workspace_of(plan_detections, op);
}

void mt_cuda_detections(const mt_cuda_call *call)
{
    mt_cuda_arena arena = {call->workspace, 0};
    const detection_plan plan = plan_detections(call->op, &arena);
    const mt_cuda_pools &likely = plan.likely, &best = plan.best.pools;
    const head_scores head = {call->op->detect,
                              (const float *)call->in[MT_DETECT_SCORES],
                              call->op->in[MT_DETECT_SCORES].c,
                              box_input(call, MT_DETECT_BOXES, call->in[MT_DETECT_COUNTS]),
                              (const mt_image_info *)call->in[MT_DETECT_INFOS],
                              plan.softmaxes};

    cudaMemsetAsync(likely.counts, 0, likely.lists * sizeof *likely.counts, call->stream);
    MT_LAUNCH(score_classes, list_grid(best.lists, head.boxes.capacity, LIST_WARPS), LIST_THREADS,
              call->stream, head, likely);
    MT_LAUNCH(decode_detections, ranking_grid(likely), ranking_threads(likely), call->stream,
              likely, head, plan.nms);
    mt_cuda_suppress(plan.nms, call->stream);
    mt_cuda_select(plan.best, call->stream);
    MT_LAUNCH(write_detections, ranking_grid(best), ranking_threads(best), call->stream, best, head,
              (float4 *)call->out[MT_DETECT_OUT_BOXES], (float *)call->out[MT_DETECT_OUT_SCORES],
              (int *)call->out[MT_DETECT_OUT_LABELS], (int *)call->out[MT_DETECT_OUT_COUNTS],
              (float4 *)call->out[MT_DETECT_OUT_RESIZED]);
}
