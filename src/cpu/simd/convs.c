/* Each convolution op as matrix products, or by Winograd's method where that suits. */
#include "cpu/simd_convs.h"

#include "cpu/lanes.h"
#include "cpu/simd/product.h"
#include "cpu/simd/winograd.h"

/* The tensors are those of the forward pass. */
typedef struct {
    mt_tensor x, filter, y;
    int stride, pad;
} layer;

static layer layer_of(const mt_op *op)
{
    const mt_conv_operands conv = mt_conv_operands_of(op);
    layer l = {conv.x, conv.filter, conv.y, op->conv.stride, op->conv.pad};
    if (l.pad == 0 && l.x.h == l.filter.h && l.x.w == l.filter.w) { /* a linear layer */
        l.x.c = l.filter.c = l.x.h * l.x.w * l.x.c;
        l.x.h = l.x.w = l.filter.h = l.filter.w = l.stride = 1;
    }
    return l;
}

static int filter_row(const layer *l)
{
    return l->filter.h * l->filter.w * l->filter.c;
}

static mt_matrix dense(const float *data, int row, bool transposed)
{
    return (mt_matrix){data, {.x_step = row}, .transposed = transposed};
}

/* Every `stride`th place of a map from (y, x), as a grid of the given size. */
static mt_row_layout places_of(mt_tensor map, int y, int x, int stride, int height, int width)
{
    if (stride == 1 && height == map.h && width == map.w) return (mt_row_layout){.x_step = map.c};
    return (mt_row_layout){height,
                           width,
                           (ptrdiff_t)mt_position(map, 0, y, x),
                           (ptrdiff_t)mt_position(map, 1, 0, 0),
                           (ptrdiff_t)mt_position(map, 0, stride, 0),
                           (ptrdiff_t)mt_position(map, 0, 0, stride)};
}

/* A row for each place of a grid: its window, of `taps` places. */
static mt_matrix windows_of(const float *data, mt_windows w, int taps, int height, int width)
{
    const bool on_map = w.pad_y == 0 && w.pad_x == 0 && (height - 1) * w.stride < w.map.h &&
                        (width - 1) * w.stride < w.map.w;
    if (taps <= 1 && on_map)
        return (mt_matrix){data, .rows = places_of(w.map, 0, 0, w.stride, height, width)};
    w.width = mt_max_int(w.width, 1);
    return (mt_matrix){data, {.height = height, .width = width}, .windows = w};
}

static mt_matrix input_windows(const layer *l, const float *x)
{
    return windows_of(x, (mt_windows){l->x, l->filter.w, l->stride, l->pad, l->pad},
                      l->filter.h * l->filter.w, l->y.h, l->y.w);
}

static mt_product forward(const layer *l, const mt_cpu_call *call)
{
    return (mt_product){(int)mt_rows(l->y),
                        l->y.c,
                        filter_row(l),
                        .a = input_windows(l, call->in[MT_CONV_X]),
                        .b = dense(call->in[MT_CONV_FILTER], filter_row(l), true),
                        .c = call->out[0],
                        .addend = call->in[MT_CONV_ADDEND],
                        .bias = call->in[MT_CONV_BIAS],
                        .c_rows = {.x_step = l->y.c},
                        .relu = call->op->conv.relu};
}

static mt_product filter_grad(const layer *l, const mt_cpu_call *call)
{
    return (mt_product){l->y.c,
                        filter_row(l),
                        (int)mt_rows(l->y),
                        .a = dense(call->in[MT_FILTER_GRAD_DY], l->y.c, true),
                        .b = input_windows(l, call->in[MT_FILTER_GRAD_X]),
                        .c = call->out[MT_FILTER_GRAD_OUT_FILTER],
                        .c_rows = {.x_step = filter_row(l)}};
}

/* Along one axis, the inputs `first`, `first + stride`, ... all meet the same taps. Taken from the
 * last, those slide over dy as a filter of stride 1 does. */
typedef struct {
    int inputs, taps, last_tap, pad;
} phase;

static phase phase_of(const layer *l, int first, int inputs, int taps)
{
    const int first_tap = (first + l->pad) % l->stride;
    const int count = parts_of(taps - first_tap, l->stride);
    return (phase){parts_of(inputs - first, l->stride), count, first_tap + (count - 1) * l->stride,
                   count - 1 - (first + l->pad) / l->stride};
}

static mt_product data_grad(const layer *l, const mt_cpu_call *call, int y, int x)
{
    const phase down = phase_of(l, y, l->x.h, l->filter.h);
    const phase across = phase_of(l, x, l->x.w, l->filter.w);
    const ptrdiff_t tap = l->filter.c, line = l->filter.w * tap;
    const int taps = down.taps * across.taps;
    return (mt_product){l->x.n * down.inputs * across.inputs,
                        l->x.c,
                        taps * l->y.c,
                        .a = windows_of(call->in[MT_DATA_GRAD_DY],
                                        (mt_windows){l->y, across.taps, 1, down.pad, across.pad},
                                        taps, down.inputs, across.inputs),
                        .b = {call->in[MT_DATA_GRAD_FILTER],
                              {across.taps, l->y.c, down.last_tap * line + across.last_tap * tap,
                               -l->stride * line, -l->stride * tap, filter_row(l)}},
                        .c = call->out[0],
                        .addend = call->in[MT_DATA_GRAD_ADDEND],
                        .c_rows = places_of(l->x, y, x, l->stride, down.inputs, across.inputs)};
}

static void run(const mt_cpu_call *call)
{
    const mt_op *op = call->op;
    const layer l = layer_of(op);
    if (mt_winograd_suits(op)) {
        mt_winograd_run(call);
    } else if (op->kind == MT_OP_CONV_DATA_GRAD) {
        for (int y = 0; y < mt_min_int(l.stride, l.x.h); y++)
            for (int x = 0; x < mt_min_int(l.stride, l.x.w); x++) {
                const mt_product product = data_grad(&l, call, y, x);
                const bool unchanged = product.depth == 0 && product.addend == product.c;
                if (!unchanged) mt_product_run(&product, call);
            }
    } else {
        const mt_product product =
            op->kind == MT_OP_CONV ? forward(&l, call) : filter_grad(&l, call);
        mt_product_run(&product, call);
    }
    if (op->kind == MT_OP_CONV_FILTER_GRAD && op->conv.bias_gradient) {
        mt_cpu_call sums = *call;
        sums.out += MT_FILTER_GRAD_OUT_BIAS;
        mt_cpu_bias_grad(&sums);
    }
}

static size_t workspace(const mt_op *op, int threads)
{
    if (mt_winograd_suits(op)) return mt_winograd_workspace(op);
    const layer l = layer_of(op);
    const mt_cpu_call sizes_only = {
        .op = op, .in = (const void *[MT_MAX_INPUTS]){0}, .out = (void *[MT_MAX_OUTPUTS]){0}};
    mt_product largest = op->kind == MT_OP_CONV             ? forward(&l, &sizes_only)
                         : op->kind == MT_OP_CONV_DATA_GRAD ? data_grad(&l, &sizes_only, 0, 0)
                                                            : filter_grad(&l, &sizes_only);
    if (op->kind == MT_OP_CONV_DATA_GRAD) largest.depth = l.filter.h * l.filter.w * l.y.c;
    return mt_product_workspace(&largest, threads);
}

const mt_simd_convs MT_SIMD(mt_simd_convs) = {WIDTH, workspace, run, mt_winograd_suits};
