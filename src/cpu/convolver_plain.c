/* Direct fp32 convolutions, for a build without oneDNN. Each result is summed by one thread in a
 * fixed order, so it depends neither on the threads nor on the processor. */
#include "cpu/convolver.h"

#include "cpu/lanes.h"

#include <stdio.h>

/* The tensors are those of the forward pass. */
typedef struct {
    mt_tensor x, filter, y;
    int stride, pad;
} layer;

/* The part of one output position's window that lies on the map: `rows` runs of `length` numbers,
 * the first at these offsets in x and in a filter's row. */
typedef struct {
    size_t x, filter, length;
    int rows;
} window;

MT_INLINE window window_at(const layer *l, size_t position)
{
    const size_t line = position / (size_t)l->y.w;
    const int top = (int)(line % (size_t)l->y.h) * l->stride - l->pad;
    const int left = (int)(position % (size_t)l->y.w) * l->stride - l->pad;
    const int y = mt_max_int(top, 0), x = mt_max_int(left, 0);
    const int rows = mt_min_int(top + l->filter.h, l->x.h) - y;
    const int columns = mt_min_int(left + l->filter.w, l->x.w) - x;
    return (window){mt_position(l->x, line / (size_t)l->y.h, y, x),
                    mt_position(l->filter, 0, y - top, x - left), (size_t)columns * (size_t)l->x.c,
                    columns > 0 ? rows : 0};
}

MT_INLINE float window_product(const layer *l, window w, const float *x, const float *filter)
{
    enum { SUMS = 16 };
    float sums[SUMS] = {0}, total = 0;
    for (int row = 0; row < w.rows; row++) {
        const float *a = x + w.x + mt_position(l->x, 0, row, 0);
        const float *b = filter + w.filter + mt_position(l->filter, 0, row, 0);
        size_t at = 0;
        for (; at + SUMS <= w.length; at += SUMS)
#pragma omp simd
            for (size_t i = 0; i < SUMS; i++)
                sums[i] += a[at + i] * b[at + i];
        for (; at < w.length; at++)
            total += a[at] * b[at];
    }
    for (int i = 0; i < SUMS; i++)
        total += sums[i];
    return total;
}

/* Over output positions, a few at a time so that they share each read of the filter. */
MT_VECTORISED static void forward(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    enum { TILE = 16 };
    const mt_op *op = call->op;
    const layer l = {op->in[MT_CONV_X], op->in[MT_CONV_FILTER], op->out[0], op->conv.stride,
                     op->conv.pad};
    const float *filter = call->in[MT_CONV_FILTER];
    const float *bias = call->in[MT_CONV_BIAS], *addend = call->in[MT_CONV_ADDEND];
    for (size_t first = begin; first < end; first += TILE) {
        const size_t count = end - first < TILE ? end - first : TILE;
        window windows[TILE];
        for (size_t i = 0; i < count; i++)
            windows[i] = window_at(&l, first + i);
        for (size_t k = 0; k < (size_t)l.y.c; k++)
            for (size_t i = 0; i < count; i++) {
                const size_t at = (first + i) * (size_t)l.y.c + k;
                const float sum = window_product(&l, windows[i], call->in[MT_CONV_X],
                                                 filter + mt_position(l.filter, k, 0, 0)) +
                                  (bias ? bias[k] : 0) + (addend ? addend[at] : 0);
                ((float *)call->out[0])[at] = op->conv.relu ? mt_at_least(sum, 0) : sum;
            }
    }
}

/* The output row or column whose tap `tap` reads input `at`, or -1. */
MT_INLINE int reader_of(const layer *l, int at, int tap, int outputs)
{
    const int start = at + l->pad - tap;
    return start >= 0 && start % l->stride == 0 && start / l->stride < outputs ? start / l->stride
                                                                               : -1;
}

/* Over input positions. */
MT_VECTORISED static void data_grad(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    const mt_op *op = call->op;
    const layer l = {op->out[0], op->in[MT_DATA_GRAD_FILTER], op->in[MT_DATA_GRAD_DY],
                     op->conv.stride, op->conv.pad};
    const float *dy = call->in[MT_DATA_GRAD_DY], *addend = call->in[MT_DATA_GRAD_ADDEND];
    for (size_t position = begin; position < end; position++) {
        const size_t line = position / (size_t)l.x.w, at = position * (size_t)l.x.c;
        float *dx = (float *)call->out[0] + at;
        if (addend != call->out[0]) mt_load_lanes_or_zeros(dx, addend, MT_F32, at, l.x.c);
        for (int r = 0; r < l.filter.h; r++)
            for (int s = 0; s < l.filter.w; s++) {
                const int y = reader_of(&l, (int)(line % (size_t)l.x.h), r, l.y.h);
                const int x = reader_of(&l, (int)(position % (size_t)l.x.w), s, l.y.w);
                for (size_t k = 0; y >= 0 && x >= 0 && k < (size_t)l.y.c; k++)
                    mt_add_lanes(dx, dy[mt_position(l.y, line / (size_t)l.x.h, y, x) + k],
                                 call->in[MT_DATA_GRAD_FILTER], MT_F32,
                                 mt_position(l.filter, k, r, s), l.x.c);
            }
    }
}

/* Over the filter's rows. */
MT_VECTORISED static void filter_grad(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    const mt_op *op = call->op;
    const layer l = {op->in[MT_FILTER_GRAD_X], op->conv.filter, op->in[MT_FILTER_GRAD_DY],
                     op->conv.stride, op->conv.pad};
    for (size_t k = begin; k < end; k++) {
        float *dfilter =
            (float *)call->out[MT_FILTER_GRAD_OUT_FILTER] + mt_position(l.filter, k, 0, 0);
        double dbias = 0;
        mt_fill_lanes(dfilter, 0, l.filter.h * l.filter.w * l.filter.c);
        for (size_t position = 0; position < mt_rows(l.y); position++) {
            const float dy =
                ((const float *)call->in[MT_FILTER_GRAD_DY])[position * (size_t)l.y.c + k];
            const window w = window_at(&l, position);
            dbias += dy;
            for (int row = 0; row < w.rows; row++)
                mt_add_lanes(dfilter + w.filter + mt_position(l.filter, 0, row, 0), dy,
                             call->in[MT_FILTER_GRAD_X], MT_F32, w.x + mt_position(l.x, 0, row, 0),
                             (int)w.length);
        }
        if (op->conv.bias_gradient) ((float *)call->out[MT_FILTER_GRAD_OUT_BIAS])[k] = (float)dbias;
    }
}

mt_status mt_convolver_launch(mt_convolver *convolver, const mt_convolver_plan *plan,
                              const mt_cpu_call *call, mt_error *err)
{
    (void)convolver, (void)plan, (void)err;
    const mt_op *op = call->op;
    if (op->kind == MT_OP_CONV_FILTER_GRAD)
        mt_cpu_parallel(call, (size_t)op->conv.filter.n, filter_grad);
    else
        mt_cpu_parallel(call, mt_rows(op->out[0]), op->kind == MT_OP_CONV ? forward : data_grad);
    return MT_OK;
}

mt_status mt_convolver_prepare(mt_convolver *convolver, const mt_op *op, mt_convolver_plan **out,
                               size_t *workspace_bytes, mt_error *err)
{
    (void)convolver;
    *out = NULL;
    *workspace_bytes = 0;
    if (op->in[0].dtype == MT_F32) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "without oneDNN the CPU computes in fp32 only");
}

void mt_convolver_describe(char *text, size_t size)
{
    snprintf(text, size, "plain convolutions (slow: built without oneDNN)");
}

bool mt_convolver_has_bf16(void)
{
    return false;
}

mt_status mt_convolver_open(int threads, mt_convolver **out, mt_error *err)
{
    (void)threads, (void)err;
    *out = NULL;
    return MT_OK;
}

void mt_convolver_close(mt_convolver *convolver)
{
    (void)convolver;
}

void mt_convolver_forget(mt_convolver *convolver, const void *address)
{
    (void)convolver, (void)address;
}

void mt_convolver_discard(mt_convolver_plan *plan)
{
    (void)plan;
}
