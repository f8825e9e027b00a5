/* The losses of the RPN, the box head, the mask head and a classifier, with their gradients. A warp
 * works out each row, or a block each mask; one block then adds up their terms in a fixed order. */
#include "kernels/block_sum.cuh"
#include "kernels/elements.cuh"
#include "kernels/softmax.cuh"
#include "math/anchor_scores.h"

namespace
{

constexpr int MOST_BLOCKS = 512; /* each counts the examples for itself */

struct loss_operands {
    mt_loss_attributes rule;
    const float *scores, *targets; /* no targets for a classifier */
    const int *labels, *picks;     /* no picks for the box head */
    const mt_pass_controls *controls;
    int rows, row_length;
};

/* The labels from `least` up, or 1 without any. Whole blocks call this, once. */
__device__ __forceinline__ int count_examples(const int *labels, int rows, int least)
{
    __shared__ int examples;
    if (threadIdx.x == 0) examples = 0;
    int own = 0;
    for (int i = (int)threadIdx.x; i < rows; i += LIST_THREADS)
        own += labels[i] >= least;
    __syncthreads();
    atomicAdd(&examples, own);
    __syncthreads();
    return max(examples, 1);
}

/* A row of scores with a label, and the loss terms of each of its columns. */
struct example {
    const float *scores, *targets;
    int label, slot;         /* the slot is the anchor or class whose deltas count */
    mt_softmax softmax;      /* box head only */
    mt_loss_term objectness; /* RPN only */

    __device__ __forceinline__ bool has_box() const
    {
        return label > 0 && targets;
    }

    __device__ __forceinline__ mt_loss_term delta(mt_loss_attributes rule, int i) const
    {
        const int first = mt_score_columns(rule.logits, rule.paired);
        return mt_smooth_l1(scores[first + 4 * slot + i] - targets[i], rule.beta);
    }
};

__device__ __forceinline__ float2 terms_of(const loss_operands &in, const example &e)
{
    float2 terms = {in.picks ? e.objectness.value
                             : logf(e.softmax.sum) - (e.scores[e.slot] - e.softmax.top),
                    0};
    for (int i = 0; i < 4 && e.has_box(); i++)
        terms.y += e.delta(in.rule, i).value;
    return terms;
}

__device__ __forceinline__ float slope_at(const loss_operands &in, const example &e, int column)
{
    const int first_delta = mt_score_columns(in.rule.logits, in.rule.paired);
    if (column >= first_delta) {
        const int i = column - first_delta - 4 * e.slot;
        return e.has_box() && i >= 0 && i < 4 ? e.delta(in.rule, i).slope : 0;
    }
    if (in.picks && column == mt_object_column(e.slot, in.rule.logits, in.rule.paired))
        return e.objectness.slope;
    if (in.picks) return column == e.slot ? -e.objectness.slope : 0;
    return mt_softmax_probability(e.softmax, e.scores[column]) - (float)(column == e.slot);
}

template <class Runs>
__global__ void __launch_bounds__(LIST_THREADS)
    row_losses(Runs runs, loss_operands in, float *row_terms, void *gradient)
{
    constexpr int N = Runs::LENGTH;
    const float scale = in.controls ? in.controls->loss_scale : 1;
    const float weight = scale / (float)count_examples(in.labels, in.rows, 0);

    for (int row = list_thread() / WARP; row < in.rows; row += list_threads() / WARP) {
        const size_t first = (size_t)row * in.row_length;
        const int label = in.labels[row];
        const float *targets = in.targets ? in.targets + 4 * (size_t)row : nullptr;
        example e = {in.scores + first, targets, label, label, {0, 0}, {0, 0}};
        if (label >= 0 && in.picks) {
            e.slot = in.picks[row] % in.rule.logits;
            const float logit = mt_anchor_logit(e.scores, e.slot, in.rule.logits, in.rule.paired);
            e.objectness = mt_binary_cross_entropy(logit, label > 0 ? 1.0F : 0.0F);
        }
        if (label >= 0 && !in.picks) {
            e.slot = mt_class_slot(label, in.rule.logits, in.rule.background_last);
            e.softmax = warp_softmax(e.scores, in.rule.logits);
        }

        for (int run = lane_index(); run < in.row_length / N; run += WARP) {
            floats<N> slopes;
#pragma unroll
            for (int i = 0; i < N; i++)
                slopes.at[i] = label >= 0 ? slope_at(in, e, run * N + i) * weight : 0;
            runs.store(gradient, first / N + run, slopes);
        }
        if (lane_index() == 0) {
            const float2 terms = label >= 0 ? terms_of(in, e) : float2{0, 0};
            if (in.targets)
                ((float2 *)row_terms)[row] = terms;
            else
                row_terms[row] = terms.x;
        }
    }
}

/* A block for each term, of which every row has one. */
__global__ void __launch_bounds__(LIST_THREADS)
    mean_losses(const float *row_terms, const int *labels, int rows, int least_label, float *terms)
{
    const int examples = count_examples(labels, rows, least_label);
    double own = 0;
    for (int row = (int)threadIdx.x; row < rows; row += LIST_THREADS)
        own += row_terms[row * gridDim.x + blockIdx.x];
    const double sum = sum_over_block(own);
    if (threadIdx.x == 0) terms[blockIdx.x] = (float)(sum / examples);
}

/* A block for each mask, whose mean is its term. The gradient starts as zeros. */
__global__ void __launch_bounds__(LIST_THREADS)
    mask_losses(loss_operands in, int cells, float *mask_terms, void *gradient)
{
    const int label = in.labels[blockIdx.x];
    if (label <= 0) {
        if (threadIdx.x == 0) mask_terms[blockIdx.x] = 0;
        return;
    }
    const float scale = in.controls ? in.controls->loss_scale : 1;
    const float weight = scale / (float)(count_examples(in.labels, in.rows, 1) * cells);
    float own = 0;
    for (int i = (int)threadIdx.x; i < cells; i += LIST_THREADS) {
        const size_t cell = (size_t)blockIdx.x * cells + i;
        const size_t at = cell * in.row_length + mt_mask_slot(label, in.rule.background_last);
        const mt_loss_term term = mt_binary_cross_entropy(in.scores[at], in.targets[cell]);
        store_element(gradient, in.rule.dtype, at, term.slope * weight);
        own += term.value;
    }
    const double sum = sum_over_block(own);
    if (threadIdx.x == 0) mask_terms[blockIdx.x] = (float)(sum / cells);
}

loss_operands operands_of(const mt_cuda_call *call)
{
    const mt_op *op = call->op;
    return {op->loss,
            (const float *)call->in[MT_LOSS_SCORES],
            (const float *)call->in[MT_LOSS_DELTAS],
            (const int *)call->in[MT_LOSS_LABELS],
            op->kind == MT_OP_RPN_LOSS ? (const int *)call->in[MT_LOSS_PICKS] : nullptr,
            (const mt_pass_controls *)call->in[MT_LOSS_CONTROLS],
            (int)mt_rows(op->in[MT_LOSS_LABELS]),
            op->in[MT_LOSS_SCORES].c};
}

void launch_means(const mt_cuda_call *call, const loss_operands &in, int least_label)
{
    MT_LAUNCH(mean_losses, call->op->out[MT_LOSS_OUT_TERMS].c, LIST_THREADS, call->stream,
              (const float *)call->workspace, in.labels, in.rows, least_label,
              (float *)call->out[MT_LOSS_OUT_TERMS]);
}

} // namespace

size_t mt_cuda_loss_workspace(const mt_op *op)
{
    return mt_rows(op->in[MT_LOSS_LABELS]) * mt_tensor_bytes(op->out[MT_LOSS_OUT_TERMS]);
}

void mt_cuda_head_loss(const mt_cuda_call *call)
{
    const mt_op *op = call->op;
    const loss_operands in = operands_of(call);
    float *row_terms = (float *)call->workspace;
    void *gradient = call->out[MT_LOSS_OUT_GRADIENT];

    const dim3 grid = list_grid(1, mt_min_int(in.rows, MOST_BLOCKS * LIST_WARPS), LIST_WARPS);
    with_short_runs(op->loss.dtype, in.row_length, vector_aligned(gradient), [&](auto runs) {
        MT_LAUNCH(row_losses<decltype(runs)>, grid, LIST_THREADS, call->stream, runs, in, row_terms,
                  gradient);
    });
    launch_means(call, in, 0);
}

void mt_cuda_mask_loss(const mt_cuda_call *call)
{
    const loss_operands in = operands_of(call);
    const mt_tensor shape = call->op->out[MT_LOSS_OUT_GRADIENT];
    void *gradient = call->out[MT_LOSS_OUT_GRADIENT];
    cudaMemsetAsync(gradient, 0, mt_tensor_bytes(shape), call->stream);
    MT_LAUNCH(mask_losses, in.rows, LIST_THREADS, call->stream, in, shape.h * shape.w,
              (float *)call->workspace, gradient);
    launch_means(call, in, 1);
}
