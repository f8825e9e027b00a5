#include "graph/layers.h"

#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>

mt_inputs mt_batch_inputs(mt_graph *g, mt_batch_shape shape)
{
    const mt_batch_layout at = mt_batch_layout_of(shape);
    const int n = shape.images, truths = shape.truth_capacity;
    const mt_region batch = MT_REGION_BATCH;
    mt_inputs in = {.largest_view = shape.largest_view};
    in.infos = mt_graph_external(g, batch, at.infos, mt_list(MT_U8, n, 1, sizeof(mt_image_info)));
    if (shape.word_capacity > 0) {
        const mt_feature_shape grid = shape.features;
        mt_question_inputs *asked = &in.questions;
        asked->infos = in.infos;
        asked->word_counts = mt_graph_external(g, batch, at.word_counts, mt_vector(MT_I32, n));
        asked->words =
            mt_graph_external(g, batch, at.words, mt_list(MT_I32, n, shape.word_capacity, 1));
        asked->answers = mt_graph_external(g, batch, at.targets, mt_vector(MT_I32, n));
        asked->features = mt_graph_external(
            g, batch, at.features, (mt_tensor){MT_F32, n, grid.height, grid.width, grid.channels});
        return in;
    }
    in.truth_counts = mt_graph_external(g, batch, at.truth_counts, mt_vector(MT_I32, n));
    in.truth_labels = mt_graph_external(g, batch, at.truth_labels, mt_list(MT_I32, n, truths, 1));
    in.truth_boxes = mt_graph_external(g, batch, at.truth_boxes, mt_list(MT_F32, n, truths, 4));
    in.pixels = mt_graph_external(g, batch, at.pixels,
                                  (mt_tensor){MT_U16, n, shape.height, shape.width, 3});
    if (shape.proposal_capacity > 0) {
        in.proposal_counts = mt_graph_external(g, batch, at.proposal_counts, mt_vector(MT_I32, n));
        in.proposal_boxes = mt_graph_external(g, batch, at.proposal_boxes,
                                              mt_list(MT_F32, n, shape.proposal_capacity, 4));
    }
    if (shape.mask_capacity > 0) {
        in.mask_spans =
            mt_graph_external(g, batch, at.mask_spans,
                              mt_list(MT_I32, n, truths, sizeof(mt_mask_span) / sizeof(int32_t)));
        in.mask_ends =
            mt_graph_external(g, batch, at.mask_ends, mt_list(MT_I32, n, shape.mask_capacity, 1));
    }
    return in;
}

mt_name mt_name_of(const char *format, ...)
{
    mt_name name;
    va_list args;
    va_start(args, format);
    vsnprintf(name.text, sizeof name.text, format, args);
    va_end(args);
    return name;
}

static int padded(int channels)
{
    return (int)mt_round_up((size_t)channels, 8);
}

/* Finds, or in the first graph adds, the parameter "<layer>.<suffix>". */
static int declare_param(mt_graph *g, const mt_name *layer, const char *suffix, mt_param param)
{
    if (g->error.status != MT_OK) return MT_NO_PARAM;
    memcpy(param.name, mt_name_of("%s.%s", layer->text, suffix).text, sizeof param.name);
    const int found = mt_params_find(g->params, param.name);
    if (found != MT_NO_PARAM && mt_same_tensor(g->params->params[found].tensor, param.tensor))
        return found;

    mt_params *table = g->declaring;
    if (!table || found != MT_NO_PARAM) {
        mt_error_set(&g->error, MT_ERR_INTERNAL, "%s differs between uses", param.name);
        return MT_NO_PARAM;
    }
    if (mt_reserve(&table->params, &table->param_capacity, table->param_count + 1, sizeof param,
                   &g->error) != MT_OK)
        return MT_NO_PARAM;
    table->params[table->param_count] = param;
    return (int)table->param_count++;
}

static void declare_norm(mt_graph *g, const mt_conv_layer *layer, int norm[MT_NORM_PARAMS])
{
    static const char *const suffixes[] = {"weight", "bias", "running_mean", "running_var"};
    const float values[] = {layer->norm.gamma, 0, 0, 1};
    for (int i = 0; i < MT_NORM_PARAMS; i++) {
        const mt_param param = {.tensor = mt_vector(MT_F32, layer->parts[0].outputs),
                                .file_rank = 1,
                                .role = i < MT_RUNNING_MEAN ? MT_ROLE_NORM : MT_ROLE_STATISTIC,
                                .trainable = layer->norm.trains && !layer->frozen,
                                .backbone = layer->backbone,
                                .init = {MT_INIT_CONSTANT, values[i]}};
        norm[i] = layer->norm.name.text[0] ? declare_param(g, &layer->norm.name, suffixes[i], param)
                                           : MT_NO_PARAM;
    }
}

/* Finds, or in the first graph adds, the filter of these weights. */
static mt_filter declare_filter(mt_graph *g, mt_filter filter)
{
    for (size_t i = 0; i < g->params->filter_count; i++)
        if (g->params->filters[i].weights[0] == filter.weights[0]) return g->params->filters[i];
    mt_params *table = g->declaring;
    if (table && g->error.status == MT_OK &&
        mt_reserve(&table->filters, &table->filter_capacity, table->filter_count + 1, sizeof filter,
                   &g->error) == MT_OK)
        table->filters[table->filter_count++] = filter;
    return filter;
}

static mt_filter declare_layer(mt_graph *g, const mt_conv_layer *layer, mt_tensor x)
{
    const int height = layer->linear ? x.h : layer->size, width = layer->linear ? x.w : layer->size;
    mt_filter filter = {.eps = layer->norm.eps, .tensor = {x.dtype, 0, height, width, x.c}};
    for (int i = 0; i < MT_FILTER_PARTS; i++) {
        const mt_layer_part *part = &layer->parts[i];
        filter.weights[i] = filter.biases[i] = MT_NO_PARAM;
        if (part->outputs == 0) continue;
        mt_param param = {
            .tensor = {MT_F32, part->outputs, height, width, layer->inputs ? layer->inputs : x.c},
            .file_rank = layer->linear ? 2 : 4,
            .role = MT_ROLE_WEIGHT,
            .trainable = !layer->frozen,
            .backbone = layer->backbone,
            .init = part->weights};
        filter.weights[i] = declare_param(g, &part->name, "weight", param);
        param.tensor = mt_vector(MT_F32, part->outputs);
        param.file_rank = 1;
        param.role = MT_ROLE_BIAS;
        param.trainable &= !layer->fixed_biases;
        param.init = part->biases;
        if (!layer->norm.name.text[0] && !layer->unbiased)
            filter.biases[i] = declare_param(g, &part->name, "bias", param);
        filter.tensor.n += part->outputs;
    }
    filter.tensor.n = padded(filter.tensor.n);
    declare_norm(g, layer, filter.norm);
    return declare_filter(g, filter);
}

static bool trainable(const mt_graph *g, int param)
{
    return param != MT_NO_PARAM && g->params->params[param].trainable;
}

/* Outside training even a trainable norm is a fixed scale and shift. */
static bool norm_is_apart(const mt_graph *g, const mt_filter *filter)
{
    return g->options.training && trainable(g, filter->norm[MT_GAMMA]);
}

/* The three outputs of the filter's FOLD. */
static mt_outputs folded_values(mt_graph *g, const mt_filter *filter)
{
    const mt_tensor rows = mt_vector(MT_F32, filter->tensor.n);
    mt_outputs out = {0};
    out.at[MT_FOLD_OUT_FILTER] =
        mt_graph_external(g, MT_REGION_FILTERS, filter->offset, filter->tensor);
    out.at[MT_FOLD_OUT_BIAS] = mt_graph_external(g, MT_REGION_FILTERS, filter->bias_offset, rows);
    out.at[MT_FOLD_OUT_SCALE] = mt_graph_external(g, MT_REGION_FILTERS, filter->scale_offset, rows);
    return out;
}

static void set_source(mt_graph *g, mt_value value, const int params[MT_FILTER_PARTS],
                       mt_value row_scale)
{
    if (!value || !trainable(g, params[0])) return;
    g->values[value].needs_gradient = true;
    g->values[value].source =
        (mt_value_source){params[1] == MT_NO_PARAM ? 1 : 2, {params[0], params[1]}, row_scale};
}

static mt_value batch_norm(mt_graph *g, const mt_filter *filter, mt_value x)
{
    const mt_value gamma = mt_graph_param(g, filter->norm[MT_GAMMA]);
    const mt_value beta = mt_graph_param(g, filter->norm[MT_BETA]);
    const mt_outputs out =
        mt_graph_add(g, &(mt_node){.op = {.kind = MT_OP_BATCH_NORM, .norm = {.eps = filter->eps}},
                                   .in = {x, gamma, beta}});
    set_source(g, out.at[MT_NORM_OUT_MEAN], (int[]){filter->norm[MT_RUNNING_MEAN], MT_NO_PARAM},
               MT_NO_VALUE);
    set_source(g, out.at[MT_NORM_OUT_VARIANCE],
               (int[]){filter->norm[MT_RUNNING_VARIANCE], MT_NO_PARAM}, MT_NO_VALUE);
    return out.at[MT_NORM_OUT_Y];
}

mt_value mt_conv(mt_graph *g, const mt_conv_layer *layer, mt_value x)
{
    const mt_filter filter = declare_layer(g, layer, mt_shape(g, x));
    const mt_outputs folded = folded_values(g, &filter);
    const bool apart = norm_is_apart(g, &filter);
    const bool scaled = filter.norm[MT_GAMMA] != MT_NO_PARAM && !apart;
    set_source(g, folded.at[MT_FOLD_OUT_FILTER], filter.weights,
               scaled ? folded.at[MT_FOLD_OUT_SCALE] : MT_NO_VALUE);
    set_source(g, folded.at[MT_FOLD_OUT_BIAS], filter.biases, MT_NO_VALUE);
    if (folded.at[MT_FOLD_OUT_FILTER])
        g->values[folded.at[MT_FOLD_OUT_FILTER]].recurrent = layer->recurrent;

    const mt_node node = {
        .op = {.kind = MT_OP_CONV,
               .conv = {.stride = layer->stride ? layer->stride : 1,
                        .pad = layer->pad,
                        .float_output = layer->float_output}},
        .in = {x, folded.at[MT_FOLD_OUT_FILTER],
               apart || layer->unbiased ? MT_NO_VALUE : folded.at[MT_FOLD_OUT_BIAS]}};
    const mt_value y = mt_graph_add(g, &node).at[0];
    return apart ? batch_norm(g, &filter, y) : y;
}

/* The data gradient of the convolution that has the same weights and goes the other way. */
mt_value mt_transposed_conv(mt_graph *g, const mt_layer_part *part, int size, bool frozen,
                            mt_value x)
{
    const mt_tensor from = mt_shape(g, x);
    const mt_tensor to = {from.dtype, from.n, from.h * size, from.w * size, part->outputs};
    const mt_param weights = {.tensor = {MT_F32, from.c, size, size, to.c},
                              .file_rank = 4,
                              .role = MT_ROLE_WEIGHT,
                              .trainable = !frozen,
                              .init = part->weights};
    const mt_param biases = {.tensor = mt_vector(MT_F32, to.c),
                             .file_rank = 1,
                             .role = MT_ROLE_BIAS,
                             .trainable = !frozen,
                             .init = part->biases};
    const mt_filter filter = declare_filter(
        g, (mt_filter){.weights = {declare_param(g, &part->name, "weight", weights), MT_NO_PARAM},
                       .biases = {MT_NO_PARAM, MT_NO_PARAM},
                       .norm = {MT_NO_PARAM, MT_NO_PARAM, MT_NO_PARAM, MT_NO_PARAM},
                       .tensor = mt_with_dtype(weights.tensor, from.dtype)});
    const mt_value bias = mt_graph_param(g, declare_param(g, &part->name, "bias", biases));
    const mt_value folded = folded_values(g, &filter).at[MT_FOLD_OUT_FILTER];
    set_source(g, folded, filter.weights, MT_NO_VALUE);

    const mt_node spread = {.op = {.kind = MT_OP_CONV_DATA_GRAD,
                                   .conv = {.stride = size, .x = to, .filter = filter.tensor}},
                            .in = {x, folded}};
    const mt_value y = mt_graph_add(g, &spread).at[0];
    return mt_graph_add(g, &(mt_node){.op = {.kind = MT_OP_BIAS}, .in = {y, bias}}).at[0];
}

mt_value mt_add(mt_graph *g, mt_value a, mt_value b)
{
    return mt_graph_add(g, &(mt_node){.op = {.kind = MT_OP_ADD}, .in = {a, b}}).at[0];
}

mt_value mt_relu(mt_graph *g, mt_value x)
{
    return mt_graph_add(g, &(mt_node){.op = {.kind = MT_OP_RELU}, .in = {x}}).at[0];
}

mt_value mt_leaky_relu(mt_graph *g, mt_value x, float leak)
{
    const mt_node node = {.op = {.kind = MT_OP_LEAKY_RELU, .leaky = {leak}}, .in = {x}};
    return mt_graph_add(g, &node).at[0];
}

mt_value mt_tanh(mt_graph *g, mt_value x)
{
    return mt_graph_add(g, &(mt_node){.op = {.kind = MT_OP_TANH}, .in = {x}}).at[0];
}

mt_value mt_multiply(mt_graph *g, mt_value x, mt_value factors)
{
    return mt_graph_add(g, &(mt_node){.op = {.kind = MT_OP_MULTIPLY}, .in = {x, factors}}).at[0];
}

mt_value mt_in_compute_type(mt_graph *g, mt_value x)
{
    const mt_tensor from = mt_shape(g, x);
    const mt_convert_attributes to = {g->options.dtype, padded(from.c)};
    if (to.dtype == from.dtype && to.channels == from.c) return x;
    return mt_graph_add(g, &(mt_node){.op = {.kind = MT_OP_CONVERT, .convert = to}, .in = {x}})
        .at[0];
}

mt_value mt_embed(mt_graph *g, const mt_layer_part *table, int highest, mt_value words)
{
    const mt_param rows = {.tensor = {MT_F32, highest + 1, 1, 1, table->outputs},
                           .file_rank = 2,
                           .role = MT_ROLE_WEIGHT,
                           .trainable = true,
                           .init = table->weights};
    const mt_node node = {
        .op = {.kind = MT_OP_EMBED,
               .embed = {g->options.dtype, .channels = padded(table->outputs)}},
        .in = {words, mt_graph_param(g, declare_param(g, &table->name, "weight", rows))}};
    return mt_graph_add(g, &node).at[0];
}

mt_value mt_list_item(mt_graph *g, mt_value lists, int index, int length)
{
    const mt_node node = {.op = {.kind = MT_OP_ITEM, .item = {index, length}}, .in = {lists}};
    return mt_graph_add(g, &node).at[0];
}

mt_outputs mt_attend(mt_graph *g, mt_value scores, int glimpses, mt_value x)
{
    if (g->values[x].needs_gradient && g->error.status == MT_OK)
        mt_error_set(&g->error, MT_ERR_INTERNAL, "attention cannot train the maps that it pools");
    return mt_graph_add(g,
                        &(mt_node){.op = {.kind = MT_OP_ATTEND, .attend = {.glimpses = glimpses}},
                                   .in = {scores, x}});
}

mt_value mt_concat(mt_graph *g, const mt_value *parts, int count)
{
    mt_node node = {.op = {.kind = MT_OP_CONCAT}};
    for (int i = 0; i < count && i < MT_MAX_INPUTS; i++)
        node.in[i] = parts[i];
    return mt_graph_add(g, &node).at[0];
}

mt_value mt_max_pool(mt_graph *g, mt_value x, int size, int stride, int pad)
{
    const mt_node node = {.op = {.kind = MT_OP_MAX_POOL, .pool = {size, stride, .pad = pad}},
                          .in = {x}};
    return mt_graph_add(g, &node).at[0];
}

mt_value mt_max_pool_covering(mt_graph *g, mt_value x, int size, int stride)
{
    const mt_pool_attributes pool = {size, stride, (size - 1) / 2, (size - 1) % 2};
    return mt_graph_add(g, &(mt_node){.op = {.kind = MT_OP_MAX_POOL, .pool = pool}, .in = {x}})
        .at[0];
}

mt_value mt_average_pool(mt_graph *g, mt_value x)
{
    return mt_graph_add(g, &(mt_node){.op = {.kind = MT_OP_AVERAGE_POOL}, .in = {x}}).at[0];
}

mt_value mt_upsample(mt_graph *g, mt_value x)
{
    return mt_graph_add(g, &(mt_node){.op = {.kind = MT_OP_UPSAMPLE}, .in = {x}}).at[0];
}

mt_value mt_add_upsampled(mt_graph *g, mt_value fine, mt_value coarse)
{
    return mt_graph_add(g, &(mt_node){.op = {.kind = MT_OP_BILINEAR}, .in = {coarse, fine}}).at[0];
}

mt_value mt_dropout(mt_graph *g, mt_value x, mt_value infos, mt_dropout_attributes dropout)
{
    if (!g->options.training || dropout.rate == 0) return x;
    const mt_node node = {.op = {.kind = MT_OP_DROPOUT, .dropout = dropout}, .in = {x, infos}};
    return mt_graph_add(g, &node).at[0];
}

void mt_fold_filters(mt_graph *g, bool frozen)
{
    for (size_t f = 0; f < g->params->filter_count; f++) {
        const mt_filter *filter = &g->params->filters[f];
        if (frozen == trainable(g, filter->weights[0])) continue;
        mt_node node = {.op = {.kind = MT_OP_FOLD, .fold = {filter->tensor, filter->eps}}};
        for (int i = 0; i < MT_FILTER_PARTS; i++) {
            node.in[MT_FOLD_WEIGHTS + i] = mt_graph_param(g, filter->weights[i]);
            node.in[MT_FOLD_BIASES + i] = mt_graph_param(g, filter->biases[i]);
        }
        for (int i = 0; i < MT_NORM_PARAMS && !norm_is_apart(g, filter); i++)
            node.in[MT_FOLD_GAMMA + i] = mt_graph_param(g, filter->norm[i]);
        const mt_outputs folded = folded_values(g, filter);
        memcpy(node.out, folded.at, sizeof node.out);
        mt_graph_add(g, &node);
    }
}
