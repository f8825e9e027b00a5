/* Sums over all positions of each channel: bias gradients, and batch norm in both directions.
 *
 * The rows are dealt to slices, whose number depends on the shape alone. One kernel sums each
 * slice and a second sums the slices; for batch norm a third then applies an affine map. */
#include "kernels/elements.cuh"
#include "kernels/places.cuh"
#include "math/dense.h"

namespace
{

/* A block is ROW_LANES rows of COLUMNS runs, which as vectors make a cache line. */
constexpr int COLUMNS = 8, ROW_LANES = 32, THREADS = COLUMNS * ROW_LANES;
constexpr int LONGEST_RUN = 8;
constexpr int ROWS_IN_FLIGHT = 4; /* for each thread */

/* Two arrays of the same shape. `other` may be absent. */
struct operands {
    const void *x, *other;
    mt_dtype dtype;
    unsigned rows, channels;
};

/* With u = x - centre, and v = other (gated) or else u: the sums of v and of u * v, as
 * [slices,channels]. The centre is `mean`; or else zero, if there is no place for products; or else
 * `centre_of`. */
struct slice_sums {
    float *sums, *products;
    const float *mean;
    int slices;
};

/* out = leaky((x - mean) * x_gain + offset) + other (gated) * other_gain, for each channel. */
struct affine_map {
    const float *mean;
    float *x_gain, *other_gain, *offset;
};

/* The leaky ReLU that follows a norm, for a gradient to go back through. Absent without `beta`. */
struct leaky_gate {
    const float *gamma, *beta, *inverse_spread;
    float leak;
};

/* The padding spreads the reads of `block_total` over the banks. */
using block_table = float[2 * LONGEST_RUN][THREADS + COLUMNS];

__device__ __forceinline__ block_table &shared_table()
{
    __shared__ block_table table;
    return table;
}

__device__ __forceinline__ float block_total(int entry, unsigned column)
{
    float total = 0;
    for (int lane = 0; lane < ROW_LANES; lane++)
        total += shared_table()[entry][lane * COLUMNS + column];
    return total;
}

__device__ __forceinline__ unsigned own_column()
{
    return blockIdx.x * COLUMNS + threadIdx.x % COLUMNS;
}

/* A gate's numbers for this thread's run. It finds the side of zero as the forward pass and the
 * CPU do, so with no fused product. */
template <int N> struct own_gate {
    floats<N> gain, beta;
    float leak;

    __device__ __forceinline__ explicit own_gate(const leaky_gate &gate)
        : gain(), beta(), leak(gate.beta ? gate.leak : 1)
    {
        if (!gate.beta) return;
        for (int i = 0; i < N; i++) {
            const unsigned c = own_column() * N + i;
            gain.at[i] = gate.gamma[c] * gate.inverse_spread[c];
            beta.at[i] = gate.beta[c];
        }
    }

    __device__ __forceinline__ float slope(int i, float centred) const
    {
        return mt_leaky_slope(centred * gain.at[i] + beta.at[i], leak);
    }
};

/* Calls `visit` with the index, x and other (or zeros) of this thread's run in each of its rows. */
template <class Runs, class Visit>
__device__ __forceinline__ void for_own_rows(Runs runs, const operands &in, Visit visit)
{
    const unsigned row_runs = in.channels / Runs::LENGTH, step = gridDim.y * ROW_LANES;
#pragma unroll 1
    for (unsigned first = blockIdx.y * ROW_LANES + threadIdx.x / COLUMNS; first < in.rows;
         first += ROWS_IN_FLIGHT * step) {
        typename Runs::stored x[ROWS_IN_FLIGHT] = {}, other[ROWS_IN_FLIGHT] = {};
#pragma unroll
        for (int i = 0; i < ROWS_IN_FLIGHT; i++) {
            const unsigned row = first + i * step, index = row * row_runs + own_column();
            if (row < in.rows) x[i] = runs.fetch(in.x, index);
            if (row < in.rows && in.other) other[i] = runs.fetch(in.other, index);
        }
#pragma unroll
        for (int i = 0; i < ROWS_IN_FLIGHT; i++) {
            const unsigned row = first + i * step, index = row * row_runs + own_column();
            if (row < in.rows) visit(index, runs.widen(x[i]), runs.widen(other[i]));
        }
    }
}

/* The mean of four rows. Measuring from there keeps the variance from cancelling against a large
 * mean, in one pass and in fp32. */
template <class Runs>
__device__ __forceinline__ floats<Runs::LENGTH> centre_of(Runs runs, const operands &in)
{
    floats<Runs::LENGTH> centre = {};
#pragma unroll
    for (unsigned i = 1; i <= 4; i++)
        add_run(centre, 0.25F,
                runs.load(in.x, in.rows / 5 * i * (in.channels / Runs::LENGTH) + own_column()));
    return centre;
}

template <class Runs>
__global__ void __launch_bounds__(THREADS)
    sum_slices(Runs runs, operands in, leaky_gate gate, slice_sums out)
{
    constexpr int N = Runs::LENGTH;
    const bool inside = own_column() * N < in.channels;
    floats<N> centre = {}, sums = {}, products = {};
    if (inside) {
        if (out.mean)
            centre = ((const floats<N> *)out.mean)[own_column()];
        else if (out.products)
            centre = centre_of(runs, in);
        const own_gate<N> own(gate);
        for_own_rows(runs, in, [&](unsigned, floats<N> x, floats<N> other) {
            for (int i = 0; i < N; i++) {
                const float u = x.at[i] - centre.at[i];
                const float v = in.other ? other.at[i] * own.slope(i, u) : u;
                sums.at[i] += v;
                products.at[i] = fmaf(u, v, products.at[i]);
            }
        });
    }
    for (int i = 0; i < N; i++) {
        shared_table()[i][threadIdx.x] = sums.at[i];
        shared_table()[N + i][threadIdx.x] = products.at[i];
    }
    __syncthreads();

    const int entry = (int)threadIdx.x / COLUMNS;
    float *to = entry < N ? out.sums : out.products;
    if (inside && entry < 2 * N && to)
        to[blockIdx.y * in.channels + own_column() * N + entry % N] =
            block_total(entry, threadIdx.x % COLUMNS);
}

/* For a whole block. True in one thread of each channel, which gets the totals over all slices. */
__device__ __forceinline__ bool total_slices(const slice_sums &in, unsigned channels, float &sum,
                                             float &product)
{
    const unsigned channel = own_column();
    sum = product = 0;
    if (channel < channels)
#pragma unroll 4
        for (int slice = (int)threadIdx.x / COLUMNS; slice < in.slices; slice += ROW_LANES) {
            sum += in.sums[slice * channels + channel];
            if (in.products) product += in.products[slice * channels + channel];
        }
    shared_table()[0][threadIdx.x] = sum;
    shared_table()[1][threadIdx.x] = product;
    __syncthreads();
    if (threadIdx.x >= COLUMNS || channel >= channels) return false;
    sum = block_total(0, threadIdx.x);
    product = block_total(1, threadIdx.x);
    return true;
}

__global__ void total_sums(slice_sums partial, unsigned channels, float *sums)
{
    float sum, product;
    if (total_slices(partial, channels, sum, product)) sums[own_column()] = sum;
}

__global__ void total_statistics(operands in, slice_sums partial, affine_map map, float eps,
                                 const float *gamma, const float *beta, float *mean,
                                 float *variance, float *inverse_spread)
{
    float sum, squares;
    if (!total_slices(partial, in.channels, sum, squares)) return;
    const unsigned c = own_column();
    const float rows = (float)in.rows, shift = sum / rows;
    const float deviation = mt_at_least(fmaf(-sum, shift, squares), 0);
    const float inverse = 1 / sqrtf(deviation / rows + eps);
    mean[c] = centre_of(any_runs<1>{in.dtype}, in).at[0] + shift;
    variance[c] = in.rows > 1 ? deviation / (rows - 1) : 0;
    inverse_spread[c] = inverse;
    map.x_gain[c] = gamma[c] * inverse;
    map.other_gain[c] = 1;
    map.offset[c] = beta[c];
}

__global__ void total_gradients(operands in, slice_sums partial, affine_map map, const float *gamma,
                                const float *inverse_spread, float *dgamma, float *dbeta)
{
    float sum, product;
    if (!total_slices(partial, in.channels, sum, product)) return;
    const unsigned c = own_column();
    const float rows = (float)in.rows, inverse = inverse_spread[c], gain = gamma[c] * inverse;
    dgamma[c] = product * inverse;
    dbeta[c] = sum;
    map.x_gain[c] = -(product * inverse * inverse / rows) * gain;
    map.other_gain[c] = gain;
    map.offset[c] = -(sum / rows) * gain;
}

template <class Runs>
__global__ void __launch_bounds__(THREADS)
    apply_map(Runs runs, operands in, affine_map map, leaky_gate gate, float leak, float lowest,
              void *out)
{
    using run = floats<Runs::LENGTH>;
    const unsigned column = own_column();
    if (column * Runs::LENGTH >= in.channels) return;
    const run mean = ((const run *)map.mean)[column], offset = ((const run *)map.offset)[column];
    const run x_gain = ((const run *)map.x_gain)[column];
    const run other_gain = ((const run *)map.other_gain)[column];
    const own_gate<Runs::LENGTH> own(gate);
    for_own_rows(runs, in, [&](unsigned index, run x, run other) {
        for (int i = 0; i < Runs::LENGTH; i++) {
            const float centred = x.at[i] - mean.at[i];
            const float moved = centred * x_gain.at[i] + offset.at[i];
            const float gated = other.at[i] * own.slope(i, centred);
            x.at[i] =
                mt_at_least(moved * mt_leaky_slope(moved, leak) + gated * other_gain.at[i], lowest);
        }
        runs.store(out, index, x);
    });
}

/* Enough blocks for the largest cards, but no thread with very few rows. */
int slice_count(mt_tensor tensor)
{
    constexpr int BLOCKS = 1024, MOST = 512, LEAST_ROWS = 2 * ROWS_IN_FLIGHT * ROW_LANES;
    const int across = (int)blocks_for(mt_max_int(tensor.c, 1), COLUMNS * LONGEST_RUN);
    const int wanted = mt_min_int(BLOCKS / across, (int)blocks_for(mt_rows(tensor), LEAST_ROWS));
    return mt_max_int(mt_min_int(wanted, MOST), 1);
}

size_t slice_floats(mt_tensor tensor)
{
    return (size_t)slice_count(tensor) * (size_t)tensor.c;
}

dim3 blocks_across(unsigned runs, int slices = 1)
{
    return dim3(blocks_for(runs, COLUMNS), slices);
}

operands operands_of(mt_tensor tensor, const void *x, const void *other)
{
    return {x, other, tensor.dtype, (unsigned)mt_rows(tensor), (unsigned)tensor.c};
}

void launch_slices(const operands &in, const leaky_gate &gate, const slice_sums &out,
                   cudaStream_t stream)
{
    with_runs(in.dtype, in.channels, vector_aligned(in.x, in.other, out.mean), [&](auto runs) {
        MT_LAUNCH(sum_slices<decltype(runs)>, blocks_across(in.channels / runs.LENGTH, out.slices),
                  THREADS, stream, runs, in, gate, out);
    });
}

/* Batch norm's workspace: the map, then the slices. */
struct norm_room {
    affine_map map;
    slice_sums partial;
};

norm_room room_of(const mt_cuda_call *call, const void *mean)
{
    const mt_tensor x = call->op->out[0];
    float *map = (float *)call->workspace, *sums = map + 3 * (size_t)x.c;
    return {{(const float *)mean, map, map + x.c, map + 2 * (size_t)x.c},
            {sums, sums + slice_floats(x), nullptr, slice_count(x)}};
}

void launch_map(const mt_cuda_call *call, const operands &in, const norm_room &room,
                const leaky_gate &gate, float leak, float lowest)
{
    const bool aligned =
        vector_aligned(in.x, in.other, room.map.mean, call->workspace, call->out[0]);
    with_runs(in.dtype, in.channels, aligned, [&](auto runs) {
        MT_LAUNCH(apply_map<decltype(runs)>,
                  blocks_across(in.channels / runs.LENGTH, room.partial.slices), THREADS,
                  call->stream, runs, in, room.map, gate, leak, lowest, call->out[0]);
    });
}

} // namespace

size_t mt_cuda_channel_sums_workspace(mt_tensor tensor)
{
    return slice_floats(tensor) * sizeof(float);
}

void mt_cuda_channel_sums(mt_tensor tensor, const void *x, float *sums, void *workspace,
                          cudaStream_t stream)
{
    const int slices = slice_count(tensor);
    const slice_sums partial = {slices > 1 ? (float *)workspace : sums, nullptr, nullptr, slices};
    launch_slices(operands_of(tensor, x, nullptr), {}, partial, stream);
    if (slices > 1)
        MT_LAUNCH(total_sums, blocks_across(tensor.c), THREADS, stream, partial, (unsigned)tensor.c,
                  sums);
}

size_t mt_cuda_bias_grad_workspace(const mt_op *op)
{
    return mt_cuda_channel_sums_workspace(op->in[MT_GRAD_DY]);
}

void mt_cuda_bias_grad(const mt_cuda_call *call)
{
    mt_cuda_channel_sums(call->op->in[MT_GRAD_DY], call->in[MT_GRAD_DY], (float *)call->out[0],
                         call->workspace, call->stream);
}

size_t mt_cuda_batch_norm_workspace(const mt_op *op)
{
    return (3 * (size_t)op->out[0].c + 2 * slice_floats(op->out[0])) * sizeof(float);
}

void mt_cuda_batch_norm(const mt_cuda_call *call)
{
    const norm_room room = room_of(call, call->out[MT_NORM_OUT_MEAN]);
    operands in = operands_of(call->op->out[0], call->in[MT_NORM_X], nullptr);
    launch_slices(in, {}, room.partial, call->stream);
    MT_LAUNCH(total_statistics, blocks_across(in.channels), THREADS, call->stream, in, room.partial,
              room.map, call->op->norm.eps, (const float *)call->in[MT_NORM_GAMMA],
              (const float *)call->in[MT_NORM_BETA], (float *)call->out[MT_NORM_OUT_MEAN],
              (float *)call->out[MT_NORM_OUT_VARIANCE],
              (float *)call->out[MT_NORM_OUT_INVERSE_SPREAD]);
    in.other = call->in[MT_NORM_ADDEND];
    const mt_norm_attributes norm = call->op->norm;
    launch_map(call, in, room, {}, norm.leak != 0 ? norm.leak : 1, norm.relu ? 0 : -INFINITY);
}

void mt_cuda_batch_norm_grad(const mt_cuda_call *call)
{
    norm_room room = room_of(call, call->in[MT_NORM_GRAD_MEAN]);
    room.partial.mean = room.map.mean;
    const operands in =
        operands_of(call->op->out[0], call->in[MT_NORM_GRAD_X], call->in[MT_NORM_GRAD_DY]);
    const float leak = call->op->norm.leak;
    const leaky_gate gate = {(const float *)call->in[MT_NORM_GRAD_GAMMA],
                             leak != 0 ? (const float *)call->in[MT_NORM_GRAD_BETA] : nullptr,
                             (const float *)call->in[MT_NORM_GRAD_INVERSE_SPREAD], leak};
    launch_slices(in, gate, room.partial, call->stream);
    MT_LAUNCH(total_gradients, blocks_across(in.channels), THREADS, call->stream, in, room.partial,
              room.map, gate.gamma, gate.inverse_spread, (float *)call->out[MT_NORM_GRAD_OUT_GAMMA],
              (float *)call->out[MT_NORM_GRAD_OUT_BETA]);
    launch_map(call, in, room, gate, 1, -INFINITY);
}
