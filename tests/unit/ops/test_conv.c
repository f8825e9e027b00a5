/* FOLD, the convolution and its two gradients. */
#include "harness.h"

typedef struct {
    int n, h, w, c;
    int filters, filter_h, filter_w, stride, pad;
} geometry;

static const geometry geometries[] = {
    {2, 9, 7, 5, 7, 3, 3, 1, 1},     /* odd everything */
    {1, 10, 13, 32, 48, 3, 3, 1, 1}, /* whole vectors of channels */
    {3, 9, 12, 19, 33, 3, 3, 2, 1},  /* stride 2 over an odd and an even side */
    {2, 8, 8, 16, 16, 3, 3, 2, 0},   /* the last row and column are never read */
    {2, 5, 7, 67, 15, 1, 1, 1, 0},   /* like the RPN's predictor */
    {2, 7, 10, 32, 64, 1, 1, 2, 0},  /* a shortcut */
    {1, 6, 5, 3, 5, 1, 1, 2, 0},     /* and a narrow one */
    {2, 21, 18, 3, 16, 7, 7, 2, 3},  /* the stem */
    {1, 16, 19, 4, 9, 7, 7, 2, 3},   /* with padded channels */
    {1, 8, 9, 8, 8, 7, 7, 1, 3},     /* most windows reach the padding */
    {2, 1, 2, 16, 17, 3, 3, 1, 1},   /* a map smaller than the filter */
    {4, 3, 3, 16, 16, 3, 3, 1, 1},   /* as large as the filter but padded: not a linear layer */
    {1, 4, 416, 4, 16, 3, 3, 1, 1},  /* wider than oneDNN 2.6 gets right on AMX */
    {1, 1, 1, 1, 1, 1, 1, 1, 0},     /* one number */
    {13, 7, 7, 16, 33, 7, 7, 1, 0},  /* linear layers: over RoIs, */
    {37, 3, 3, 5, 8, 3, 3, 1, 0},    /* over patches, */
    {70, 1, 1, 129, 25, 1, 1, 1, 0}, /* over vectors, */
    {1, 2, 3, 7, 3, 2, 3, 2, 0},     /* and over one oblong input with an idle stride */
    {1, 7, 8, 6, 10, 3, 3, 3, 2},    /* more padding than a window needs */
    {2, 1, 1, 5, 9, 3, 3, 2, 1},     /* a map smaller than the stride */
    {1, 5, 4, 9, 6, 1, 1, 1, 1},     /* windows that hold only padding */
    {1, 3, 4, 61, 70, 3, 3, 1, 1},   /* sums long enough to be taken in parts, cut inside a tap */
    {7, 1, 1, 530, 150, 1, 1, 1, 0}, /* many channels, and few rows to share out */
    {1, 13, 10, 32, 32, 3, 3, 1, 1}, /* for Winograd's method: tiles that reach past both sides */
    {1, 18, 21, 4, 8, 11, 11, 4, 2}, /* AlexNet's first layer, */
    {1, 6, 7, 8, 16, 5, 5, 1, 2},    /* and its second */
    {3, 6, 6, 32, 32, 2, 2, 2, 0},   /* the mask head's transposed convolution, */
    {3, 4, 4, 8, 16, 2, 2, 2, 0},    /* and a narrow one */
};

/* Each kind of layer that a back end is likely to treat in its own way. */
static const geometry option_geometries[] = {
    {2, 6, 5, 19, 21, 3, 3, 1, 1}, {2, 5, 6, 16, 32, 1, 1, 1, 0}, {9, 3, 3, 6, 19, 3, 3, 1, 0}};

/* A layer's operands, and its three results without bias or addend. */
typedef struct {
    mt_conv_attributes attributes;
    array *x, *filter, *dy;
    array *y, *dx, *dfilter;
    array *counts;        /* may be NULL */
    bool rounds_in_steps; /* as a GPU's libraries may: see op.h */
} layer;

/* The gradients are the adjoints of the forward map: every product x * w that goes into y sends
 * dy * w back to x and dy * x back to w. */
static void multiply_window(layer *l, int n, int y, int x, int k)
{
    const size_t out = offset(l->y, n, y, x, k);
    for (int r = 0; r < l->filter->shape.h; r++)
        for (int s = 0; s < l->filter->shape.w; s++) {
            const int row = y * l->attributes.stride - l->attributes.pad + r;
            const int column = x * l->attributes.stride - l->attributes.pad + s;
            for (int c = 0; on_map(l->x, row, column) && c < l->x->shape.c; c++) {
                const size_t in = offset(l->x, n, row, column, c);
                const size_t weight = offset(l->filter, k, r, s, c);
                add_term(l->y, out, l->x->v[in] * l->filter->v[weight]);
                add_term(l->dx, in, l->dy->v[out] * l->filter->v[weight]);
                add_term(l->dfilter, weight, l->dy->v[out] * l->x->v[in]);
            }
        }
}

static void solve(pool *p, layer *l)
{
    l->y = zeros(p, l->dy->shape);
    l->dx = zeros(p, l->x->shape);
    l->dfilter = zeros(p, mt_with_dtype(l->filter->shape, MT_F32));
    for (int n = 0; n < l->y->shape.n; n++)
        for (int y = 0; y < l->y->shape.h; y++)
            for (int x = 0; x < l->y->shape.w; x++)
                for (int k = 0; k < l->y->shape.c; k++)
                    multiply_window(l, n, y, x, k);
}

static layer random_layer(bench *b, geometry g)
{
    pool *p = &b->pool;
    const mt_tensor x = {b->dtype, g.n, g.h, g.w, g.c};
    const mt_tensor filter = {b->dtype, g.filters, g.filter_h, g.filter_w, g.c};
    const mt_tensor y = {b->dtype, g.n, (g.h + 2 * g.pad - g.filter_h) / g.stride + 1,
                         (g.w + 2 * g.pad - g.filter_w) / g.stride + 1, g.filters};
    layer l = {.attributes = {.stride = g.stride, .pad = g.pad}, .rounds_in_steps = b->is_gpu};
    l.x = random_array(p, x, -1, 1);
    l.filter = random_array(p, filter, -1, 1);
    l.dy = random_array(p, y, -1, 1);
    solve(p, &l);
    return l;
}

enum { BIAS = 1, ADDEND = 2, RELU = 4, FLOAT_OUTPUT = 8, ALL_OPTIONS = 15 };

static op_case forward_case(pool *p, const layer *l, int options)
{
    op_case c = {.op = {.kind = MT_OP_CONV, .conv = l->attributes},
                 .in = {[MT_CONV_X] = l->x, [MT_CONV_FILTER] = l->filter},
                 .expected = {l->y}};
    c.op.conv.relu = options & RELU;
    c.op.conv.float_output = options & FLOAT_OUTPUT;
    if (options & FLOAT_OUTPUT) l->y->shape.dtype = MT_F32;
    const mt_dtype step_type = l->rounds_in_steps ? l->y->shape.dtype : MT_F32;
    if (options & (BIAS | ADDEND)) allow_rounding(l->y, step_type);
    if (options & BIAS) {
        const array *bias = c.in[MT_CONV_BIAS] =
            random_array(p, mt_vector(MT_F32, l->y->shape.c), -2, 2);
        for (size_t i = 0; i < l->y->count; i++) {
            add_term(l->y, i, bias->v[i % bias->count]);
            l->y->error[i] += rounding_error(step_type, bias->v[i % bias->count]);
        }
    }
    if (options & ADDEND) c.in[MT_CONV_ADDEND] = random_array(p, l->y->shape, -2, 2);
    add_terms(l->y, c.in[MT_CONV_ADDEND]);
    if (options & RELU) apply_relu(l->y);
    return c;
}

static op_case data_grad_case(pool *p, const layer *l, bool addend)
{
    op_case c = {.op = {.kind = MT_OP_CONV_DATA_GRAD, .conv = l->attributes},
                 .in = {[MT_DATA_GRAD_DY] = l->dy, [MT_DATA_GRAD_FILTER] = l->filter},
                 .expected = {l->dx}};
    c.op.conv.x = l->x->shape;
    c.op.conv.filter = l->filter->shape;
    if (addend) c.in[MT_DATA_GRAD_ADDEND] = random_array(p, l->x->shape, -2, 2);
    /* dx may be stored in T before the addend joins it, as when a separate ADD follows. */
    if (addend) allow_rounding(l->dx, l->dx->shape.dtype);
    add_terms(l->dx, c.in[MT_DATA_GRAD_ADDEND]);
    return c;
}

static void check_forward(bench *b, geometry g, int options)
{
    const layer l = random_layer(b, g);
    op_case c = forward_case(&b->pool, &l, options);
    check_op(b, &c);
}

static void conv_handles_every_geometry(void **state)
{
    bench *b = begin(state);
    for (size_t g = 0; g < MT_COUNT(geometries); g++) {
        check_forward(b, geometries[g], 0);
        check_forward(b, geometries[g], BIAS | ADDEND | RELU);
    }
}

static void conv_handles_every_set_of_options(void **state)
{
    bench *b = begin(state);
    for (size_t g = 0; g < MT_COUNT(option_geometries); g++)
        for (int options = 0; options <= ALL_OPTIONS; options++)
            check_forward(b, option_geometries[g], options);
}

/* Weights and pixels are finite, so a layer that diverges overflows first. That must show. */
static void conv_with_relu_keeps_infinity(void **state)
{
    bench *b = begin(state);
    for (size_t g = 0; g < MT_COUNT(option_geometries); g++) {
        layer l = random_layer(b, option_geometries[g]);
        l.x->v[l.x->count / 2] = INFINITY;
        solve(&b->pool, &l);
        op_case c = forward_case(&b->pool, &l, BIAS | RELU);
        check_op(b, &c);
    }
}

static void check_data_grads(bench *b, bool addend)
{
    for (size_t g = 0; g < MT_COUNT(geometries); g++) {
        const layer l = random_layer(b, geometries[g]);
        op_case c = data_grad_case(&b->pool, &l, addend);
        check_op(b, &c);
    }
}

static void conv_data_grad_is_the_adjoint(void **state)
{
    check_data_grads(begin(state), false);
}

static void conv_data_grad_adds_its_addend(void **state)
{
    check_data_grads(begin(state), true);
}

static void check_filter_grad(bench *b, const layer *l)
{
    if (l->rounds_in_steps) allow_rounding(l->dfilter, b->dtype);
    op_case c = {
        .op = {.kind = MT_OP_CONV_FILTER_GRAD, .conv = l->attributes},
        .in =
            {[MT_FILTER_GRAD_DY] = l->dy, [MT_FILTER_GRAD_X] = l->x, [MT_CONV_COUNTS] = l->counts},
        .expected = {l->dfilter}};
    c.op.conv.x = l->x->shape;
    c.op.conv.filter = l->filter->shape;
    check_op(b, &c);

    array *dbias = zeros(&b->pool, mt_vector(MT_F32, l->dy->shape.c));
    for (size_t i = 0; i < l->dy->count; i++)
        add_term(dbias, i % dbias->count, l->dy->v[i]);
    c.op.conv.bias_gradient = true;
    c.expected[MT_FILTER_GRAD_OUT_BIAS] = dbias;
    check_op(b, &c);
}

static void check_filter_grads(bench *b, const geometry *list, size_t count)
{
    for (size_t g = 0; g < count; g++) {
        const layer l = random_layer(b, list[g]);
        check_filter_grad(b, &l);
    }
}

static void conv_filter_grad_is_the_adjoint(void **state)
{
    check_filter_grads(begin(state), geometries, MT_COUNT(geometries));
}

/* Libraries go wrong where the padding outweighs the map. A GPU's simulator is spared most. */
static void convs_handle_every_tiny_map(void **state)
{
    static const int sizes[] = {3, 7}, channels[] = {5, 32};
    bench *b = begin(state);
    const int longest = b->is_gpu ? 1 : 2;
    for (size_t kind = 0; kind < MT_COUNT(sizes) * MT_COUNT(channels); kind++)
        for (int stride = 1; stride <= 2; stride++)
            for (int map = 0; map < 2 * longest; map++) {
                const int size = sizes[kind % MT_COUNT(sizes)],
                          c = channels[kind / MT_COUNT(sizes)];
                const layer l = random_layer(b, (geometry){2, 1 + map % 2 * 2, 1 + map / 2, c, 8,
                                                           size, size, stride, size / 2});
                op_case forward = forward_case(&b->pool, &l, BIAS);
                op_case backward = data_grad_case(&b->pool, &l, false);
                check_op(b, &forward);
                check_op(b, &backward);
                check_filter_grad(b, &l);
            }
}

/* A back end is likely to sum so many positions, or channels, in several parts. */
static void conv_bias_grad_sums_large_maps(void **state)
{
    static const geometry large[] = {{2, 41, 37, 1, 8, 1, 1, 1, 0},
                                     {1, 53, 67, 1, 3, 1, 1, 1, 0},
                                     {1, 5, 3, 1, 264, 1, 1, 1, 0}};
    check_filter_grads(begin(state), large, MT_COUNT(large));
}

/* Winograd's method takes tiles and channels in blocks. A GPU's simulator is spared these sizes. */
static void convs_handle_many_tiles_and_channels(void **state)
{
    static const geometry large[] = {{2, 12, 8, 64, 96, 3, 3, 1, 1},
                                     {17, 9, 10, 32, 96, 3, 3, 1, 1}};
    bench *b = begin(state);
    if (b->is_gpu) skip();
    for (size_t g = 0; g < MT_COUNT(large); g++) {
        const layer l = random_layer(b, large[g]);
        op_case forward = forward_case(&b->pool, &l, BIAS | ADDEND | RELU);
        op_case backward = data_grad_case(&b->pool, &l, true);
        check_op(b, &forward);
        check_op(b, &backward);
        check_filter_grad(b, &l);
    }
}

/* Of an item past its count, a back end may give zeros or the true result. */
static void check_counted(bench *b, op_case *c, array *counts)
{
    array *out = c->expected[0];
    const size_t capacity = (size_t)out->shape.n / counts->count, length = offset(out, 1, 0, 0, 0);
    for (size_t i = 0; i < out->count; i++)
        if ((double)(i / length % capacity) >= counts->v[i / length / capacity])
            out->error[i] += fabs(out->v[i]);
    c->in[MT_CONV_COUNTS] = counts;
    check_op(b, c);
}

static void convs_may_skip_items_past_their_counts(void **state)
{
    static const geometry lists[] = {{3 * 18, 2, 2, 8, 8, 2, 2, 2, 0},
                                     {3 * 3, 3, 3, 5, 8, 3, 3, 1, 1},
                                     {3 * 16, 7, 4, 32, 32, 3, 3, 1, 1}};
    bench *b = begin(state);
    for (size_t g = 0; g < MT_COUNT(lists) - b->is_gpu; g++) {
        const int capacity = lists[g].n / 3, listed[] = {capacity / 2 + 1, 0, 1};
        array *counts = counts_array(&b->pool, 3, listed);
        layer l = random_layer(b, lists[g]);
        for (size_t i = 0; i < l.dy->count; i++) {
            const int n = (int)(i / offset(l.dy, 1, 0, 0, 0));
            if (n % capacity >= listed[n / capacity]) l.dy->v[i] = 0;
        }
        solve(&b->pool, &l);
        op_case forward = forward_case(&b->pool, &l, BIAS | ADDEND | RELU);
        op_case backward = data_grad_case(&b->pool, &l, true);
        check_counted(b, &forward, counts);
        check_counted(b, &backward, counts);
        l.counts = counts;
        check_filter_grad(b, &l);
    }
}

static void fold_row(op_case *c, int part, int from, int row)
{
    const array *weights = c->in[MT_FOLD_WEIGHTS + part], *biases = c->in[MT_FOLD_BIASES + part];
    array *filter = c->expected[MT_FOLD_OUT_FILTER], *bias = c->expected[MT_FOLD_OUT_BIAS];
    double scale = 1, steps = 0;
    if (biases) bias->v[row] = biases->v[from];
    if (c->in[MT_FOLD_GAMMA]) {
        steps = 6;
        scale =
            c->in[MT_FOLD_GAMMA]->v[row] / sqrt(c->in[MT_FOLD_VARIANCE]->v[row] + c->op.fold.eps);
        const double beta = c->in[MT_FOLD_BETA]->v[row];
        const double shift = c->in[MT_FOLD_MEAN]->v[row] * scale;
        expect(bias, row, beta - shift, roundings(steps, fabs(beta) + fabs(shift)));
    }
    expect(c->expected[MT_FOLD_OUT_SCALE], row, scale, roundings(steps, scale));
    for (int r = 0; r < weights->shape.h; r++)
        for (int s = 0; s < weights->shape.w; s++)
            for (int k = 0; k < weights->shape.c; k++) {
                const double value = weights->v[offset(weights, from, r, s, k)] * scale;
                expect(filter, offset(filter, row, r, s, k), value, roundings(steps, value));
            }
}

static void solve_fold(pool *p, op_case *c)
{
    const mt_tensor filter = c->op.fold.filter, rows = mt_vector(MT_F32, filter.n);
    c->expected[MT_FOLD_OUT_FILTER] = zeros(p, filter);
    c->expected[MT_FOLD_OUT_BIAS] = zeros(p, rows);
    c->expected[MT_FOLD_OUT_SCALE] = random_array(p, rows, 1, 1);
    int row = 0;
    for (int part = 0; part < MT_FILTER_PARTS && c->in[MT_FOLD_WEIGHTS + part]; part++)
        for (int from = 0; from < c->in[MT_FOLD_WEIGHTS + part]->shape.n; from++)
            fold_row(c, part, from, row++);
}

static op_case fold_case(pool *p, mt_tensor filter, int rows, int channels)
{
    const mt_tensor weights = {MT_F32, rows, filter.h, filter.w, channels};
    return (op_case){.op = {.kind = MT_OP_FOLD, .fold = {.filter = filter}},
                     .in = {[MT_FOLD_WEIGHTS] = random_array(p, weights, -1, 1)}};
}

static void fold_joins_and_pads_parts(void **state)
{
    bench *b = begin(state);
    pool *p = &b->pool;
    const struct {
        int first, second, channels, size, rows, padded_channels;
    } cases[] = {{7, 0, 5, 3, 7, 5},     {64, 0, 3, 7, 64, 4}, {3, 12, 33, 1, 16, 33},
                 {5, 20, 19, 3, 32, 24}, {1, 4, 1, 1, 5, 1},   {130, 0, 64, 3, 130, 64}};
    for (size_t i = 0; i < MT_COUNT(cases); i++)
        for (int biased_parts = 0; biased_parts < (cases[i].second ? 4 : 2); biased_parts++) {
            const mt_tensor filter = {b->dtype, cases[i].rows, cases[i].size, cases[i].size,
                                      cases[i].padded_channels};
            op_case c = fold_case(p, filter, cases[i].first, cases[i].channels);
            mt_tensor second = c.in[MT_FOLD_WEIGHTS]->shape;
            second.n = cases[i].second;
            if (second.n) c.in[MT_FOLD_WEIGHTS + 1] = random_array(p, second, -1, 1);
            for (int part = 0; part < MT_FILTER_PARTS; part++)
                if (biased_parts >> part & 1)
                    c.in[MT_FOLD_BIASES + part] =
                        random_array(p, mt_vector(MT_F32, part ? second.n : cases[i].first), -1, 1);
            solve_fold(p, &c);
            check_op(b, &c);
        }
}

static void fold_rounds_ties_to_even(void **state)
{
    bench *b = begin(state);
    op_case c = fold_case(&b->pool, (mt_tensor){b->dtype, 3, 1, 1, 37}, 3, 37);
    array *weights = c.in[MT_FOLD_WEIGHTS];
    for (size_t i = 0; i < weights->count; i++)
        weights->v[i] =
            (i % 3 ? 1 : -1) * (2 - (b->dtype == MT_F16 ? 0x1p-11 : 0x1p-8) * (double)i);
    solve_fold(&b->pool, &c);
    check_op(b, &c);
}

static void fold_applies_a_frozen_norm(void **state)
{
    bench *b = begin(state);
    pool *p = &b->pool;
    const mt_tensor rows = mt_vector(MT_F32, 21);
    const mt_tensor filters[] = {{b->dtype, 21, 3, 3, 19}, {b->dtype, 24, 7, 7, 20}};
    for (size_t i = 0; i < MT_COUNT(filters); i++) {
        op_case c = fold_case(p, filters[i], 21, 19);
        c.in[MT_FOLD_GAMMA] = random_array(p, rows, -2, 2);
        c.in[MT_FOLD_BETA] = random_array(p, rows, -1, 1);
        c.in[MT_FOLD_MEAN] = random_array(p, rows, -3, 3);
        c.in[MT_FOLD_VARIANCE] = random_array(p, rows, 0.01, 4);
        if (i == 0) {
            c.op.fold.eps = 1e-5F;
            c.in[MT_FOLD_VARIANCE]->v[3] = 0;
            c.in[MT_FOLD_GAMMA]->v[4] = 0;
        }
        solve_fold(p, &c);
        check_op(b, &c);
    }
}

/* As in training: the same kernels and memory, step after step, with new weights in each. */
static void check_refolding(bench *b, geometry g)
{
    pool *p = &b->pool;
    layer l = random_layer(b, g);
    op_case fold = fold_case(p, l.filter->shape, g.filters, g.c);
    op_case forward = forward_case(p, &l, 0), backward = data_grad_case(p, &l, false);
    kernel *folder = prepare(b, &fold), *conv = prepare(b, &forward), *grad = prepare(b, &backward);
    buffer *weights = new_buffer(b, fold.op.in[0]), *filter = new_buffer(b, l.filter->shape);
    buffer *bias = new_buffer(b, fold.op.out[1]), *scale = new_buffer(b, fold.op.out[2]);
    buffer *x = new_buffer(b, l.x->shape), *dx = new_buffer(b, l.x->shape);
    buffer *y = new_buffer(b, l.y->shape), *dy = new_buffer(b, l.y->shape);
    for (int step = 0; step < 3; step++) {
        const array *master = random_array(p, fold.op.in[0], -1, 1);
        upload(b, weights, master);
        launch(b, folder, (buffer *[MT_MAX_INPUTS]){weights},
               (buffer *[MT_MAX_OUTPUTS]){filter, bias, scale});
        l.filter = array_of(p, l.filter->shape, master->v);
        for (int pass = 0; pass < 2; pass++) {
            l.x = random_array(p, l.x->shape, -1, 1);
            l.dy = random_array(p, l.dy->shape, -1, 1);
            solve(p, &l);
            upload(b, x, l.x);
            upload(b, dy, l.dy);
            launch(b, conv, (buffer *[MT_MAX_INPUTS]){x, filter}, (buffer *[MT_MAX_OUTPUTS]){y});
            launch(b, grad, (buffer *[MT_MAX_INPUTS]){dy, filter}, (buffer *[MT_MAX_OUTPUTS]){dx});
            check_buffer(b, y, l.y);
            check_buffer(b, dx, l.dx);
        }
    }
}

static void convs_see_a_filter_that_fold_changed(void **state)
{
    bench *b = begin(state);
    for (int choice = 0; thread_count(b, choice); choice++) {
        open_device(b, thread_count(b, choice));
        for (size_t g = 0; g < MT_COUNT(option_geometries); g++)
            check_refolding(b, option_geometries[g]);
        close_device(b);
    }
}

static const struct CMUnitTest tests[] = {
    typed_op_test(conv_handles_every_geometry),
    typed_op_test(conv_handles_every_set_of_options),
    typed_op_test(conv_with_relu_keeps_infinity),
    typed_op_test(conv_data_grad_is_the_adjoint),
    typed_op_test(conv_data_grad_adds_its_addend),
    typed_op_test(conv_filter_grad_is_the_adjoint),
    typed_op_test(convs_handle_every_tiny_map),
    typed_op_test(conv_bias_grad_sums_large_maps),
    op_test(convs_handle_many_tiles_and_channels),
    typed_op_test(convs_may_skip_items_past_their_counts),
    typed_op_test(fold_joins_and_pads_parts),
    typed_op_test(fold_rounds_ties_to_even),
    typed_op_test(fold_applies_a_frozen_norm),
    typed_op_test(convs_see_a_filter_that_fold_changed),
};
const topic conv_topic = {tests, MT_COUNT(tests)};
