/* Ops that sum each channel over positions, or spread one value of it over them. */
#include "cpu/kernels.h"
#include "cpu/lanes.h"

MT_INLINE void bias_run(const mt_cpu_call *call, size_t row, size_t channel, int count)
{
    const mt_tensor x = call->op->out[0];
    const size_t at = row * (size_t)x.c + channel;
    const float lowest = call->op->bias.relu ? 0 : -INFINITY;
    float lanes[MT_LANES];
    mt_load_lanes(lanes, call->in[MT_BIAS_X], x.dtype, at, count);
    mt_add_lanes(lanes, 1, call->in[MT_BIAS_BIAS], MT_F32, channel, count);
    for (int i = 0; i < count; i++)
        lanes[i] = mt_at_least(lanes[i], lowest);
    mt_store_lanes(call->out[0], x.dtype, at, lanes, count);
}

MT_VECTORISED static void bias_rows(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    const size_t channels = (size_t)call->op->out[0].c;
    for (size_t row = begin; row < end; row++)
        for (size_t c = 0; c < channels; c += MT_LANES)
            MT_ON_RUN(mt_run_length(c, channels), bias_run, call, row, c);
}

void mt_cpu_bias(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, mt_rows(call->op->out[0]), bias_rows);
}

/* Sums `rows` rows of the first input, from row `group * rows`, into row `group` of the output. */
MT_INLINE void sum_run(const mt_cpu_call *call, mt_dtype result, size_t group, size_t rows,
                       double divisor, size_t channel, int count)
{
    const mt_tensor x = call->op->in[0];
    double sums[MT_LANES] = {0};
    float lanes[MT_LANES];
    for (size_t row = group * rows; row < (group + 1) * rows; row++) {
        mt_load_lanes(lanes, call->in[0], x.dtype, row * (size_t)x.c + channel, count);
        for (int i = 0; i < count; i++)
            sums[i] += lanes[i];
    }
    for (int i = 0; i < count; i++)
        lanes[i] = (float)(sums[i] / divisor);
    mt_store_lanes(call->out[0], result, group * (size_t)x.c + channel, lanes, count);
}

MT_VECTORISED static void sum_runs(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    const mt_tensor dy = call->op->in[MT_GRAD_DY];
    for (size_t c = begin * MT_LANES; c < end * MT_LANES; c += MT_LANES)
        MT_ON_RUN(mt_run_length(c, (size_t)dy.c), sum_run, call, MT_F32, 0, mt_rows(dy), 1, c);
}

void mt_cpu_bias_grad(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, mt_run_count((size_t)call->op->in[MT_GRAD_DY].c), sum_runs);
}

MT_VECTORISED static void average_maps(const mt_cpu_call *call, size_t begin, size_t end,
                                       int thread)
{
    (void)thread;
    const mt_tensor x = call->op->in[0];
    const size_t cells = (size_t)x.h * (size_t)x.w;
    for (size_t map = begin; map < end; map++)
        for (size_t c = 0; c < (size_t)x.c; c += MT_LANES)
            MT_ON_RUN(mt_run_length(c, (size_t)x.c), sum_run, call, x.dtype, map, cells,
                      (double)cells, c);
}

void mt_cpu_average_pool(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, (size_t)call->op->in[0].n, average_maps);
}

MT_INLINE void share_run(const mt_cpu_call *call, size_t map, size_t channel, int count)
{
    const mt_tensor dx = call->op->out[0];
    const int cells = dx.h * dx.w;
    float lanes[MT_LANES];
    mt_load_lanes(lanes, call->in[MT_GRAD_DY], dx.dtype, map * (size_t)dx.c + channel, count);
    for (int i = 0; i < count; i++)
        lanes[i] /= (float)cells;
    for (int cell = 0; cell < cells; cell++)
        mt_store_lanes(call->out[0], dx.dtype, mt_position(dx, map, 0, cell) + channel, lanes,
                       count);
}

MT_VECTORISED static void share_maps(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    const size_t channels = (size_t)call->op->out[0].c;
    for (size_t map = begin; map < end; map++)
        for (size_t c = 0; c < channels; c += MT_LANES)
            MT_ON_RUN(mt_run_length(c, channels), share_run, call, map, c);
}

void mt_cpu_average_pool_grad(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, (size_t)call->op->out[0].n, share_maps);
}

MT_INLINE void multiply_run(const mt_cpu_call *call, size_t map, size_t at, size_t channel,
                            int count)
{
    const mt_tensor x = call->op->out[0];
    float lanes[MT_LANES], factors[MT_LANES];
    mt_load_lanes(lanes, call->in[MT_MULTIPLY_X], x.dtype, at + channel, count);
    mt_load_lanes(factors, call->in[MT_MULTIPLY_FACTORS], x.dtype, map * (size_t)x.c + channel,
                  count);
    for (int i = 0; i < count; i++)
        lanes[i] *= factors[i];
    mt_store_lanes(call->out[0], x.dtype, at + channel, lanes, count);
}

MT_VECTORISED static void multiply_rows(const mt_cpu_call *call, size_t begin, size_t end,
                                        int thread)
{
    (void)thread;
    const mt_tensor x = call->op->out[0];
    const size_t cells = (size_t)x.h * (size_t)x.w, channels = (size_t)x.c;
    for (size_t row = begin; row < end; row++)
        for (size_t c = 0; c < channels; c += MT_LANES)
            MT_ON_RUN(mt_run_length(c, channels), multiply_run, call, row / cells, row * channels,
                      c);
}

void mt_cpu_multiply(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, mt_rows(call->op->out[0]), multiply_rows);
}

MT_INLINE void sum_products_run(const mt_cpu_call *call, size_t map, size_t channel, int count)
{
    const mt_tensor x = call->op->in[MT_GRAD_FORWARD];
    float sums[MT_LANES] = {0}, dy[MT_LANES], lanes[MT_LANES];
    for (int cell = 0; cell < x.h * x.w; cell++) {
        const size_t at = mt_position(x, map, 0, cell) + channel;
        mt_load_lanes(dy, call->in[MT_GRAD_DY], x.dtype, at, count);
        mt_load_lanes(lanes, call->in[MT_GRAD_FORWARD], x.dtype, at, count);
        for (int i = 0; i < count; i++)
            sums[i] += dy[i] * lanes[i];
    }
    mt_store_lanes(call->out[0], x.dtype, map * (size_t)x.c + channel, sums, count);
}

MT_VECTORISED static void sum_products(const mt_cpu_call *call, size_t begin, size_t end,
                                       int thread)
{
    (void)thread;
    const size_t channels = (size_t)call->op->out[0].c;
    for (size_t map = begin; map < end; map++)
        for (size_t c = 0; c < channels; c += MT_LANES)
            MT_ON_RUN(mt_run_length(c, channels), sum_products_run, call, map, c);
}

void mt_cpu_multiply_grad(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, (size_t)call->op->out[0].n, sum_products);
}
