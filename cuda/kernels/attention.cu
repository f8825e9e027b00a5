/* Multiplying a map's positions by one row, and pooling them by the softmax of their scores. Every
 * sum belongs to one thread or one warp, which takes it in a fixed order. */
#include "kernels/elements.cuh"
#include "kernels/lists.cuh"
#include "kernels/places.cuh"

namespace
{

template <class Runs>
__global__ void multiply_cells(Runs runs, nhwc_grid grid, const void *x, const void *factors,
                               void *out)
{
    const unsigned index = thread_index();
    if (index >= grid.count) return;
    const nhwc_place at = grid.place(index);
    floats<Runs::LENGTH> values = runs.load(x, index);
    const floats<Runs::LENGTH> by = runs.load(factors, at.n * grid.runs.value + at.run);
    for (int i = 0; i < Runs::LENGTH; i++)
        values.at[i] *= by.at[i];
    runs.store(out, index, values);
}

template <class Runs>
__global__ void sum_products(Runs runs, unsigned count, divisor row_runs, int cells, const void *dy,
                             const void *x, void *out)
{
    const unsigned index = thread_index();
    if (index >= count) return;
    unsigned map = index;
    const int run = row_runs.split(map);
    floats<Runs::LENGTH> sums = {};
    for (int cell = 0; cell < cells; cell++) {
        const unsigned at = (map * cells + cell) * row_runs.value + run;
        const floats<Runs::LENGTH> a = runs.load(dy, at), b = runs.load(x, at);
        for (int i = 0; i < Runs::LENGTH; i++)
            sums.at[i] += a.at[i] * b.at[i];
    }
    runs.store(out, index, sums);
}

struct attention {
    int maps, cells, glimpses;
    int columns; /* of the scores, or of their gradient */
};

__device__ __forceinline__ unsigned warp_in_grid()
{
    return blockIdx.x * LIST_WARPS + warp_index();
}

/* Every lane gets the same bits. */
template <class T> __device__ __forceinline__ T sum_over_warp(T own)
{
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        own += __shfl_xor_sync(ALL_LANES, own, distance);
    return own;
}

/* A warp for each glimpse of each map. */
__global__ void __launch_bounds__(LIST_THREADS)
    softmax_over_cells(attention a, const float *scores, float *weights)
{
    const int map = (int)warp_in_grid() / a.glimpses, glimpse = (int)warp_in_grid() % a.glimpses;
    if (map >= a.maps) return;
    scores += (size_t)map * a.cells * a.columns + glimpse;
    weights += (size_t)map * a.cells * a.glimpses + glimpse;
    float top = -INFINITY;
    for (int cell = lane_index(); cell < a.cells; cell += WARP)
        top = fmaxf(top, scores[cell * a.columns]);
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, distance));
    double own = 0;
    for (int cell = lane_index(); cell < a.cells; cell += WARP)
        own += expf(scores[cell * a.columns] - top);
    const float sum = (float)sum_over_warp(own);
    for (int cell = lane_index(); cell < a.cells; cell += WARP)
        weights[cell * a.glimpses] = expf(scores[cell * a.columns] - top) / sum;
}

/* The grid has a glimpse for its x. */
template <class Runs>
__global__ void sum_cells(Runs runs, nhwc_grid grid, attention a, const float *weights,
                          const void *x, void *out)
{
    const unsigned index = thread_index();
    if (index >= grid.count) return;
    const nhwc_place at = grid.place(index);
    floats<Runs::LENGTH> sums = {};
    for (int row = at.n * a.cells; row < (at.n + 1) * a.cells; row++)
        add_run(sums, weights[row * a.glimpses + at.x],
                runs.load(x, row * grid.runs.value + at.run));
    runs.store(out, index, sums);
}

/* A warp for each weight, whose gradient is the dot product of a row of x and a row of dy. */
template <class Runs>
__global__ void __launch_bounds__(LIST_THREADS)
    weight_slopes(Runs runs, int row_runs, attention a, const void *x, const void *dy,
                  float *slopes)
{
    const int weight = (int)warp_in_grid(), row = weight / a.glimpses, map = row / a.cells;
    if (map >= a.maps) return;
    const int dy_row = map * a.glimpses + weight % a.glimpses;
    float own = 0;
    for (int run = lane_index(); run < row_runs; run += WARP) {
        const floats<Runs::LENGTH> values = runs.load(x, row * row_runs + run);
        const floats<Runs::LENGTH> by = runs.load(dy, dy_row * row_runs + run);
        for (int i = 0; i < Runs::LENGTH; i++)
            own = fmaf(values.at[i], by.at[i], own);
    }
    own = sum_over_warp(own);
    if (lane_index() == 0) slopes[weight] = own;
}

/* A warp for each column of each map. */
__global__ void __launch_bounds__(LIST_THREADS)
    score_slopes(attention a, const float *weights, const float *slopes, mt_dtype dtype, void *out)
{
    const int map = (int)warp_in_grid() / a.columns, column = (int)warp_in_grid() % a.columns;
    if (map >= a.maps) return;
    const int first = map * a.cells + lane_index(), end = (map + 1) * a.cells;
    const bool used = column < a.glimpses;
    double own = 0;
    for (int row = first; row < end && used; row += WARP)
        own += (double)weights[row * a.glimpses + column] * slopes[row * a.glimpses + column];
    const float mean = (float)sum_over_warp(own);
    for (int row = first; row < end; row += WARP) {
        const int at = row * a.glimpses + column;
        store_element(out, dtype, row * a.columns + column,
                      used ? weights[at] * (slopes[at] - mean) : 0);
    }
}

attention attention_of(const mt_op *op, mt_tensor scores)
{
    return {scores.n, scores.h * scores.w, op->attend.glimpses, scores.c};
}

} // namespace

void mt_cuda_multiply(const mt_cuda_call *call)
{
    const mt_tensor out = call->op->out[0];
    const void *x = call->in[MT_MULTIPLY_X], *factors = call->in[MT_MULTIPLY_FACTORS];
    with_runs(out.dtype, out.c, vector_aligned(x, factors, call->out[0]), [&](auto runs) {
        const nhwc_grid grid = grid_of(out, out.c / runs.LENGTH);
        MT_LAUNCH_EACH(multiply_cells<decltype(runs)>, grid.count, call->stream, runs, grid, x,
                       factors, call->out[0]);
    });
}

void mt_cuda_multiply_grad(const mt_cuda_call *call)
{
    const mt_tensor maps = call->op->in[MT_GRAD_DY];
    const void *dy = call->in[MT_GRAD_DY], *x = call->in[MT_GRAD_FORWARD];
    with_short_runs(maps.dtype, maps.c, vector_aligned(dy, x, call->out[0]), [&](auto runs) {
        const int row_runs = maps.c / runs.LENGTH;
        const unsigned count = (unsigned)(maps.n * row_runs);
        MT_LAUNCH_EACH(sum_products<decltype(runs)>, count, call->stream, runs, count,
                       divisor_of(row_runs), maps.h * maps.w, dy, x, call->out[0]);
    });
}

void mt_cuda_attend(const mt_cuda_call *call)
{
    const attention a = attention_of(call->op, call->op->in[MT_ATTEND_SCORES]);
    const mt_tensor maps = call->op->in[MT_ATTEND_X];
    const void *x = call->in[MT_ATTEND_X];
    float *weights = (float *)call->out[MT_ATTEND_OUT_WEIGHTS];
    void *out = call->out[MT_ATTEND_OUT_GLIMPSES];
    MT_LAUNCH(softmax_over_cells, blocks_for((size_t)a.maps * a.glimpses, LIST_WARPS), LIST_THREADS,
              call->stream, a, (const float *)call->in[MT_ATTEND_SCORES], weights);
    with_runs(maps.dtype, maps.c, vector_aligned(x, out), [&](auto runs) {
        const nhwc_grid grid = grid_of(a.maps, 1, a.glimpses, maps.c / runs.LENGTH);
        MT_LAUNCH_EACH(sum_cells<decltype(runs)>, grid.count, call->stream, runs, grid, a, weights,
                       x, out);
    });
}

size_t mt_cuda_attend_grad_workspace(const mt_op *op)
{
    return mt_tensor_bytes(op->in[MT_ATTEND_WEIGHTS]);
}

void mt_cuda_attend_grad(const mt_cuda_call *call)
{
    const attention a = attention_of(call->op, call->op->out[0]);
    const mt_tensor maps = call->op->in[MT_ATTEND_X];
    const void *x = call->in[MT_ATTEND_X], *dy = call->in[MT_ATTEND_DY];
    float *slopes = (float *)call->workspace;
    with_runs(maps.dtype, maps.c, vector_aligned(x, dy), [&](auto runs) {
        MT_LAUNCH(weight_slopes<decltype(runs)>, blocks_for(mt_rows(maps) * a.glimpses, LIST_WARPS),
                  LIST_THREADS, call->stream, runs, maps.c / runs.LENGTH, a, x, dy, slopes);
    });
    MT_LAUNCH(score_slopes, blocks_for((size_t)a.maps * a.columns, LIST_WARPS), LIST_THREADS,
              call->stream, a, (const float *)call->in[MT_ATTEND_WEIGHTS], slopes, maps.dtype,
              call->out[0]);
}
