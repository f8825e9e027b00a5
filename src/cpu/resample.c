/* Max pooling and upsampling. */
#include "cpu/halving.h"
#include "cpu/maxima.h"
#include "math/dense.h"

/* The maxima of one window, and the cells of the image that hold them. */
MT_INLINE void window_maxima(const void *input, mt_tensor x, mt_pool_attributes pool, size_t image,
                             int out_y, int out_x, size_t channel, float *best, int *cells,
                             int count)
{
    const int top = out_y * pool.stride - pool.pad, left = out_x * pool.stride - pool.pad;
    mt_find_maxima(input, x, image, mt_cells_within(top, top + pool.size, x.h),
                   mt_cells_within(left, left + pool.size, x.w), channel, best, cells, count);
}

MT_INLINE void pool_run(const mt_cpu_call *call, size_t image, int y, int x, size_t channel,
                        int count)
{
    const mt_tensor out = call->op->out[0];
    float best[MT_LANES];
    int cells[MT_LANES];
    window_maxima(call->in[0], call->op->in[0], call->op->pool, image, y, x, channel, best, cells,
                  count);
    mt_store_lanes(call->out[0], out.dtype, mt_position(out, image, y, x) + channel, best, count);
}

MT_VECTORISED static void pool_lines(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    const mt_tensor out = call->op->out[0];
    for (size_t line = begin; line < end; line++)
        for (int x = 0; x < out.w; x++)
            for (size_t c = 0; c < (size_t)out.c; c += MT_LANES)
                MT_ON_RUN(mt_run_length(c, (size_t)out.c), pool_run, call, line / (size_t)out.h,
                          (int)(line % (size_t)out.h), x, c);
}

void mt_cpu_max_pool(const mt_cpu_call *call)
{
    const mt_tensor out = call->op->out[0];
    if (mt_cpu_pool_halves(&call->op->pool, call->op->in[0]))
        mt_cpu_halve(call);
    else
        mt_cpu_parallel(call, (size_t)out.n * (size_t)out.h, pool_lines);
}

/* Windows overlap, so each thread sums one run of channels of one image in floats. */
size_t mt_cpu_max_pool_grad_workspace(const mt_op *op, int threads)
{
    if (mt_cpu_pool_halves(&op->pool, op->out[0])) return 0;
    return (size_t)threads * (size_t)op->out[0].h * (size_t)op->out[0].w * MT_LANES * sizeof(float);
}

MT_INLINE void pool_grad_run(const mt_cpu_call *call, float *sums, size_t image, size_t channel,
                             int count)
{
    const mt_tensor x = call->op->out[0], dy = call->op->in[MT_GRAD_DY];
    const size_t cell_count = (size_t)x.h * (size_t)x.w;
    memset(sums, 0, cell_count * MT_LANES * sizeof *sums);
    for (int y = 0; y < dy.h; y++)
        for (int column = 0; column < dy.w; column++) {
            float best[MT_LANES], gradient[MT_LANES];
            int cells[MT_LANES];
            window_maxima(call->in[MT_GRAD_FORWARD], x, call->op->pool, image, y, column, channel,
                          best, cells, count);
            mt_load_lanes(gradient, call->in[MT_GRAD_DY], dy.dtype,
                          mt_position(dy, image, y, column) + channel, count);
            for (int i = 0; i < count; i++)
                sums[(size_t)cells[i] * MT_LANES + (size_t)i] += gradient[i];
        }
    for (size_t cell = 0; cell < cell_count; cell++)
        mt_store_lanes(call->out[0], x.dtype, (image * cell_count + cell) * (size_t)x.c + channel,
                       sums + cell * MT_LANES, count);
}

MT_VECTORISED static void pool_grad_runs(const mt_cpu_call *call, size_t begin, size_t end,
                                         int thread)
{
    const size_t channels = (size_t)call->op->out[0].c, runs = mt_run_count(channels);
    void *sums = (char *)call->workspace + mt_cpu_max_pool_grad_workspace(call->op, thread);
    for (size_t item = begin; item < end; item++) {
        const size_t channel = item % runs * MT_LANES;
        MT_ON_RUN(mt_run_length(channel, channels), pool_grad_run, call, sums, item / runs,
                  channel);
    }
}

void mt_cpu_max_pool_grad(const mt_cpu_call *call)
{
    const mt_tensor x = call->op->out[0];
    if (mt_cpu_pool_halves(&call->op->pool, x))
        mt_cpu_halve(call);
    else
        mt_cpu_parallel(call, (size_t)x.n * mt_run_count((size_t)x.c), pool_grad_runs);
}

static void upsample_lines(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    const mt_tensor x = call->op->in[0];
    const size_t cell = (size_t)x.c * mt_dtype_size(x.dtype), width = (size_t)x.w;
    for (size_t line = begin; line < end; line++) {
        const char *from = (const char *)call->in[0] + line * width * cell;
        char *to = (char *)call->out[0] + 4 * line * width * cell;
        for (size_t column = 0; column < 2 * width; column++)
            memcpy(to + column * cell, from + column / 2 * cell, cell);
        memcpy(to + 2 * width * cell, to, 2 * width * cell);
    }
}

void mt_cpu_upsample(const mt_cpu_call *call)
{
    const mt_tensor x = call->op->in[0];
    mt_cpu_parallel(call, (size_t)x.n * (size_t)x.h, upsample_lines);
}

MT_INLINE void upsample_grad_run(const mt_cpu_call *call, size_t line, size_t column,
                                 size_t channel, int count)
{
    const mt_tensor dx = call->op->out[0];
    const size_t width = (size_t)dx.w, channels = (size_t)dx.c;
    float sum[MT_LANES];
    mt_fill_lanes(sum, 0, count);
    for (size_t y = 2 * line; y < 2 * line + 2; y++)
        for (size_t x = 2 * column; x < 2 * column + 2; x++)
            mt_add_lanes(sum, 1, call->in[MT_GRAD_DY], dx.dtype,
                         (y * 2 * width + x) * channels + channel, count);
    mt_store_lanes(call->out[0], dx.dtype, (line * width + column) * channels + channel, sum,
                   count);
}

MT_VECTORISED static void upsample_grad_lines(const mt_cpu_call *call, size_t begin, size_t end,
                                              int thread)
{
    (void)thread;
    const mt_tensor dx = call->op->out[0];
    for (size_t line = begin; line < end; line++)
        for (size_t x = 0; x < (size_t)dx.w; x++)
            for (size_t c = 0; c < (size_t)dx.c; c += MT_LANES)
                MT_ON_RUN(mt_run_length(c, (size_t)dx.c), upsample_grad_run, call, line, x, c);
}

void mt_cpu_upsample_grad(const mt_cpu_call *call)
{
    const mt_tensor dx = call->op->out[0];
    mt_cpu_parallel(call, (size_t)dx.n * (size_t)dx.h, upsample_grad_lines);
}

/* Either pass gathers, for a cell of its output, from the linked cells of its first input. */
MT_INLINE void bilinear_run(const mt_cpu_call *call, size_t image, int y, int x, size_t channel,
                            int count)
{
    const mt_tensor in = call->op->in[0], out = call->op->out[0];
    const bool coarse = call->op->kind == MT_OP_BILINEAR_GRAD;
    const mt_cell_range down = mt_bilinear_links(y, coarse, in.h);
    const mt_cell_range across = mt_bilinear_links(x, coarse, in.w);
    const size_t at = mt_position(out, image, y, x) + channel;
    float sum[MT_LANES];
    mt_load_lanes_or_zeros(sum, call->in[MT_BILINEAR_ADDEND], out.dtype, at, count);
    for (int row = down.begin; row < down.end; row++)
        for (int column = across.begin; column < across.end; column++)
            mt_add_lanes(
                sum, mt_bilinear_share(y, row, coarse) * mt_bilinear_share(x, column, coarse),
                call->in[0], in.dtype, mt_position(in, image, row, column) + channel, count);
    mt_store_lanes(call->out[0], out.dtype, at, sum, count);
}

MT_VECTORISED static void bilinear_lines(const mt_cpu_call *call, size_t begin, size_t end,
                                         int thread)
{
    (void)thread;
    const mt_tensor out = call->op->out[0];
    for (size_t line = begin; line < end; line++)
        for (int x = 0; x < out.w; x++)
            for (size_t c = 0; c < (size_t)out.c; c += MT_LANES)
                MT_ON_RUN(mt_run_length(c, (size_t)out.c), bilinear_run, call, line / (size_t)out.h,
                          (int)(line % (size_t)out.h), x, c);
}

void mt_cpu_bilinear(const mt_cpu_call *call)
{
    const mt_tensor out = call->op->out[0];
    mt_cpu_parallel(call, (size_t)out.n * (size_t)out.h, bilinear_lines);
}
