/* Pooling a map by the softmax of scores over its positions. */
#include "cpu/kernels.h"
#include "cpu/lanes.h"

static void softmax_over_cells(float *weights, size_t weight_step, const float *scores,
                               size_t score_step, size_t cells)
{
    float top = -INFINITY;
    for (size_t i = 0; i < cells; i++)
        top = mt_at_least(top, scores[i * score_step]);
    double sum = 0;
    for (size_t i = 0; i < cells; i++) {
        weights[i * weight_step] = expf(scores[i * score_step] - top);
        sum += weights[i * weight_step];
    }
    for (size_t i = 0; i < cells; i++)
        weights[i * weight_step] /= (float)sum;
}

MT_INLINE void glimpse_run(const mt_cpu_call *call, size_t map, size_t glimpse, size_t channel,
                           int count)
{
    const mt_tensor x = call->op->in[MT_ATTEND_X], shares = call->op->out[MT_ATTEND_OUT_WEIGHTS];
    const float *weights = call->out[MT_ATTEND_OUT_WEIGHTS];
    float sums[MT_LANES] = {0};
    for (int cell = 0; cell < x.h * x.w; cell++)
        mt_add_lanes(sums, weights[mt_position(shares, map, 0, cell) + glimpse],
                     call->in[MT_ATTEND_X], x.dtype, mt_position(x, map, 0, cell) + channel, count);
    mt_store_lanes(call->out[MT_ATTEND_OUT_GLIMPSES], x.dtype,
                   (map * (size_t)shares.c + glimpse) * (size_t)x.c + channel, sums, count);
}

MT_VECTORISED static void attend_maps(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    const mt_tensor x = call->op->in[MT_ATTEND_X];
    const size_t cells = (size_t)x.h * (size_t)x.w, glimpses = (size_t)call->op->attend.glimpses;
    const size_t columns = (size_t)call->op->in[MT_ATTEND_SCORES].c;
    for (size_t map = begin; map < end; map++) {
        float *weights = (float *)call->out[MT_ATTEND_OUT_WEIGHTS] + map * cells * glimpses;
        const float *scores = (const float *)call->in[MT_ATTEND_SCORES] + map * cells * columns;
        for (size_t glimpse = 0; glimpse < glimpses; glimpse++)
            softmax_over_cells(weights + glimpse, glimpses, scores + glimpse, columns, cells);
        /* All glimpses take a run of channels while it is in the cache. */
        for (size_t c = 0; c < (size_t)x.c; c += MT_LANES)
            for (size_t glimpse = 0; glimpse < glimpses; glimpse++)
                MT_ON_RUN(mt_run_length(c, (size_t)x.c), glimpse_run, call, map, glimpse, c);
    }
}

void mt_cpu_attend(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, (size_t)call->op->in[MT_ATTEND_X].n, attend_maps);
}

MT_INLINE void add_products(float *sums, const mt_cpu_call *call, size_t x_at, size_t dy_at,
                            int count)
{
    const mt_dtype dtype = call->op->out[0].dtype;
    float x[MT_LANES], dy[MT_LANES];
    mt_load_lanes(x, call->in[MT_ATTEND_X], dtype, x_at, count);
    mt_load_lanes(dy, call->in[MT_ATTEND_DY], dtype, dy_at, count);
    for (int i = 0; i < count; i++)
        sums[i] += x[i] * dy[i];
}

/* The gradient of one weight: the dot product of a row of x and a row of dy. */
MT_INLINE float weight_slope(const mt_cpu_call *call, size_t x_row, size_t dy_row)
{
    const size_t channels = (size_t)call->op->in[MT_ATTEND_X].c;
    float sums[MT_LANES] = {0};
    for (size_t c = 0; c < channels; c += MT_LANES)
        MT_ON_RUN(mt_run_length(c, channels), add_products, sums, call, x_row * channels + c,
                  dy_row * channels + c);
    enum { FEW = 8 };
    for (int first = FEW; first < MT_LANES; first += FEW)
        for (int i = 0; i < FEW; i++)
            sums[i] += sums[first + i];
    for (int i = 1; i < FEW; i++)
        sums[0] += sums[i];
    return sums[0];
}

size_t mt_cpu_attend_grad_workspace(const mt_op *op, int threads)
{
    (void)threads;
    return mt_tensor_bytes(op->in[MT_ATTEND_WEIGHTS]);
}

MT_VECTORISED static void score_slopes(const mt_cpu_call *call, size_t begin, size_t end,
                                       int thread)
{
    (void)thread;
    const mt_tensor out = call->op->out[0];
    const size_t cells = (size_t)out.h * (size_t)out.w;
    const size_t glimpses = (size_t)call->op->attend.glimpses;
    const float *weights = call->in[MT_ATTEND_WEIGHTS];
    float *slopes = call->workspace;
    for (size_t map = begin; map < end; map++) {
        const size_t first = map * cells, last = first + cells;
        for (size_t row = first; row < last; row++)
            for (size_t glimpse = 0; glimpse < glimpses; glimpse++)
                slopes[row * glimpses + glimpse] =
                    weight_slope(call, row, map * glimpses + glimpse);
        for (size_t glimpse = 0; glimpse < glimpses; glimpse++) {
            double mean = 0;
            for (size_t at = first * glimpses + glimpse; at < last * glimpses; at += glimpses)
                mean += (double)weights[at] * slopes[at];
            for (size_t at = first * glimpses + glimpse; at < last * glimpses; at += glimpses)
                slopes[at] = weights[at] * (slopes[at] - (float)mean);
        }
        for (size_t row = first; row < last; row++)
            mt_store_padded_row(call->out[0], out, row, slopes + row * glimpses, glimpses);
    }
}

void mt_cpu_attend_grad(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, (size_t)call->op->out[0].n, score_slopes);
}
