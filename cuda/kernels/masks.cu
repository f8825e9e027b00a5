/* The mask head's targets and results. Its loss is with the others. */
#include "kernels/lists.cuh"
#include "kernels/places.cuh"
#include "math/losses.h"
#include "math/mask_targets.h"

namespace
{

struct sampled_boxes {
    const int *picks, *matches, *labels;
    const float4 *boxes;
    const mt_mask_span *spans;
    int samples, candidates, truths;
};

struct mask_examples {
    float4 *boxes;
    int *labels, *counts;
    mt_mask_span *spans;
    mt_mask_target_attributes rule;
};

/* A warp for each image. */
__global__ void choose_examples(sampled_boxes in, mask_examples out)
{
    const size_t image = blockIdx.x;
    const int capacity = out.rule.capacity;
    int count = 0;
    for (int first = 0; first < in.samples && count < capacity; first += WARP) {
        const size_t from = image * in.samples + first + lane_index();
        const int label = first + lane_index() < in.samples ? in.labels[from] : 0;
        mt_mask_span span = {};
        if (label > 0)
            span = in.spans[image * in.truths + in.matches[image * in.candidates + in.picks[from]]];
        const unsigned chosen = __ballot_sync(ALL_LANES, span.count > 0);
        const int slot = count + __popc(chosen & earlier_lanes());
        if (span.count > 0 && slot < capacity) {
            out.boxes[image * capacity + slot] = in.boxes[from];
            out.labels[image * capacity + slot] = label;
            out.spans[image * capacity + slot] = span;
        }
        count += __popc(chosen);
    }
    for (int slot = count + lane_index(); slot < capacity; slot += WARP) {
        out.boxes[image * capacity + slot] = {0, 0, 0, 0};
        out.labels[image * capacity + slot] = 0;
    }
    if (lane_index() == 0) out.counts[image] = min(count, capacity);
}

/* A thread for each bin. */
__global__ void __launch_bounds__(PLACE_THREADS)
    cut_targets(mask_examples in, nhwc_grid bins, const mt_image_info *infos, const uint32_t *ends,
                int ends_per_image, float *targets)
{
    const unsigned index = thread_index();
    if (index >= bins.count) return;
    const nhwc_place at = bins.place(index);
    float target = 0;
    if (in.labels[at.n] > 0) {
        const size_t image = at.n / in.rule.capacity;
        const mt_run_mask mask =
            mt_run_mask_of(ends + image * ends_per_image, in.spans[at.n], infos[image]);
        target = mt_mask_target(mask, unpack_box(in.boxes[at.n]), in.rule.size, in.rule.aligned,
                                in.rule.rounded, at.y, at.x);
    }
    targets[index] = target;
}

__global__ void pick_masks(nhwc_grid cells, const float *scores, int channels, const int *labels,
                           bool background_last, float *masks)
{
    const unsigned index = thread_index();
    if (index >= cells.count) return;
    const int label = labels[cells.place(index).n];
    const float *logits = scores + (size_t)index * channels;
    masks[index] = label > 0 ? mt_sigmoid(logits[mt_mask_slot(label, background_last)]) : 0;
}

} // namespace

size_t mt_cuda_mask_targets_workspace(const mt_op *op)
{
    return mt_rows(op->out[MT_MASK_OUT_BOXES]) * sizeof(mt_mask_span);
}

void mt_cuda_mask_targets(const mt_cuda_call *call)
{
    const mt_tensor *shapes = call->op->in;
    const sampled_boxes sampled = {(const int *)call->in[MT_MASK_TARGETS_PICKS],
                                   (const int *)call->in[MT_MASK_TARGETS_MATCHES],
                                   (const int *)call->in[MT_MASK_TARGETS_LABELS],
                                   (const float4 *)call->in[MT_MASK_TARGETS_BOXES],
                                   (const mt_mask_span *)call->in[MT_MASK_TARGETS_SPANS],
                                   shapes[MT_MASK_TARGETS_PICKS].h,
                                   shapes[MT_MASK_TARGETS_MATCHES].h,
                                   shapes[MT_MASK_TARGETS_SPANS].h};
    const mask_examples examples = {(float4 *)call->out[MT_MASK_OUT_BOXES],
                                    (int *)call->out[MT_MASK_OUT_LABELS],
                                    (int *)call->out[MT_MASK_OUT_COUNTS],
                                    (mt_mask_span *)call->workspace, call->op->mask_targets};
    const nhwc_grid bins = grid_of(call->op->out[MT_MASK_OUT_TARGETS], 1);
    MT_LAUNCH(choose_examples, shapes[MT_MASK_TARGETS_PICKS].n, WARP, call->stream, sampled,
              examples);
    MT_LAUNCH_EACH(cut_targets, bins.count, call->stream, examples, bins,
                   (const mt_image_info *)call->in[MT_MASK_TARGETS_INFOS],
                   (const uint32_t *)call->in[MT_MASK_TARGETS_ENDS], shapes[MT_MASK_TARGETS_ENDS].h,
                   (float *)call->out[MT_MASK_OUT_TARGETS]);
}

void mt_cuda_masks(const mt_cuda_call *call)
{
    const nhwc_grid cells = grid_of(call->op->out[0], 1);
    MT_LAUNCH_EACH(pick_masks, cells.count, call->stream, cells,
                   (const float *)call->in[MT_MASKS_SCORES], call->op->in[MT_MASKS_SCORES].c,
                   (const int *)call->in[MT_MASKS_LABELS], call->op->masks.background_last,
                   (float *)call->out[0]);
}
