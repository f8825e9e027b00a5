/* Max pooling and nearest upsampling. */
#include "kernels/elements.cuh"
#include "kernels/places.cuh"

namespace
{

struct pool_job {
    nhwc_grid grid; /* of the op's output */
    mt_tensor x, pooled;
    int size, pad;
    divisor stride;
    const void *input;
};

template <int N> struct window_maxima {
    floats<N> values;
    int cells[N]; /* y * width + x */
};

template <class Runs>
__device__ __forceinline__ window_maxima<Runs::LENGTH> maxima_of(Runs runs, const pool_job &job,
                                                                 nhwc_place window)
{
    const int top = window.y * (int)job.stride.value - job.pad;
    const int left = window.x * (int)job.stride.value - job.pad;
    const int end_y = min(top + job.size, job.x.h), end_x = min(left + job.size, job.x.w);
    window_maxima<Runs::LENGTH> best;
    for (int i = 0; i < Runs::LENGTH; i++) {
        best.values.at[i] = -INFINITY;
        best.cells[i] = max(top, 0) * job.x.w + max(left, 0);
    }
    for (int y = max(top, 0); y < end_y; y++)
#pragma unroll 1
        for (int x = max(left, 0); x < end_x; x++) {
            const floats<Runs::LENGTH> values =
                runs.load(job.input, run_at({window.n, y, x, window.run}, job.x.h, job.x.w,
                                            job.grid.runs.value));
            for (int i = 0; i < Runs::LENGTH; i++) {
                const float value = values.at[i];
                const bool wins = value > best.values.at[i] || value != value;
                best.values.at[i] = wins ? value : best.values.at[i];
                best.cells[i] = wins ? y * job.x.w + x : best.cells[i];
            }
        }
    return best;
}

template <class Runs> __global__ void pool_windows(Runs runs, pool_job job, void *out)
{
    const unsigned index = thread_index();
    if (index >= job.grid.count) return;
    runs.store(out, index, maxima_of(runs, job, job.grid.place(index)).values);
}

/* The windows along one axis that hold a cell: from `x` to before `y`. */
__device__ __forceinline__ int2 windows_over(const pool_job &job, int cell, int windows)
{
    const int padded = cell + job.pad;
    const int first = padded < job.size ? 0 : (int)job.stride.quotient(padded - job.size) + 1;
    return {first, min((int)job.stride.quotient(padded) + 1, windows)};
}

/* Windows overlap, so each cell asks those over it whether it is their maximum. */
template <class Runs>
__global__ void gather_pool_gradient(Runs runs, pool_job job, const void *dy, void *dx)
{
    const unsigned index = thread_index();
    if (index >= job.grid.count) return;
    const nhwc_place at = job.grid.place(index);
    const int2 rows = windows_over(job, at.y, job.pooled.h);
    const int2 columns = windows_over(job, at.x, job.pooled.w);
    floats<Runs::LENGTH> sum = {};
    for (int y = rows.x; y < rows.y; y++)
        for (int x = columns.x; x < columns.y; x++) {
            const nhwc_place window = {at.n, y, x, at.run};
            const typename Runs::stored stored =
                runs.fetch(dy, run_at(window, job.pooled.h, job.pooled.w, job.grid.runs.value));
            const window_maxima<Runs::LENGTH> best = maxima_of(runs, job, window);
            const floats<Runs::LENGTH> gradient = runs.widen(stored);
            for (int i = 0; i < Runs::LENGTH; i++)
                if (best.cells[i] == at.y * job.x.w + at.x) sum.at[i] += gradient.at[i];
        }
    runs.store(dx, index, sum);
}

/* One of the four runs, numbered by rows, that a run of the small map becomes. */
__device__ __forceinline__ unsigned doubled(const nhwc_grid &small, unsigned index, int corner)
{
    const nhwc_place at = small.place(index);
    return run_at({at.n, 2 * at.y + corner / 2, 2 * at.x + corner % 2, at.run},
                  2 * small.height.value, 2 * small.width.value, small.runs.value);
}

template <class Piece> __global__ void double_map(nhwc_grid small, const Piece *x, Piece *out)
{
    const unsigned index = thread_index();
    if (index >= small.count) return;
    const Piece piece = x[index];
    for (int corner = 0; corner < 4; corner++)
        out[doubled(small, index, corner)] = piece;
}

template <class Runs>
__global__ void sum_corners(Runs runs, nhwc_grid small, const void *dy, void *dx)
{
    const unsigned index = thread_index();
    if (index >= small.count) return;
    floats<Runs::LENGTH> sum = {};
#pragma unroll
    for (int corner = 0; corner < 4; corner++)
        add_run(sum, runs.load(dy, doubled(small, index, corner)));
    runs.store(dx, index, sum);
}

pool_job pool_job_of(const mt_op *op, mt_tensor x, mt_tensor pooled, const void *input, int runs)
{
    const mt_pool_attributes pool = op->pool;
    const nhwc_grid grid = grid_of(op->out[0], runs);
    return {grid, x, pooled, pool.size, pool.pad, divisor_of(pool.stride), input};
}

} // namespace

void mt_cuda_max_pool(const mt_cuda_call *call)
{
    const mt_tensor x = call->op->in[0];
    with_runs(x.dtype, x.c, vector_aligned(call->in[0], call->out[0]), [&](auto runs) {
        const pool_job job =
            pool_job_of(call->op, x, call->op->out[0], call->in[0], x.c / runs.LENGTH);
        MT_LAUNCH_EACH(pool_windows<decltype(runs)>, job.grid.count, call->stream, runs, job,
                       call->out[0]);
    });
}

void mt_cuda_max_pool_grad(const mt_cuda_call *call)
{
    const mt_tensor x = call->op->out[0];
    const void *dy = call->in[MT_GRAD_DY], *input = call->in[MT_GRAD_FORWARD];
    with_runs(x.dtype, x.c, vector_aligned(dy, input, call->out[0]), [&](auto runs) {
        const pool_job job =
            pool_job_of(call->op, x, call->op->in[MT_GRAD_DY], input, x.c / runs.LENGTH);
        MT_LAUNCH_EACH(gather_pool_gradient<decltype(runs)>, job.grid.count, call->stream, runs,
                       job, dy, call->out[0]);
    });
}

void mt_cuda_upsample(const mt_cuda_call *call)
{
    const mt_tensor x = call->op->in[0];
    with_pieces(x, vector_aligned(call->in[0], call->out[0]), [&](auto piece, int pieces) {
        using Piece = decltype(piece);
        const nhwc_grid small = grid_of(x, pieces);
        MT_LAUNCH_EACH(double_map<Piece>, small.count, call->stream, small,
                       (const Piece *)call->in[0], (Piece *)call->out[0]);
    });
}

void mt_cuda_upsample_grad(const mt_cuda_call *call)
{
    const mt_tensor dx = call->op->out[0];
    const void *dy = call->in[MT_GRAD_DY];
    with_runs(dx.dtype, dx.c, vector_aligned(dy, call->out[0]), [&](auto runs) {
        const nhwc_grid small = grid_of(dx, dx.c / runs.LENGTH);
        MT_LAUNCH_EACH(sum_corners<decltype(runs)>, small.count, call->stream, runs, small, dy,
                       call->out[0]);
    });
}
