/* Ops that treat each number alone. */
#include "cpu/kernels.h"
#include "cpu/lanes.h"
#include "math/batch_layout.h"
#include "math/dense.h"
#include "math/gates.h"

/* The divisions go over a run of pixels as they lie in memory, so that they are vector code. */
MT_INLINE void normalize_run(mt_tensor out, char *to, const uint16_t *pixels, const float *means,
                             const float *spreads, bool bgr, int count)
{
    float lanes[3 * MT_LANES];
    for (int i = 0; i < 3 * count; i++)
        lanes[i] = ((float)pixels[i] / MT_PIXEL_WHITE - means[i]) / spreads[i];
    for (int x = 0; bgr && x + 2 < 3 * count; x += 3) {
        const float red = lanes[x];
        lanes[x] = lanes[x + 2];
        lanes[x + 2] = red;
    }
    if (out.dtype == MT_F32) {
        for (size_t x = 0; x < (size_t)count; x++)
            memcpy((float *)to + x * (size_t)out.c, lanes + 3 * x, 3 * sizeof *lanes);
        return;
    }
    uint16_t halves[3 * MT_LANES];
    mt_store_lanes(halves, MT_BF16, 0, lanes, 3 * count);
    for (size_t x = 0; x < (size_t)count; x++)
        memcpy((uint16_t *)to + x * (size_t)out.c, halves + 3 * x, 3 * sizeof *halves);
}

MT_VECTORISED static void normalize_lines(const mt_cpu_call *call, size_t begin, size_t end,
                                          int thread)
{
    (void)thread;
    const mt_normalize_attributes colours = call->op->normalize;
    const mt_tensor out = call->op->out[0];
    const mt_image_info *infos = call->in[MT_NORMALIZE_INFOS];
    const size_t cell = (size_t)out.c * mt_dtype_size(out.dtype), line_bytes = (size_t)out.w * cell;
    float means[3 * MT_LANES], spreads[3 * MT_LANES];
    for (int i = 0; i < 3 * MT_LANES; i++) {
        const int c = colours.bgr ? 2 - i % 3 : i % 3;
        means[i] = colours.mean[c];
        spreads[i] = colours.std[c];
    }

    for (size_t line = begin; line < end; line++) {
        const mt_image_info info = infos[line / (size_t)out.h];
        const uint16_t *pixels =
            (const uint16_t *)call->in[MT_NORMALIZE_PIXELS] + line * (size_t)out.w * 3;
        char *to = (char *)call->out[0] + line * line_bytes;
        memset(to, 0, line_bytes);
        if ((int)(line % (size_t)out.h) >= info.height) continue;
        for (size_t x = 0; x < (size_t)info.width; x += MT_LANES)
            MT_ON_RUN(mt_run_length(x, (size_t)info.width), normalize_run, out, to + x * cell,
                      pixels + 3 * x, means, spreads, colours.bgr);
    }
}

void mt_cpu_normalize(const mt_cpu_call *call)
{
    const mt_tensor out = call->op->out[0];
    mt_cpu_parallel(call, (size_t)out.n * (size_t)out.h, normalize_lines);
}

MT_VECTORISED static void convert_rows(const mt_cpu_call *call, size_t begin, size_t end,
                                       int thread)
{
    (void)thread;
    const size_t channels = (size_t)call->op->in[0].c;
    for (size_t row = begin; row < end; row++)
        mt_store_padded_row(call->out[0], call->op->out[0], row,
                            (const float *)call->in[0] + row * channels, channels);
}

void mt_cpu_convert(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, mt_rows(call->op->out[0]), convert_rows);
}

MT_INLINE void scale_run(void *to, mt_dtype dtype, size_t at, const float *from, float scale,
                         int count)
{
    float lanes[MT_LANES];
    for (int i = 0; i < count; i++)
        lanes[i] = from[i] * scale;
    mt_store_lanes(to, dtype, at, lanes, count);
}

MT_VECTORISED static void fold_rows(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    const mt_op *op = call->op;
    const mt_tensor filter = op->fold.filter;
    const size_t taps = (size_t)filter.h * (size_t)filter.w, size = mt_dtype_size(filter.dtype);
    const size_t channels = (size_t)op->in[MT_FOLD_WEIGHTS].c, padded = (size_t)filter.c;
    const size_t first_rows = (size_t)op->in[MT_FOLD_WEIGHTS].n;
    const float *gamma = call->in[MT_FOLD_GAMMA], *beta = call->in[MT_FOLD_BETA];
    const float *mean = call->in[MT_FOLD_MEAN], *variance = call->in[MT_FOLD_VARIANCE];

    for (size_t row = begin; row < end; row++) {
        const int part = row >= first_rows;
        const size_t k = part ? row - first_rows : row;
        const bool padding = k >= (size_t)op->in[MT_FOLD_WEIGHTS + part].n;
        const float *biases = call->in[MT_FOLD_BIASES + part];
        float scale = 1, bias = biases && !padding ? biases[k] : 0;
        if (gamma && !padding) {
            scale = gamma[k] / sqrtf(variance[k] + op->fold.eps);
            bias = beta[k] - mean[k] * scale;
        }
        ((float *)call->out[MT_FOLD_OUT_SCALE])[row] = scale;
        ((float *)call->out[MT_FOLD_OUT_BIAS])[row] = bias;

        char *to = (char *)call->out[MT_FOLD_OUT_FILTER] + row * taps * padded * size;
        if (padding || channels < padded) memset(to, 0, taps * padded * size);
        if (padding) continue;
        const float *weights =
            (const float *)call->in[MT_FOLD_WEIGHTS + part] + k * taps * channels;
        for (size_t tap = 0; tap < taps; tap++)
            for (size_t c = 0; c < channels; c += MT_LANES)
                MT_ON_RUN(mt_run_length(c, channels), scale_run, to, filter.dtype, tap * padded + c,
                          weights + tap * channels + c, scale);
    }
}

void mt_cpu_fold(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, (size_t)call->op->fold.filter.n, fold_rows);
}

MT_INLINE void add_run(const mt_cpu_call *call, mt_dtype dtype, size_t at, int count)
{
    float lanes[MT_LANES];
    mt_load_lanes(lanes, call->in[0], dtype, at, count);
    mt_add_lanes(lanes, 1, call->in[1], dtype, at, count);
    mt_store_lanes(call->out[0], dtype, at, lanes, count);
}

MT_VECTORISED static void add_range(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    const mt_dtype dtype = call->op->out[0].dtype;
    if (dtype == MT_I64) {
        const uint64_t *a = call->in[0], *b = call->in[1];
        uint64_t *sum = call->out[0];
#pragma omp simd
        for (size_t i = begin; i < end; i++)
            sum[i] = a[i] + b[i];
        return;
    }
    for (size_t at = begin; at < end; at += MT_LANES)
        MT_ON_RUN(mt_run_length(at, end), add_run, call, dtype, at);
}

void mt_cpu_add(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, mt_elements(call->op->out[0]), add_range);
}

MT_INLINE void relu_run(const mt_cpu_call *call, mt_dtype dtype, size_t at, int count)
{
    float lanes[MT_LANES];
    mt_load_lanes(lanes, call->in[0], dtype, at, count);
    for (int i = 0; i < count; i++)
        lanes[i] = mt_at_least(lanes[i], 0);
    mt_store_lanes(call->out[0], dtype, at, lanes, count);
}

MT_VECTORISED static void relu_range(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    for (size_t at = begin; at < end; at += MT_LANES)
        MT_ON_RUN(mt_run_length(at, end), relu_run, call, call->op->out[0].dtype, at);
}

void mt_cpu_relu(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, mt_elements(call->op->out[0]), relu_range);
}

MT_VECTORISED static void relu_grad_range(const mt_cpu_call *call, size_t begin, size_t end,
                                          int thread)
{
    (void)thread;
    if (call->op->out[0].dtype == MT_BF16) {
        /* Read as integers, the positive bf16 numbers run from 1 to infinity's pattern. */
        const uint16_t *dy = call->in[MT_GRAD_DY], *y = call->in[MT_GRAD_FORWARD];
        uint16_t *dx = call->out[0];
#pragma omp simd
        for (size_t i = begin; i < end; i++) {
            const uint16_t gradient = dy[i];
            dx[i] = (uint16_t)(y[i] - 1) < 0x7f80 ? gradient : 0;
        }
    } else {
        const float *dy = call->in[MT_GRAD_DY], *y = call->in[MT_GRAD_FORWARD];
        float *dx = call->out[0];
#pragma omp simd
        for (size_t i = begin; i < end; i++) {
            const float gradient = dy[i];
            dx[i] = y[i] > 0 ? gradient : 0;
        }
    }
}

void mt_cpu_relu_grad(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, mt_elements(call->op->out[0]), relu_grad_range);
}

MT_INLINE void leaky_run(const mt_cpu_call *call, mt_dtype dtype, size_t at, int count)
{
    const float leak = call->op->leaky.leak;
    float lanes[MT_LANES];
    mt_load_lanes(lanes, call->in[MT_LEAKY_X], dtype, at, count);
    for (int i = 0; i < count; i++)
        lanes[i] *= mt_leaky_slope(lanes[i], leak);
    if (call->in[MT_LEAKY_ADDEND])
        mt_add_lanes(lanes, 1, call->in[MT_LEAKY_ADDEND], dtype, at, count);
    mt_store_lanes(call->out[0], dtype, at, lanes, count);
}

MT_VECTORISED static void leaky_range(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    for (size_t at = begin; at < end; at += MT_LANES)
        MT_ON_RUN(mt_run_length(at, end), leaky_run, call, call->op->out[0].dtype, at);
}

void mt_cpu_leaky_relu(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, mt_elements(call->op->out[0]), leaky_range);
}

MT_INLINE void leaky_grad_run(const mt_cpu_call *call, mt_dtype dtype, size_t at, int count)
{
    const float leak = call->op->leaky.leak;
    float lanes[MT_LANES], x[MT_LANES];
    mt_load_lanes(lanes, call->in[MT_GRAD_DY], dtype, at, count);
    mt_load_lanes(x, call->in[MT_GRAD_FORWARD], dtype, at, count);
    for (int i = 0; i < count; i++)
        lanes[i] *= mt_leaky_slope(x[i], leak);
    mt_store_lanes(call->out[0], dtype, at, lanes, count);
}

MT_VECTORISED static void leaky_grad_range(const mt_cpu_call *call, size_t begin, size_t end,
                                           int thread)
{
    (void)thread;
    for (size_t at = begin; at < end; at += MT_LANES)
        MT_ON_RUN(mt_run_length(at, end), leaky_grad_run, call, call->op->out[0].dtype, at);
}

void mt_cpu_leaky_relu_grad(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, mt_elements(call->op->out[0]), leaky_grad_range);
}

MT_INLINE void tanh_run(const mt_cpu_call *call, mt_dtype dtype, size_t at, int count)
{
    float lanes[MT_LANES], y[MT_LANES];
    mt_load_lanes(lanes, call->in[0], dtype, at, count);
    if (call->op->kind == MT_OP_TANH) {
        for (int i = 0; i < count; i++)
            lanes[i] = mt_hyperbolic_tangent(lanes[i]);
    } else {
        mt_load_lanes(y, call->in[MT_GRAD_FORWARD], dtype, at, count);
        for (int i = 0; i < count; i++)
            lanes[i] *= mt_tanh_slope(y[i]);
    }
    mt_store_lanes(call->out[0], dtype, at, lanes, count);
}

MT_VECTORISED static void tanh_range(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    for (size_t at = begin; at < end; at += MT_LANES)
        MT_ON_RUN(mt_run_length(at, end), tanh_run, call, call->op->out[0].dtype, at);
}

void mt_cpu_tanh(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, mt_elements(call->op->out[0]), tanh_range);
}

/* The words of one run serve all of an image's spans. `first` counts from the start of a span, and
 * is a multiple of four. */
MT_INLINE void dropout_run(const mt_cpu_call *call, size_t image, size_t span, size_t first,
                           int count)
{
    const mt_dropout_attributes rule = call->op->dropout;
    const uint64_t position = ((const mt_image_info *)call->in[MT_DROPOUT_INFOS])[image].position;
    const mt_dtype dtype = call->op->out[0].dtype;
    const size_t length = mt_elements(call->op->out[0]) / (size_t)call->op->in[MT_DROPOUT_INFOS].n;
    uint32_t words[MT_LANES];
    for (size_t i = 0; i < MT_LANES; i += 4) {
        const mt_philox_block block =
            mt_dropout_block(rule.seed, rule.layer, position, (uint32_t)((first + i) / 4));
        memcpy(&words[i], &block, sizeof block);
    }
    float lanes[MT_LANES];
    const uint32_t threshold = mt_dropout_threshold(rule.rate);
    const float scale = 1 / (1 - rule.rate);
    for (size_t at = image * length + first; at < (image + 1) * length; at += span) {
        mt_load_lanes(lanes, call->in[MT_DROPOUT_X], dtype, at, count);
        for (int i = 0; i < count; i++)
            lanes[i] = words[i] < threshold ? 0 : lanes[i] * scale;
        mt_store_lanes(call->out[0], dtype, at, lanes, count);
    }
}

MT_VECTORISED static void dropout_runs(const mt_cpu_call *call, size_t begin, size_t end,
                                       int thread)
{
    (void)thread;
    const size_t span = mt_dropout_span(call->op);
    for (size_t image = 0; image < (size_t)call->op->in[MT_DROPOUT_INFOS].n; image++)
        for (size_t first = begin * MT_LANES; first < end * MT_LANES; first += MT_LANES)
            MT_ON_RUN(mt_run_length(first, span), dropout_run, call, image, span, first);
}

void mt_cpu_dropout(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, mt_run_count(mt_dropout_span(call->op)), dropout_runs);
}
