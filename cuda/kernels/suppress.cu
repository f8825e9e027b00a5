/* Suppression within lists that are in order already. A key is the box's place in its list. */
#include "kernels/nms.cuh"

namespace
{

mt_cuda_suppression plan_suppress(const mt_op *op, mt_cuda_arena *arena)
{
    const mt_tensor list = op->in[MT_PROPOSED_BOXES];
    mt_cuda_suppression nms = mt_cuda_plan_suppression(list.n, list.h, op->suppress.limit,
                                                       op->suppress.nms_iou, 0, arena);
    nms.kept.keys = arena->take<rank_key>((size_t)nms.lists * nms.kept.capacity);
    return nms;
}

__global__ void __launch_bounds__(LIST_THREADS)
    list_candidates(box_operand boxes, const float *logits, float least_logit,
                    mt_cuda_ranked_boxes candidates)
{
    const int image = (int)blockIdx.x, count = boxes.count(image);
    for (int i = list_thread(); i < count; i += list_threads()) {
        const bool likely = logits[(size_t)image * boxes.capacity + i] > least_logit;
        candidates.keys[candidates.at(image, i)] = likely ? (rank_key)i : NO_KEY;
        candidates.boxes[candidates.at(image, i)] = pack_box(boxes.at(image, i));
    }
    if (list_thread() == 0) candidates.counts[image] = count;
}

__global__ void __launch_bounds__(LIST_THREADS)
    write_kept(mt_cuda_ranked_boxes kept, const float *all_logits, int candidates, int limit,
               float4 *boxes, float *logits, int *counts)
{
    const int image = (int)blockIdx.x, count = kept.counts[image];
    all_logits += (size_t)image * candidates;
    for (int i = list_thread(); i < limit; i += list_threads()) {
        const size_t at = (size_t)image * limit + i;
        boxes[at] = i < count ? kept.boxes[kept.at(image, i)] : float4{0, 0, 0, 0};
        logits[at] = i < count ? all_logits[kept.keys[kept.at(image, i)]] : 0;
    }
    if (list_thread() == 0) counts[image] = count;
}

} // namespace

size_t mt_cuda_suppress_workspace(const mt_op *op)
{
    return workspace_of(plan_suppress, op);
}

void mt_cuda_suppress_proposals(const mt_cuda_call *call)
{
    mt_cuda_arena arena = {call->workspace, 0};
    const mt_cuda_suppression nms = plan_suppress(call->op, &arena);
    const mt_suppress_attributes &rule = call->op->suppress;
    const mt_tensor list = call->op->in[MT_PROPOSED_BOXES];
    const float *logits = (const float *)call->in[MT_PROPOSED_LOGITS];
    const int threads = threads_for(list.h);

    MT_LAUNCH(list_candidates, list_grid(list.n, list.h, threads), threads, call->stream,
              box_input(call, MT_PROPOSED_BOXES, call->in[MT_PROPOSED_COUNTS]), logits,
              rule.least_logit, nms.candidates);
    mt_cuda_suppress(nms, call->stream);
    MT_LAUNCH(write_kept, list_grid(list.n, rule.limit, threads), threads, call->stream, nms.kept,
              logits, list.h, rule.limit, (float4 *)call->out[MT_PROPOSALS_OUT_BOXES],
              (float *)call->out[MT_PROPOSALS_OUT_LOGITS],
              (int *)call->out[MT_PROPOSALS_OUT_COUNTS]);
}
