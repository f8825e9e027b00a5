/* The class and box losses of the RPN and of the box head, with their gradients. A warp works out
 * each row; one block then adds up the rows' terms in a fixed order. */
#include "kernels/elements.cuh"
#include "kernels/softmax.cuh"

namespace
{

constexpr int MOST_BLOCKS = 512; /* each counts the examples for itself */

struct loss_operands {
    mt_loss_attributes rule;
    const float *scores, *targets;
    const int *labels, *picks; /* no picks for the box head */
    const mt_pass_controls *controls;
    int rows, row_length;
};

/* At least 1. Whole blocks call this, once. */
__device__ __forceinline__ int count_examples(const int *labels, int rows)
{
    __shared__ int examples;
    if (threadIdx.x == 0) examples = 0;
    int own = 0;
    for (int i = (int)threadIdx.x; i < rows; i += LIST_THREADS)
        own += labels[i] >= 0;
    __syncthreads();
    atomicAdd(&examples, own);
    __syncthreads();
    return max(examples, 1);
}

/* A row of scores with a label, and the loss terms of each of its columns. */
struct example {
    const float *scores, *targets;
    int label, slot;    /* the slot is the anchor or class whose deltas count */
    mt_softmax softmax; /* box head only */

    __device__ __forceinline__ mt_loss_term objectness() const
    {
        return mt_binary_cross_entropy(scores[slot], label > 0 ? 1.0F : 0.0F);
    }

    __device__ __forceinline__ mt_loss_term delta(mt_loss_attributes rule, int i) const
    {
        return mt_smooth_l1(scores[rule.logits + 4 * slot + i] - targets[i], rule.beta);
    }
};

__device__ __forceinline__ float2 terms_of(const loss_operands &in, const example &e)
{
    float2 terms = {in.picks ? e.objectness().value
                             : logf(e.softmax.sum) - (e.scores[e.slot] - e.softmax.top),
                    0};
    for (int i = 0; i < 4 && e.label > 0; i++)
        terms.y += e.delta(in.rule, i).value;
    return terms;
}

__device__ __forceinline__ float slope_at(const loss_operands &in, const example &e, int column)
{
    if (column >= in.rule.logits) {
        const int i = column - in.rule.logits - 4 * e.slot;
        return e.label > 0 && i >= 0 && i < 4 ? e.delta(in.rule, i).slope : 0;
    }
    if (in.picks) return column == e.slot ? e.objectness().slope : 0;
    return mt_softmax_probability(e.softmax, e.scores[column]) - (float)(column == e.slot);
}

template <class Runs>
__global__ void __launch_bounds__(LIST_THREADS)
    row_losses(Runs runs, loss_operands in, float2 *row_terms, void *gradient)
{
    constexpr int N = Runs::LENGTH;
    const float scale = in.controls ? in.controls->loss_scale : 1;
    const float weight = scale / (float)count_examples(in.labels, in.rows);

    for (int row = list_thread() / WARP; row < in.rows; row += list_threads() / WARP) {
        const size_t first = (size_t)row * in.row_length;
        const int label = in.labels[row];
        example e = {in.scores + first, in.targets + 4 * (size_t)row, label, label, {0, 0}};
        if (label >= 0 && in.picks) e.slot = in.picks[row] % in.rule.logits;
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
        if (lane_index() == 0) row_terms[row] = label >= 0 ? terms_of(in, e) : float2{0, 0};
    }
}

__global__ void __launch_bounds__(LIST_THREADS)
    mean_losses(const float2 *row_terms, const int *labels, int rows, float *terms)
{
    __shared__ double sums[2][LIST_THREADS];
    const int thread = (int)threadIdx.x, examples = count_examples(labels, rows);
    double class_sum = 0, box_sum = 0;
    for (int row = thread; row < rows; row += LIST_THREADS) {
        const float2 own = row_terms[row];
        class_sum += own.x;
        box_sum += own.y;
    }
    sums[0][thread] = class_sum;
    sums[1][thread] = box_sum;
    __syncthreads();
    for (int width = LIST_THREADS / 2; width > 0; width /= 2) {
        if (thread < width) {
            sums[0][thread] += sums[0][thread + width];
            sums[1][thread] += sums[1][thread + width];
        }
        __syncthreads();
    }
    if (thread < 2) terms[thread] = (float)(sums[thread][0] / examples);
}

} // namespace

size_t mt_cuda_head_loss_workspace(const mt_op *op)
{
    return mt_rows(op->in[MT_LOSS_SCORES]) * sizeof(float2);
}

void mt_cuda_head_loss(const mt_cuda_call *call)
{
    const mt_op *op = call->op;
    const loss_operands in = {op->loss,
                              (const float *)call->in[MT_LOSS_SCORES],
                              (const float *)call->in[MT_LOSS_DELTAS],
                              (const int *)call->in[MT_LOSS_LABELS],
                              op->kind == MT_OP_RPN_LOSS ? (const int *)call->in[MT_LOSS_PICKS]
                                                         : nullptr,
                              (const mt_pass_controls *)call->in[MT_LOSS_CONTROLS],
                              (int)mt_rows(op->in[MT_LOSS_SCORES]),
                              op->in[MT_LOSS_SCORES].c};
    float2 *row_terms = (float2 *)call->workspace;
    void *gradient = call->out[MT_LOSS_OUT_GRADIENT];

    const dim3 grid = list_grid(1, mt_min_int(in.rows, MOST_BLOCKS * LIST_WARPS), LIST_WARPS);
    with_short_runs(op->loss.dtype, in.row_length, vector_aligned(gradient), [&](auto runs) {
        MT_LAUNCH(row_losses<decltype(runs)>, grid, LIST_THREADS, call->stream, runs, in, row_terms,
                  gradient);
    });
    MT_LAUNCH(mean_losses, 1, LIST_THREADS, call->stream, row_terms, in.labels, in.rows,
              (float *)call->out[MT_LOSS_OUT_TERMS]);
}
