/* Max and average pooling, and upsampling. */
#include "kernels/maxima.cuh"
#include "math/dense.h"

namespace
{

struct pool_job {
    nhwc_grid grid; /* of the op's output */
    mt_tensor x, pooled;
    int size, pad;
    divisor stride;
    const void *input;
};

template <class Runs>
__device__ __forceinline__ window_maxima<Runs::LENGTH> maxima_of(Runs runs, const pool_job &job,
                                                                 nhwc_place window)
{
    const int top = window.y * (int)job.stride.value - job.pad;
    const int left = window.x * (int)job.stride.value - job.pad;
    const unsigned cell_runs = job.grid.runs.value;
    return find_maxima(runs, job.input,
                       run_at({window.n, 0, 0, window.run}, job.x.h, job.x.w, cell_runs), job.x.w,
                       cell_runs, mt_cells_within(top, top + job.size, job.x.h),
                       mt_cells_within(left, left + job.size, job.x.w));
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
                if (best.cells.at[i] == at.y * job.x.w + at.x) sum.at[i] += gradient.at[i];
        }
    runs.store(dx, index, sum);
}

/* The maps are those of RoIs: many, and small enough for a thread to sum a run of one. */
template <class Runs>
__global__ void average_maps(Runs runs, nhwc_grid means, int cells, const void *x, void *out)
{
    const unsigned index = thread_index();
    if (index >= means.count) return;
    const unsigned first = run_at(means.place(index), cells, 1, means.runs.value);
    floats<Runs::LENGTH> sum = {};
#pragma unroll 4
    for (int cell = 0; cell < cells; cell++)
        add_run(sum, runs.load(x, first + cell * means.runs.value));
    for (float &value : sum.at)
        value /= (float)cells;
    runs.store(out, index, sum);
}

template <class Runs>
__global__ void share_gradient(Runs runs, nhwc_grid grid, const void *dy, void *dx)
{
    const unsigned index = thread_index();
    if (index >= grid.count) return;
    const nhwc_place at = grid.place(index);
    floats<Runs::LENGTH> share = runs.load(dy, at.n * grid.runs.value + at.run);
    for (float &value : share.at)
        value /= (float)(grid.height.value * grid.width.value);
    runs.store(dx, index, share);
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

/* Either pass gathers, for a cell of its output, from the linked cells of `in`. */
template <class Runs>
__global__ void gather_links(Runs runs, nhwc_grid grid, bool coarse, mt_tensor shape,
                             const void *in, const void *addend, void *out)
{
    const unsigned index = thread_index();
    if (index >= grid.count) return;
    const nhwc_place at = grid.place(index);
    const mt_cell_range down = mt_bilinear_links(at.y, coarse, shape.h);
    const mt_cell_range across = mt_bilinear_links(at.x, coarse, shape.w);
    floats<Runs::LENGTH> sum = {};
    if (addend) sum = runs.load(addend, index);
    for (int y = down.begin; y < down.end; y++)
        for (int x = across.begin; x < across.end; x++)
            add_run(sum, mt_bilinear_share(at.y, y, coarse) * mt_bilinear_share(at.x, x, coarse),
                    runs.load(in, run_at({at.n, y, x, at.run}, shape.h, shape.w, grid.runs.value)));
    runs.store(out, index, sum);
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

void mt_cuda_average_pool(const mt_cuda_call *call)
{
    const mt_tensor x = call->op->in[0];
    with_runs(x.dtype, x.c, vector_aligned(call->in[0], call->out[0]), [&](auto runs) {
        const nhwc_grid means = grid_of(call->op->out[0], x.c / runs.LENGTH);
        MT_LAUNCH_EACH(average_maps<decltype(runs)>, means.count, call->stream, runs, means,
                       x.h * x.w, call->in[0], call->out[0]);
    });
}

void mt_cuda_average_pool_grad(const mt_cuda_call *call)
{
    const mt_tensor dx = call->op->out[0];
    const void *dy = call->in[MT_GRAD_DY];
    with_runs(dx.dtype, dx.c, vector_aligned(dy, call->out[0]), [&](auto runs) {
        const nhwc_grid grid = grid_of(dx, dx.c / runs.LENGTH);
        MT_LAUNCH_EACH(share_gradient<decltype(runs)>, grid.count, call->stream, runs, grid, dy,
                       call->out[0]);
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

void mt_cuda_bilinear(const mt_cuda_call *call)
{
    const mt_tensor out = call->op->out[0];
    const void *in = call->in[0], *addend = call->in[MT_BILINEAR_ADDEND];
    with_runs(out.dtype, out.c, vector_aligned(in, addend, call->out[0]), [&](auto runs) {
        const nhwc_grid grid = grid_of(out, out.c / runs.LENGTH);
        MT_LAUNCH_EACH(gather_links<decltype(runs)>, grid.count, call->stream, runs, grid,
                       call->op->kind == MT_OP_BILINEAR_GRAD, call->op->in[0], in, addend,
                       call->out[0]);
    });
}
