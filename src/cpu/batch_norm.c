/* Batch norm with the statistics of the micro-batch. A thread takes whole runs of channels, and
 * sums in doubles. */
#include "cpu/kernels.h"
#include "cpu/lanes.h"

MT_INLINE void norm_run(const mt_cpu_call *call, size_t channel, int count)
{
    const mt_tensor x = call->op->in[MT_NORM_X];
    const size_t rows = mt_rows(x), stride = (size_t)x.c;
    float origin[MT_LANES], lanes[MT_LANES];
    double sum[MT_LANES] = {0}, squares[MT_LANES] = {0};

    /* Measuring from the first row keeps the variance from cancelling against a large mean. */
    mt_load_lanes(origin, call->in[MT_NORM_X], x.dtype, channel, count);
    for (size_t row = 0; row < rows; row++) {
        mt_load_lanes(lanes, call->in[MT_NORM_X], x.dtype, row * stride + channel, count);
        for (int i = 0; i < count; i++) {
            const double offset = (double)lanes[i] - origin[i];
            sum[i] += offset;
            squares[i] += offset * offset;
        }
    }

    const float *gamma = (const float *)call->in[MT_NORM_GAMMA] + channel;
    float mean[MT_LANES], scale[MT_LANES], beta[MT_LANES];
    mt_load_lanes(beta, call->in[MT_NORM_BETA], MT_F32, channel, count);
    for (int i = 0; i < count; i++) {
        const double offset = sum[i] / (double)rows, deviation = squares[i] - sum[i] * offset;
        const float inverse_spread =
            (float)(1 / sqrt(deviation / (double)rows + call->op->norm.eps));
        mean[i] = (float)(origin[i] + offset);
        scale[i] = gamma[i] * inverse_spread;
        ((float *)call->out[MT_NORM_OUT_MEAN] + channel)[i] = mean[i];
        ((float *)call->out[MT_NORM_OUT_INVERSE_SPREAD] + channel)[i] = inverse_spread;
        ((float *)call->out[MT_NORM_OUT_VARIANCE] + channel)[i] =
            rows > 1 ? (float)(deviation / (double)(rows - 1)) : 0;
    }

    const float lowest = call->op->norm.relu ? 0 : -INFINITY;
    for (size_t row = 0; row < rows; row++) {
        const size_t at = row * stride + channel;
        float addend[MT_LANES];
        mt_load_lanes(lanes, call->in[MT_NORM_X], x.dtype, at, count);
        mt_load_lanes_or_zeros(addend, call->in[MT_NORM_ADDEND], x.dtype, at, count);
        for (int i = 0; i < count; i++)
            lanes[i] = mt_at_least((lanes[i] - mean[i]) * scale[i] + beta[i] + addend[i], lowest);
        mt_store_lanes(call->out[MT_NORM_OUT_Y], x.dtype, at, lanes, count);
    }
}

MT_INLINE void norm_grad_run(const mt_cpu_call *call, size_t channel, int count)
{
    const mt_tensor x = call->op->in[MT_NORM_GRAD_X];
    const size_t rows = mt_rows(x), stride = (size_t)x.c;
    float mean[MT_LANES], inverse_spread[MT_LANES], lanes[MT_LANES], dy[MT_LANES];
    double sum[MT_LANES] = {0}, products[MT_LANES] = {0};

    mt_load_lanes(mean, call->in[MT_NORM_GRAD_MEAN], MT_F32, channel, count);
    mt_load_lanes(inverse_spread, call->in[MT_NORM_GRAD_INVERSE_SPREAD], MT_F32, channel, count);
    for (size_t row = 0; row < rows; row++) {
        mt_load_lanes(lanes, call->in[MT_NORM_GRAD_X], x.dtype, row * stride + channel, count);
        mt_load_lanes(dy, call->in[MT_NORM_GRAD_DY], x.dtype, row * stride + channel, count);
        for (int i = 0; i < count; i++) {
            sum[i] += dy[i];
            products[i] += dy[i] * (lanes[i] - mean[i]);
        }
    }

    const float *gamma = (const float *)call->in[MT_NORM_GRAD_GAMMA] + channel;
    float mean_dy[MT_LANES], slope[MT_LANES], scale[MT_LANES];
    for (int i = 0; i < count; i++) {
        const double dgamma = products[i] * inverse_spread[i];
        ((float *)call->out[MT_NORM_GRAD_OUT_GAMMA] + channel)[i] = (float)dgamma;
        ((float *)call->out[MT_NORM_GRAD_OUT_BETA] + channel)[i] = (float)sum[i];
        mean_dy[i] = (float)(sum[i] / (double)rows);
        slope[i] = (float)(dgamma * inverse_spread[i] / (double)rows);
        scale[i] = gamma[i] * inverse_spread[i];
    }

    for (size_t row = 0; row < rows; row++) {
        const size_t at = row * stride + channel;
        mt_load_lanes(lanes, call->in[MT_NORM_GRAD_X], x.dtype, at, count);
        mt_load_lanes(dy, call->in[MT_NORM_GRAD_DY], x.dtype, at, count);
        for (int i = 0; i < count; i++)
            lanes[i] = (dy[i] - mean_dy[i] - (lanes[i] - mean[i]) * slope[i]) * scale[i];
        mt_store_lanes(call->out[MT_NORM_GRAD_OUT_X], x.dtype, at, lanes, count);
    }
}

MT_INLINE void either_run(const mt_cpu_call *call, size_t channel, int count)
{
    if (call->op->kind == MT_OP_BATCH_NORM)
        norm_run(call, channel, count);
    else
        norm_grad_run(call, channel, count);
}

MT_VECTORISED static void channel_runs(const mt_cpu_call *call, size_t begin, size_t end,
                                       int thread)
{
    (void)thread;
    for (size_t channel = begin * MT_LANES; channel < end * MT_LANES; channel += MT_LANES)
        MT_ON_RUN(mt_run_length(channel, (size_t)call->op->out[0].c), either_run, call, channel);
}

void mt_cpu_batch_norm(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, mt_run_count((size_t)call->op->out[0].c), channel_runs);
}
