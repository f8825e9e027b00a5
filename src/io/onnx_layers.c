/* The ONNX rules of the ops that turn maps into maps. */
#include "base/memory.h"
#include "io/onnx_rules.h"
#include "io/weights.h"
#include "math/batch_layout.h"

#include <stdlib.h>

typedef mt_onnx_value value;

void mt_onnx_normalize(const mt_onnx_lowering *l, const mt_node *node)
{
    mt_onnx_builder *b = l->b;
    const mt_normalize_attributes *colours = &node->op.normalize;
    const mt_onnx_shape per_channel = {{3, 1, 1}};
    value x = l->image.pixels;
    if (colours->bgr) x = MT_ONNX_ALONG(b, "Gather", 1, x, MT_ONNX_I64S(b, 2, 1, 0));
    x = MT_ONNX(b, "Div", x, mt_onnx_f32(b, MT_PIXEL_WHITE));
    x = MT_ONNX(b, "Sub", x, mt_onnx_constant(b, "mean", MT_ONNX_F32, per_channel, colours->mean));
    x = MT_ONNX(b, "Div", x, mt_onnx_constant(b, "std", MT_ONNX_F32, per_channel, colours->std));

    /* Before each of the four axes, then after each. */
    const value margins = MT_ONNX(b, "Sub", l->image.padded_size, l->image.size);
    const value pads = MT_ONNX_ALONG(b, "Concat", 0, MT_ONNX_I64S(b, 0, 0, 0, 0, 0, 0), margins);
    l->values[node->out[0]] = MT_ONNX(b, "Pad", x, pads);
}

static const mt_filter *filter_of(const mt_graph *g, const mt_node *conv)
{
    const mt_filter *filter = g->params->filters;
    while (filter->offset != g->values[conv->in[MT_CONV_FILTER]].offset)
        filter++;
    return filter;
}

static bool is_linear(const mt_params *table, const mt_filter *filter)
{
    return table->params[filter->weights[0]].file_rank == 2;
}

/* The module that holds all parts: "rpn.head" for its logits and deltas. */
static void name_layer(mt_onnx_builder *b, const mt_params *table, const mt_filter *filter)
{
    const char *name = table->params[filter->weights[0]].name, *other = name;
    if (filter->weights[1] != MT_NO_PARAM) other = table->params[filter->weights[1]].name;
    int length = 0;
    for (int i = 0; name[i] && name[i] == other[i]; i++)
        if (name[i] == '.') length = i;
    mt_onnx_scope(b, "%.*s", length, name);
}

static const float *numbers_of(const mt_onnx_lowering *l, int param)
{
    return param == MT_NO_PARAM ? NULL : l->weights + l->graph->params->params[param].offset;
}

/* As FOLD, but in PyTorch's layout, which is ONNX's, and with no padding. */
static void fold_part(const mt_onnx_lowering *l, const mt_filter *filter, int part, float *rows,
                      float *biases)
{
    const mt_param *weights = &l->graph->params->params[filter->weights[part]];
    const size_t count = (size_t)weights->tensor.n, length = mt_elements(weights->tensor) / count;
    const float *own_biases = numbers_of(l, filter->biases[part]), *norm[MT_NORM_PARAMS];
    for (int i = 0; i < MT_NORM_PARAMS; i++)
        norm[i] = numbers_of(l, filter->norm[i]);

    mt_param_export(weights, l->weights, rows);
    if (own_biases) memcpy(biases, own_biases, count * sizeof *biases);
    for (size_t k = 0; k < count && norm[MT_GAMMA]; k++) {
        const float scale = norm[MT_GAMMA][k] / sqrtf(norm[MT_RUNNING_VARIANCE][k] + filter->eps);
        biases[k] = norm[MT_BETA][k] - norm[MT_RUNNING_MEAN][k] * scale;
        for (size_t i = 0; i < length; i++)
            rows[k * length + i] *= scale;
    }
}

static void add_filter(const mt_onnx_lowering *l, const mt_filter *filter, const mt_node *conv)
{
    mt_onnx_builder *b = l->b;
    const mt_params *table = l->graph->params;
    const mt_tensor first = table->params[filter->weights[0]].tensor;
    const size_t length = mt_elements(first) / (size_t)first.n, room = (size_t)filter->tensor.n;
    float *rows = mt_alloc(room, (length + 1) * sizeof *rows, &b->error);
    if (!rows) return;
    float *biases = rows + room * length;
    int count = 0;
    for (int part = 0; part < MT_FILTER_PARTS && filter->weights[part] != MT_NO_PARAM; part++) {
        fold_part(l, filter, part, rows + (size_t)count * length, biases + count);
        count += table->params[filter->weights[part]].tensor.n;
    }
    const mt_onnx_shape shape = is_linear(table, filter)
                                    ? (mt_onnx_shape){{count, (int)length}}
                                    : (mt_onnx_shape){{count, first.c, first.h, first.w}};
    l->values[conv->in[MT_CONV_FILTER]] = mt_onnx_constant(b, "weight", MT_ONNX_F32, shape, rows);
    l->values[conv->in[MT_CONV_BIAS]] =
        mt_onnx_constant(b, "bias", MT_ONNX_F32, (mt_onnx_shape){{count}}, biases);
    free(rows);
}

static value window(mt_onnx_builder *b, mt_onnx_node node, mt_pool_attributes steps)
{
    const int size = steps.size, stride = steps.stride, pad = steps.pad, end = pad + steps.overhang;
    node.attributes[0] = (mt_onnx_attribute){"kernel_shape", .count = 2, {size, size}};
    node.attributes[1] = (mt_onnx_attribute){"strides", .count = 2, {stride, stride}};
    node.attributes[2] = (mt_onnx_attribute){"pads", .count = 4, {pad, pad, end, end}};
    return mt_onnx_add(b, &node);
}

void mt_onnx_conv(const mt_onnx_lowering *l, const mt_node *node)
{
    mt_onnx_builder *b = l->b;
    const mt_conv_attributes *conv = &node->op.conv;
    const mt_filter *filter = filter_of(l->graph, node);
    name_layer(b, l->graph->params, filter);
    if (!l->values[node->in[MT_CONV_FILTER]]) add_filter(l, filter, node);
    const value weights = l->values[node->in[MT_CONV_FILTER]];
    const value biases = l->values[node->in[MT_CONV_BIAS]];

    value x = l->values[node->in[MT_CONV_X]];
    if (is_linear(l->graph->params, filter))
        x = mt_onnx_add(b, &(mt_onnx_node){"Gemm",
                                           {MT_ONNX(b, "Flatten", x), weights, biases},
                                           {{"transB", .integer = 1}}});
    else
        x = window(b, (mt_onnx_node){"Conv", .in = {x, weights, biases}},
                   (mt_pool_attributes){filter->tensor.h, conv->stride, .pad = conv->pad});
    if (node->in[MT_CONV_ADDEND]) x = MT_ONNX(b, "Add", x, l->values[node->in[MT_CONV_ADDEND]]);
    l->values[node->out[0]] = conv->relu ? MT_ONNX(b, "Relu", x) : x;
}

void mt_onnx_transposed_conv(const mt_onnx_lowering *l, const mt_node *node)
{
    mt_onnx_builder *b = l->b;
    const mt_filter *filter = filter_of(l->graph, node);
    const mt_param *param = &l->graph->params->params[filter->weights[0]];
    const mt_tensor t = param->tensor;
    name_layer(b, l->graph->params, filter);
    float *numbers = mt_alloc(mt_elements(t), sizeof *numbers, &b->error);
    if (!numbers) return;
    mt_param_export(param, l->weights, numbers);
    const value weights =
        mt_onnx_constant(b, "weight", MT_ONNX_F32, (mt_onnx_shape){{t.n, t.c, t.h, t.w}}, numbers);
    free(numbers);
    const mt_onnx_node spread = {"ConvTranspose", .in = {l->values[node->in[MT_CONV_X]], weights}};
    l->values[node->out[0]] = window(
        b, spread, (mt_pool_attributes){t.h, node->op.conv.stride, .pad = node->op.conv.pad});
}

void mt_onnx_bias(const mt_onnx_lowering *l, const mt_node *node)
{
    const float *numbers =
        l->weights + l->graph->values[node->in[MT_BIAS_BIAS]].offset / sizeof(float);
    const mt_onnx_shape per_channel = {{node->op.in[MT_BIAS_BIAS].c, 1, 1}};
    const value biases = mt_onnx_constant(l->b, "bias", MT_ONNX_F32, per_channel, numbers);
    const value x = MT_ONNX(l->b, "Add", l->values[node->in[MT_BIAS_X]], biases);
    l->values[node->out[0]] = node->op.bias.relu ? MT_ONNX(l->b, "Relu", x) : x;
}

void mt_onnx_average_pool(const mt_onnx_lowering *l, const mt_node *node)
{
    l->values[node->out[0]] = MT_ONNX(l->b, "GlobalAveragePool", l->values[node->in[0]]);
}

void mt_onnx_sum(const mt_onnx_lowering *l, const mt_node *node)
{
    l->values[node->out[0]] = MT_ONNX(l->b, "Add", l->values[node->in[0]], l->values[node->in[1]]);
}

void mt_onnx_relu(const mt_onnx_lowering *l, const mt_node *node)
{
    l->values[node->out[0]] = MT_ONNX(l->b, "Relu", l->values[node->in[0]]);
}

void mt_onnx_leaky_relu(const mt_onnx_lowering *l, const mt_node *node)
{
    const mt_value addend = node->in[MT_LEAKY_ADDEND];
    const value x = mt_onnx_add(l->b, &(mt_onnx_node){"LeakyRelu",
                                                      {l->values[node->in[MT_LEAKY_X]]},
                                                      {{"alpha", .real = node->op.leaky.leak}}});
    l->values[node->out[0]] = addend ? MT_ONNX(l->b, "Add", x, l->values[addend]) : x;
}

void mt_onnx_concat(const mt_onnx_lowering *l, const mt_node *node)
{
    mt_onnx_node concat = {"Concat", .attributes = {{"axis", .integer = 1}}};
    for (int i = 0; i < MT_MAX_CONCAT && node->in[i]; i++)
        concat.in[i] = l->values[node->in[i]];
    l->values[node->out[0]] = mt_onnx_add(l->b, &concat);
}

void mt_onnx_max_pool(const mt_onnx_lowering *l, const mt_node *node)
{
    l->values[node->out[0]] =
        window(l->b, (mt_onnx_node){"MaxPool", .in = {l->values[node->in[0]]}}, node->op.pool);
}

void mt_onnx_upsample(const mt_onnx_lowering *l, const mt_node *node)
{
    const value scales =
        mt_onnx_constant(l->b, "scales", MT_ONNX_F32, (mt_onnx_shape){{4}}, (float[]){1, 1, 2, 2});
    l->values[node->out[0]] =
        mt_onnx_add(l->b, &(mt_onnx_node){"Resize",
                                          {l->values[node->in[0]], 0, scales},
                                          {{"mode", .text = "nearest"},
                                           {"coordinate_transformation_mode", .text = "asymmetric"},
                                           {"nearest_mode", .text = "floor"}}});
}

/* A transposed convolution of each channel alone. Resize would repeat the border, not fade it. */
void mt_onnx_bilinear(const mt_onnx_lowering *l, const mt_node *node)
{
    enum { SIZE = 4, TAPS = SIZE * SIZE };
    static const float shares[SIZE] = {0.25F, 0.75F, 0.75F, 0.25F};
    mt_onnx_builder *b = l->b;
    const int channels = node->op.out[0].c;
    float *taps = mt_alloc((size_t)channels, TAPS * sizeof *taps, &b->error);
    if (!taps) return;
    for (int i = 0; i < channels * TAPS; i++)
        taps[i] = shares[i / SIZE % SIZE] * shares[i % SIZE];
    const mt_onnx_shape shape = {{channels, 1, SIZE, SIZE}};
    const mt_onnx_node spread = {
        "ConvTranspose",
        {l->values[node->in[MT_BILINEAR_X]], mt_onnx_constant(b, "taps", MT_ONNX_F32, shape, taps)},
        {[3] = {"group", .integer = channels}}};
    free(taps);
    const value doubled = window(b, spread, (mt_pool_attributes){SIZE, 2, .pad = 1});
    const value fine = l->values[node->in[MT_BILINEAR_ADDEND]];
    const value begin = MT_ONNX_I64S(b, 0, 0), end = mt_onnx_sides(b, fine, 2, 4);
    const value cropped = MT_ONNX(b, "Slice", doubled, begin, end, MT_ONNX_I64S(b, 2, 3));
    l->values[node->out[0]] = MT_ONNX(b, "Add", cropped, fine);
}
