/* The boxes to be matched, and their matching with the truth. */
#include "kernels/lists.cuh"

namespace
{

__global__ void __launch_bounds__(LIST_THREADS)
    place_anchors(mt_anchor_attributes grid, int total, float4 *out)
{
    for (int i = list_thread(); i < total; i += list_threads()) {
        int cell = i / grid.anchors, l = 0;
        for (; cell >= grid.level[l].height * grid.level[l].width; l++)
            cell -= grid.level[l].height * grid.level[l].width;
        const mt_box base = grid.level[l].base[i % grid.anchors];
        const float x = (float)(cell % grid.level[l].width * grid.level[l].stride_x);
        const float y = (float)(cell / grid.level[l].width * grid.level[l].stride_y);
        out[i] = {base.x1 + x, base.y1 + y, base.x2 + x, base.y2 + y};
    }
}

__global__ void __launch_bounds__(LIST_THREADS)
    append_truth(box_operand boxes, box_operand truth, float4 *out, int *counts)
{
    const int image = (int)blockIdx.x, capacity = boxes.capacity + truth.capacity;
    const int own = boxes.count(image), total = own + truth.count(image);
    for (int i = list_thread(); i < capacity; i += list_threads())
        out[(size_t)image * capacity + i] = pack_box(i < own     ? boxes.at(image, i)
                                                     : i < total ? truth.at(image, i - own)
                                                                 : mt_box{0, 0, 0, 0});
    if (list_thread() == 0) counts[image] = total;
}

/* A box per lane, and the box around them all. Neighbouring anchors lie close together, so few
 * truths meet it. */
struct warp_boxes {
    mt_box own, bounds;
};

__device__ __forceinline__ warp_boxes load_warp_boxes(const box_operand &boxes, int image, int i)
{
    const mt_box own = i < boxes.count(image) ? boxes.at(image, i) : no_box();
    mt_box all = own;
    for (int distance = WARP / 2; distance > 0; distance /= 2) /* these skip a NaN box */
        all = {fminf(all.x1, __shfl_xor_sync(ALL_LANES, all.x1, distance)),
               fminf(all.y1, __shfl_xor_sync(ALL_LANES, all.y1, distance)),
               fmaxf(all.x2, __shfl_xor_sync(ALL_LANES, all.x2, distance)),
               fmaxf(all.y2, __shfl_xor_sync(ALL_LANES, all.y2, distance))};
    return {own, all};
}

/* Calls visit(t, iou), by rising t, for the truths from `begin` to `end` whose IoU with this lane's
 * box is above 0. The lanes first sift 32 truths at once. */
template <typename Visit>
__device__ __forceinline__ void for_each_overlap(const warp_boxes &boxes, const box_operand &truth,
                                                 int image, int begin, int end, Visit visit)
{
    for (int first = begin; first < end; first += WARP) {
        const int sifted = first + lane_index();
        const bool close = sifted < end && boxes_meet(truth.at(image, sifted), boxes.bounds);
        for (unsigned left = __ballot_sync(ALL_LANES, close); left; left &= left - 1) {
            const int t = first + __ffs((int)left) - 1;
            const mt_box box = truth.at(image, t);
            const float iou = boxes_meet(box, boxes.own) ? mt_box_iou(box, boxes.own) : 0;
            if (iou > 0) visit(t, iou);
        }
    }
}

/* Each truth's highest IoU, as its bits: positive floats order as integers do. */
__global__ void __launch_bounds__(LIST_THREADS)
    find_highest_ious(box_operand boxes, box_operand truth, unsigned *highest)
{
    __shared__ unsigned block_highest[LIST_THREADS];
    const int image = (int)blockIdx.x, truths = truth.count(image), thread = (int)threadIdx.x;
    for (int i = list_thread(); i - thread < boxes.count(image); i += list_threads()) {
        const warp_boxes held = load_warp_boxes(boxes, image, i);
        for (int first = 0; first < truths; first += (int)blockDim.x) {
            block_highest[thread] = 0;
            __syncthreads();
            for_each_overlap(held, truth, image, first, min(first + (int)blockDim.x, truths),
                             [&](int t, float iou) {
                                 atomicMax(&block_highest[t - first], __float_as_uint(iou));
                             });
            __syncthreads();
            if (block_highest[thread])
                atomicMax(&highest[(size_t)image * truth.capacity + first + thread],
                          block_highest[thread]);
        }
    }
}

__global__ void __launch_bounds__(LIST_THREADS)
    match_boxes(box_operand boxes, box_operand truth, mt_match_attributes rule,
                const unsigned *highest, int *matches)
{
    const int image = (int)blockIdx.x, truths = truth.count(image);
    for (int i = list_thread(); i - lane_index() < boxes.capacity; i += list_threads()) {
        float best_iou = 0;
        int best = 0;
        bool kept = false;
        for_each_overlap(
            load_warp_boxes(boxes, image, i), truth, image, 0, truths, [&](int t, float iou) {
                if (rule.keep_best)
                    kept |= __float_as_uint(iou) == highest[(size_t)image * truth.capacity + t];
                if (iou > best_iou) best_iou = iou, best = t;
            });

        int match = MT_IGNORED;
        if (i < boxes.count(image)) {
            if (truths > 0 && (kept || best_iou >= rule.positive_iou))
                match = best;
            else if (truths == 0 || best_iou < rule.negative_iou)
                match = MT_NEGATIVE;
        }
        if (i < boxes.capacity) matches[(size_t)image * boxes.capacity + i] = match;
    }
}

struct box_pair {
    box_operand boxes, truth;
};

box_pair pair_input(const mt_cuda_call *call)
{
    return {box_input(call, MT_PAIR_BOXES, call->in[MT_PAIR_COUNTS]),
            box_input(call, MT_PAIR_TRUTH, call->in[MT_PAIR_TRUTH_COUNTS])};
}

} // namespace

void mt_cuda_anchors(const mt_cuda_call *call)
{
    const int total = call->op->out[0].h, threads = threads_for(total);
    MT_LAUNCH(place_anchors, list_grid(1, total, threads), threads, call->stream, call->op->anchors,
              total, (float4 *)call->out[0]);
}

void mt_cuda_append_boxes(const mt_cuda_call *call)
{
    const mt_tensor out = call->op->out[MT_LIST_OUT_ITEMS];
    const box_pair in = pair_input(call);
    const int threads = threads_for(out.h);
    MT_LAUNCH(append_truth, list_grid(out.n, out.h, threads), threads, call->stream, in.boxes,
              in.truth, (float4 *)call->out[MT_LIST_OUT_ITEMS],
              (int *)call->out[MT_LIST_OUT_COUNTS]);
}

size_t mt_cuda_match_workspace(const mt_op *op)
{
    return op->match.keep_best ? mt_rows(op->in[MT_PAIR_TRUTH]) * sizeof(unsigned) : 0;
}

void mt_cuda_match(const mt_cuda_call *call)
{
    const mt_tensor out = call->op->out[0];
    const box_pair in = pair_input(call);
    const int threads = threads_for(out.h);
    const dim3 grid = list_grid(out.n, out.h, threads);
    unsigned *highest = (unsigned *)call->workspace;
    if (const size_t bytes = mt_cuda_match_workspace(call->op)) {
        cudaMemsetAsync(highest, 0, bytes, call->stream);
        MT_LAUNCH(find_highest_ious, grid, threads, call->stream, in.boxes, in.truth, highest);
    }
    MT_LAUNCH(match_boxes, grid, threads, call->stream, in.boxes, in.truth, call->op->match,
              highest, (int *)call->out[0]);
}
