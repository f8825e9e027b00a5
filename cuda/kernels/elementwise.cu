/* Ops that treat each number alone. A thread loads its run before it stores it, so all that may
 * work in place do. */
#include "kernels/elements.cuh"
#include "kernels/lists.cuh"
#include "kernels/places.cuh"
#include "math/batch_layout.h"
#include "math/dense.h"
#include "math/gates.h"

namespace
{

template <class Runs>
__global__ void normalize_pixels(Runs runs, nhwc_grid grid, mt_normalize_attributes colours,
                                 const uint16_t *pixels, const mt_image_info *infos, void *out)
{
    const unsigned index = thread_index();
    if (index >= grid.count) return;
    const nhwc_place at = grid.place(index);
    floats<Runs::LENGTH> values = {};
    if (at.y < infos[at.n].height && at.x < infos[at.n].width) {
        const uint16_t *pixel = pixels + (size_t)grid.runs.quotient(index) * 3;
        for (int c = 0; c < 3; c++)
            if (c / Runs::LENGTH == at.run)
                values.at[c % Runs::LENGTH] =
                    ((float)pixel[colours.bgr ? 2 - c : c] / (float)MT_PIXEL_WHITE -
                     colours.mean[c]) /
                    colours.std[c];
    }
    runs.store(out, index, values);
}

template <class Runs>
__global__ void convert_rows(Runs runs, unsigned count, divisor row_runs, int given_runs,
                             const float *x, void *out)
{
    const unsigned index = thread_index();
    if (index >= count) return;
    unsigned row = index;
    const int run = row_runs.split(row);
    floats<Runs::LENGTH> values = {};
    if (run < given_runs) values = ((const floats<Runs::LENGTH> *)x)[row * given_runs + run];
    runs.store(out, index, values);
}

struct fold_part {
    const float *weights, *biases;
    int rows;
};

struct fold_job {
    nhwc_grid grid; /* of the filter */
    fold_part first, second;
    int weight_runs;
    const float *gamma, *beta, *mean, *variance;
    float eps;
    void *filter;
    float *bias, *scale;
};

template <class Runs> __global__ void fold_filter(Runs runs, fold_job job)
{
    const unsigned index = thread_index();
    if (index >= job.grid.count) return;
    nhwc_place at = job.grid.place(index);
    const int row = at.n;
    const fold_part part = row < job.first.rows ? job.first : job.second;
    if (row >= job.first.rows) at.n -= job.first.rows;
    const bool padding = at.n >= part.rows, normed = job.gamma && !padding;
    const float scale = normed ? job.gamma[at.n] / sqrtf(job.variance[at.n] + job.eps) : 1;

    floats<Runs::LENGTH> values = {};
    if (!padding && at.run < job.weight_runs) {
        values = ((const floats<Runs::LENGTH> *)part.weights)[run_at(
            at, job.grid.height.value, job.grid.width.value, job.weight_runs)];
        for (float &value : values.at)
            value *= scale;
    }
    runs.store(job.filter, index, values);

    if (at.y != 0 || at.x != 0 || at.run != 0) return;
    job.scale[row] = scale;
    if (normed)
        job.bias[row] = job.beta[at.n] - job.mean[at.n] * scale;
    else
        job.bias[row] = part.biases && !padding ? part.biases[at.n] : 0;
}

template <class Runs>
__global__ void finish_runs(Runs in, Runs out, unsigned count, divisor bias_runs,
                            mt_cuda_epilogue job)
{
    const unsigned index = thread_index();
    if (index >= count) return;
    const typename Runs::stored x = in.fetch(job.x, index);
    typename Runs::stored addend = {};
    if (job.addend) addend = out.fetch(job.addend, index);

    floats<Runs::LENGTH> values = in.widen(x);
    if (job.bias) {
        unsigned row = index;
        add_run(values, ((const floats<Runs::LENGTH> *)job.bias)[bias_runs.split(row)]);
    }
    if (job.addend) add_run(values, out.widen(addend));
    if (job.relu)
        for (float &value : values.at)
            value = mt_at_least(value, 0);
    out.store(job.out, index, values);
}

template <class Runs>
__global__ void mask_gradient(Runs runs, unsigned count, const void *dy, const void *y, void *dx)
{
    const unsigned index = thread_index();
    if (index >= count) return;
    floats<Runs::LENGTH> gradient = runs.load(dy, index);
    const floats<Runs::LENGTH> result = runs.load(y, index);
    for (int i = 0; i < Runs::LENGTH; i++)
        gradient.at[i] = result.at[i] > 0 ? gradient.at[i] : 0;
    runs.store(dx, index, gradient);
}

/* out = values * (the leaky ReLU's slope at x) + addend: either pass, as `values` may be x. */
template <class Runs>
__global__ void apply_slopes(Runs runs, unsigned count, float leak, const void *values,
                             const void *x, const void *addend, void *out)
{
    const unsigned index = thread_index();
    if (index >= count) return;
    floats<Runs::LENGTH> result = runs.load(values, index);
    const floats<Runs::LENGTH> inputs = x == values ? result : runs.load(x, index);
    for (int i = 0; i < Runs::LENGTH; i++)
        result.at[i] *= mt_leaky_slope(inputs.at[i], leak);
    if (addend) add_run(result, runs.load(addend, index));
    runs.store(out, index, result);
}

void launch_slopes(const mt_cuda_call *call, const void *x, const void *addend)
{
    const mt_tensor out = call->op->out[0];
    const bool aligned = vector_aligned(call->in[0], x, addend, call->out[0]);
    with_runs(out.dtype, mt_elements(out), aligned, [&](auto runs) {
        const unsigned count = (unsigned)(mt_elements(out) / runs.LENGTH);
        MT_LAUNCH_EACH(apply_slopes<decltype(runs)>, count, call->stream, runs, count,
                       call->op->leaky.leak, call->in[0], x, addend, call->out[0]);
    });
}

/* With `y`, the gradient. */
template <class Runs>
__global__ void apply_tanh(Runs runs, unsigned count, const void *in, const void *y, void *out)
{
    const unsigned index = thread_index();
    if (index >= count) return;
    floats<Runs::LENGTH> values = runs.load(in, index);
    if (y) {
        const floats<Runs::LENGTH> results = runs.load(y, index);
        for (int i = 0; i < Runs::LENGTH; i++)
            values.at[i] *= mt_tanh_slope(results.at[i]);
    } else {
#pragma unroll
        for (int i = 0; i < Runs::LENGTH; i++)
            values.at[i] = mt_hyperbolic_tangent(values.at[i]);
    }
    runs.store(out, index, values);
}

/* A run is one block of Philox, or a quarter of one. */
template <class Runs>
__global__ void drop_elements(Runs runs, unsigned count, divisor span_runs, divisor image_spans,
                              mt_dropout_attributes rule, const mt_image_info *infos, const void *x,
                              void *out)
{
    const unsigned index = thread_index();
    if (index >= count) return;
    floats<Runs::LENGTH> values = runs.load(x, index);
    unsigned image = index;
    const unsigned first = span_runs.split(image) * Runs::LENGTH;
    image = image_spans.quotient(image);
    const mt_philox_block block =
        mt_dropout_block(rule.seed, rule.layer, infos[image].position, first / 4);
    const float scale = 1 / (1 - rule.rate);
#pragma unroll
    for (int i = 0; i < Runs::LENGTH; i++) {
        const uint32_t word = look_up(block.word, (int)(first % 4) + i);
        values.at[i] = word < mt_dropout_threshold(rule.rate) ? 0 : values.at[i] * scale;
    }
    runs.store(out, index, values);
}

template <int N>
__global__ void add_integers(unsigned count, const void *a, const void *b, void *out)
{
    using integers = pack<uint64_t, N>;
    const unsigned index = thread_index();
    if (index >= count) return;
    integers sum = ((const integers *)a)[index];
    const integers term = ((const integers *)b)[index];
    for (int i = 0; i < N; i++)
        sum.at[i] += term.at[i];
    ((integers *)out)[index] = sum;
}

/* BIAS, ADD and RELU are parts of an epilogue. */
void finish_call(const mt_cuda_call *call, const float *bias, const void *addend, bool relu)
{
    const mt_tensor out = call->op->out[0];
    const mt_cuda_epilogue job = {out, out.dtype, call->in[0], addend, bias, call->out[0], relu};
    mt_cuda_finish(&job, call->stream);
}

fold_part part_of(const mt_cuda_call *call, int part)
{
    return {(const float *)call->in[MT_FOLD_WEIGHTS + part],
            (const float *)call->in[MT_FOLD_BIASES + part], call->op->in[MT_FOLD_WEIGHTS + part].n};
}

} // namespace

void mt_cuda_normalize(const mt_cuda_call *call)
{
    const mt_tensor out = call->op->out[0];
    with_short_runs(out.dtype, out.c, vector_aligned(call->out[0]), [&](auto runs) {
        const nhwc_grid grid = grid_of(out, out.c / runs.LENGTH);
        MT_LAUNCH_EACH(normalize_pixels<decltype(runs)>, grid.count, call->stream, runs, grid,
                       call->op->normalize, (const uint16_t *)call->in[MT_NORMALIZE_PIXELS],
                       (const mt_image_info *)call->in[MT_NORMALIZE_INFOS], call->out[0]);
    });
}

void mt_cuda_convert(const mt_cuda_call *call)
{
    const mt_tensor out = call->op->out[0];
    const int given = call->op->in[0].c;
    const bool aligned = given % 4 == 0 && vector_aligned(call->in[0], call->out[0]);
    with_short_runs(out.dtype, out.c, aligned, [&](auto runs) {
        const unsigned count = (unsigned)(mt_elements(out) / runs.LENGTH);
        MT_LAUNCH_EACH(convert_rows<decltype(runs)>, count, call->stream, runs, count,
                       divisor_of(out.c / runs.LENGTH), given / runs.LENGTH,
                       (const float *)call->in[0], call->out[0]);
    });
}

void mt_cuda_fold(const mt_cuda_call *call)
{
    const mt_tensor filter = call->op->fold.filter;
    const int channels = call->op->in[MT_FOLD_WEIGHTS].c;
    fold_job job = {};
    job.first = part_of(call, 0);
    job.second = part_of(call, 1);
    job.gamma = (const float *)call->in[MT_FOLD_GAMMA];
    job.beta = (const float *)call->in[MT_FOLD_BETA];
    job.mean = (const float *)call->in[MT_FOLD_MEAN];
    job.variance = (const float *)call->in[MT_FOLD_VARIANCE];
    job.eps = call->op->fold.eps;
    job.filter = call->out[MT_FOLD_OUT_FILTER];
    job.bias = (float *)call->out[MT_FOLD_OUT_BIAS];
    job.scale = (float *)call->out[MT_FOLD_OUT_SCALE];

    const bool aligned =
        channels % 4 == 0 && vector_aligned(job.first.weights, job.second.weights, job.filter);
    with_short_runs(filter.dtype, filter.c, aligned, [&](auto runs) {
        job.grid = grid_of(filter, filter.c / runs.LENGTH);
        job.weight_runs = channels / runs.LENGTH;
        MT_LAUNCH_EACH(fold_filter<decltype(runs)>, job.grid.count, call->stream, runs, job);
    });
}

void mt_cuda_finish(const mt_cuda_epilogue *epilogue, cudaStream_t stream)
{
    const mt_cuda_epilogue job = *epilogue;
    const size_t elements = mt_elements(job.tensor);
    const size_t length = job.bias ? (size_t)job.tensor.c : elements;
    const bool aligned = vector_aligned(job.x, job.addend, job.bias, job.out);
    const auto launch = [&](auto in, auto out) {
        const unsigned count = (unsigned)(elements / in.LENGTH);
        MT_LAUNCH_EACH(finish_runs<decltype(in)>, count, stream, in, out, count,
                       divisor_of(job.tensor.c / in.LENGTH), job);
    };
    if (job.tensor.dtype == job.out_dtype)
        with_runs(job.out_dtype, length, aligned, [&](auto runs) { launch(runs, runs); });
    else
        with_short_runs(job.tensor.dtype, length, aligned,
                        [&](auto runs) { launch(runs, decltype(runs){job.out_dtype}); });
}

void mt_cuda_bias(const mt_cuda_call *call)
{
    finish_call(call, (const float *)call->in[MT_BIAS_BIAS], nullptr, call->op->bias.relu);
}

void mt_cuda_add(const mt_cuda_call *call)
{
    const unsigned count = (unsigned)mt_elements(call->op->out[0]);
    const void *a = call->in[0], *b = call->in[1];
    if (call->op->out[0].dtype != MT_I64)
        finish_call(call, nullptr, b, false);
    else if (count % 2 == 0 && vector_aligned(a, b, call->out[0]))
        MT_LAUNCH_EACH(add_integers<2>, count / 2, call->stream, count / 2, a, b, call->out[0]);
    else
        MT_LAUNCH_EACH(add_integers<1>, count, call->stream, count, a, b, call->out[0]);
}

void mt_cuda_relu(const mt_cuda_call *call)
{
    finish_call(call, nullptr, nullptr, true);
}

void mt_cuda_relu_grad(const mt_cuda_call *call)
{
    const mt_tensor dx = call->op->out[0];
    const void *dy = call->in[MT_GRAD_DY], *y = call->in[MT_GRAD_FORWARD];
    with_runs(dx.dtype, mt_elements(dx), vector_aligned(dy, y, call->out[0]), [&](auto runs) {
        const unsigned count = (unsigned)(mt_elements(dx) / runs.LENGTH);
        MT_LAUNCH_EACH(mask_gradient<decltype(runs)>, count, call->stream, runs, count, dy, y,
                       call->out[0]);
    });
}

void mt_cuda_leaky_relu(const mt_cuda_call *call)
{
    launch_slopes(call, call->in[MT_LEAKY_X], call->in[MT_LEAKY_ADDEND]);
}

void mt_cuda_leaky_relu_grad(const mt_cuda_call *call)
{
    launch_slopes(call, call->in[MT_GRAD_FORWARD], nullptr);
}

void mt_cuda_tanh(const mt_cuda_call *call)
{
    const mt_tensor out = call->op->out[0];
    const void *in = call->in[0], *y = call->in[MT_GRAD_FORWARD];
    with_runs(out.dtype, mt_elements(out), vector_aligned(in, y, call->out[0]), [&](auto runs) {
        const unsigned count = (unsigned)(mt_elements(out) / runs.LENGTH);
        MT_LAUNCH_EACH(apply_tanh<decltype(runs)>, count, call->stream, runs, count, in, y,
                       call->out[0]);
    });
}

void mt_cuda_dropout(const mt_cuda_call *call)
{
    const mt_tensor out = call->op->out[0];
    const size_t span = mt_dropout_span(call->op);
    const size_t image_spans = mt_elements(out) / call->op->in[MT_DROPOUT_INFOS].n / span;
    const void *x = call->in[MT_DROPOUT_X];
    with_short_runs(out.dtype, span, vector_aligned(x, call->out[0]), [&](auto runs) {
        const unsigned count = (unsigned)(mt_elements(out) / runs.LENGTH);
        MT_LAUNCH_EACH(drop_elements<decltype(runs)>, count, call->stream, runs, count,
                       divisor_of((int)(span / runs.LENGTH)), divisor_of((int)image_spans),
                       call->op->dropout, (const mt_image_info *)call->in[MT_DROPOUT_INFOS], x,
                       call->out[0]);
    });
}
