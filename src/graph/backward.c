/* The backward pass, derived from one rule per op. */
#include "graph/graph.h"

#include "base/memory.h"

#include <stdlib.h>

/* What a recurrent filter has met so far, as lists with an item for each of its uses. */
typedef struct {
    int length;
    mt_value dy, x;
} filter_uses;

typedef struct {
    mt_graph *g;
    /* Each has an entry for every forward value. */
    mt_value *gradients; /* so far */
    int *readers;        /* that have yet to be passed */
    filter_uses *uses;
} backward_pass;

/* `dy` is the gradient of the node's first output. */
typedef void (*gradient_rule)(backward_pass *b, const mt_node *node, mt_value dy);

static bool wanted(const backward_pass *b, mt_value value)
{
    return b->g->values[value].needs_gradient;
}

static mt_value apply(backward_pass *b, mt_op op, mt_value first, mt_value second)
{
    return mt_graph_add(b->g, &(mt_node){.op = op, .in = {first, second}}).at[0];
}

static void contribute(backward_pass *b, mt_value value, mt_value gradient)
{
    if (!wanted(b, value)) return;
    const mt_value earlier = b->gradients[value];
    b->gradients[value] =
        earlier ? apply(b, (mt_op){.kind = MT_OP_ADD}, earlier, gradient) : gradient;
}

/* Adds to the sums of the parameters, if any, that `value` stands for. */
static void accumulate(backward_pass *b, mt_value value, mt_value gradient)
{
    const mt_value_source source = b->g->values[value].source;
    int first_row = 0;
    for (int part = 0; part < source.count; part++) {
        const mt_param *param = &b->g->params->params[source.params[part]];
        mt_graph_accumulate(b->g, source.params[part], gradient, first_row, source.row_scale);
        first_row += param->file_rank == 1 ? param->tensor.c : param->tensor.n;
    }
}

static mt_value through_relu(backward_pass *b, const mt_node *node, mt_value dy)
{
    return apply(b, (mt_op){.kind = MT_OP_RELU_GRAD}, dy, node->out[0]);
}

static mt_value add_to_item(backward_pass *b, mt_value lists, mt_item_attributes item,
                            mt_value rows)
{
    return apply(b, (mt_op){.kind = MT_OP_ITEM_GRAD, .item = item}, rows, lists);
}

/* A gradient as large as the filter at every step would cost far more than the steps themselves, so
 * their operands are collected for one product. */
static void note_use(backward_pass *b, mt_value filter, mt_value dy, mt_value x)
{
    filter_uses *uses = &b->uses[filter];
    if (uses->length == 0) uses->length = b->readers[filter];
    const mt_item_attributes item = {b->readers[filter] - 1, uses->length};
    uses->dy = add_to_item(b, uses->dy, item, dy);
    uses->x = add_to_item(b, uses->x, item, x);
}

static void settle_uses(backward_pass *b, mt_value filter)
{
    const filter_uses uses = b->uses[filter];
    if (uses.length == 0) return;
    const mt_op op = {
        .kind = MT_OP_CONV_FILTER_GRAD,
        .conv = {.stride = 1, .x = mt_shape(b->g, uses.x), .filter = mt_shape(b->g, filter)}};
    contribute(b, filter, apply(b, op, uses.dy, uses.x));
}

static void conv_rule(backward_pass *b, const mt_node *node, mt_value dy)
{
    const mt_value x = node->in[MT_CONV_X], filter = node->in[MT_CONV_FILTER];
    const mt_value bias = node->in[MT_CONV_BIAS];
    const mt_conv_attributes conv = {.stride = node->op.conv.stride,
                                     .pad = node->op.conv.pad,
                                     .bias_gradient = wanted(b, bias),
                                     .x = node->op.in[MT_CONV_X],
                                     .filter = node->op.in[MT_CONV_FILTER]};
    if (node->op.conv.relu) dy = through_relu(b, node, dy);
    contribute(b, node->in[MT_CONV_ADDEND], dy);
    if (wanted(b, filter) && !bias && b->g->values[filter].recurrent) {
        note_use(b, filter, dy, x);
    } else if (wanted(b, filter) || wanted(b, bias)) {
        const mt_outputs out = mt_graph_add(
            b->g, &(mt_node){.op = {.kind = MT_OP_CONV_FILTER_GRAD, .conv = conv}, .in = {dy, x}});
        contribute(b, filter, out.at[MT_FILTER_GRAD_OUT_FILTER]);
        contribute(b, bias, out.at[MT_FILTER_GRAD_OUT_BIAS]);
    }
    if (wanted(b, x)) {
        const mt_node data = {.op = {.kind = MT_OP_CONV_DATA_GRAD, .conv = conv},
                              .in = {dy, filter, b->gradients[x]}};
        b->gradients[x] = mt_graph_add(b->g, &data).at[0];
    }
}

/* Of a transposed convolution, whose dy and x are those of a convolution, swapped. */
static void transposed_conv_rule(backward_pass *b, const mt_node *node, mt_value dy)
{
    const mt_value x = node->in[MT_DATA_GRAD_DY], filter = node->in[MT_DATA_GRAD_FILTER];
    contribute(b, node->in[MT_DATA_GRAD_ADDEND], dy);
    if (wanted(b, filter))
        contribute(b, filter,
                   apply(b, (mt_op){.kind = MT_OP_CONV_FILTER_GRAD, .conv = node->op.conv}, x, dy));
    if (wanted(b, x)) {
        const mt_node data = {
            .op = {.kind = MT_OP_CONV, .conv = {node->op.conv.stride, .pad = node->op.conv.pad}},
            .in = {dy, filter, MT_NO_VALUE, b->gradients[x]}};
        b->gradients[x] = mt_graph_add(b->g, &data).at[0];
    }
}

static void bias_rule(backward_pass *b, const mt_node *node, mt_value dy)
{
    if (node->op.bias.relu) dy = through_relu(b, node, dy);
    contribute(b, node->in[MT_BIAS_X], dy);
    if (wanted(b, node->in[MT_BIAS_BIAS]))
        contribute(b, node->in[MT_BIAS_BIAS],
                   apply(b, (mt_op){.kind = MT_OP_BIAS_GRAD}, dy, MT_NO_VALUE));
}

/* Running statistics go the way of gradients: summed over the step, then applied. */
static void batch_norm_rule(backward_pass *b, const mt_node *node, mt_value dy)
{
    for (int o = MT_NORM_OUT_MEAN; o <= MT_NORM_OUT_VARIANCE; o++)
        accumulate(b, node->out[o], node->out[o]);
    if (node->op.norm.relu) dy = through_relu(b, node, dy);
    contribute(b, node->in[MT_NORM_ADDEND], dy);
    const float leak = node->op.norm.leak;
    const mt_node gradient = {.op = {.kind = MT_OP_BATCH_NORM_GRAD, .norm = {.leak = leak}},
                              .in = {dy, node->in[MT_NORM_X], node->in[MT_NORM_GAMMA],
                                     node->out[MT_NORM_OUT_MEAN],
                                     node->out[MT_NORM_OUT_INVERSE_SPREAD],
                                     leak != 0 ? node->in[MT_NORM_BETA] : MT_NO_VALUE}};
    const mt_outputs out = mt_graph_add(b->g, &gradient);
    contribute(b, node->in[MT_NORM_X], out.at[MT_NORM_GRAD_OUT_X]);
    contribute(b, node->in[MT_NORM_GAMMA], out.at[MT_NORM_GRAD_OUT_GAMMA]);
    contribute(b, node->in[MT_NORM_BETA], out.at[MT_NORM_GRAD_OUT_BETA]);
}

static void add_rule(backward_pass *b, const mt_node *node, mt_value dy)
{
    contribute(b, node->in[0], dy);
    contribute(b, node->in[1], dy);
}

static void relu_rule(backward_pass *b, const mt_node *node, mt_value dy)
{
    contribute(b, node->in[0], through_relu(b, node, dy));
}

static void leaky_relu_rule(backward_pass *b, const mt_node *node, mt_value dy)
{
    const mt_value x = node->in[MT_LEAKY_X];
    const mt_op op = {.kind = MT_OP_LEAKY_RELU_GRAD, .leaky = node->op.leaky};
    contribute(b, node->in[MT_LEAKY_ADDEND], dy);
    if (wanted(b, x)) contribute(b, x, apply(b, op, dy, x));
}

static void tanh_rule(backward_pass *b, const mt_node *node, mt_value dy)
{
    contribute(b, node->in[0], apply(b, (mt_op){.kind = MT_OP_TANH_GRAD}, dy, node->out[0]));
}

static void multiply_rule(backward_pass *b, const mt_node *node, mt_value dy)
{
    const mt_value x = node->in[MT_MULTIPLY_X], factors = node->in[MT_MULTIPLY_FACTORS];
    if (wanted(b, factors))
        contribute(b, factors, apply(b, (mt_op){.kind = MT_OP_MULTIPLY_GRAD}, dy, x));
    if (wanted(b, x)) contribute(b, x, apply(b, node->op, dy, factors));
}

static void embed_rule(backward_pass *b, const mt_node *node, mt_value dy)
{
    const mt_op op = {.kind = MT_OP_EMBED_GRAD, .embed = {.table = node->op.in[MT_EMBED_TABLE]}};
    contribute(b, node->in[MT_EMBED_TABLE], apply(b, op, node->in[MT_EMBED_WORDS], dy));
}

static void item_rule(backward_pass *b, const mt_node *node, mt_value dy)
{
    b->gradients[node->in[0]] = add_to_item(b, b->gradients[node->in[0]], node->op.item, dy);
}

static void gru_rule(backward_pass *b, const mt_node *node, mt_value dy)
{
    mt_node gradient = {.op = {.kind = MT_OP_GRU_GRAD, .gru = node->op.gru}};
    memcpy(gradient.in, node->in, sizeof gradient.in);
    gradient.in[MT_GRU_DY] = dy;
    const mt_outputs out = mt_graph_add(b->g, &gradient);
    contribute(b, node->in[MT_GRU_INPUT_TERMS], out.at[MT_GRU_OUT_INPUT_TERMS]);
    contribute(b, node->in[MT_GRU_STATE], out.at[MT_GRU_OUT_STATE]);
    for (int gate = 0; gate < MT_GATES; gate++)
        contribute(b, node->in[MT_GRU_STATE_TERMS + gate], out.at[MT_GRU_OUT_STATE_TERMS + gate]);
}

static void attend_rule(backward_pass *b, const mt_node *node, mt_value dy)
{
    const mt_node gradient = {
        .op = {.kind = MT_OP_ATTEND_GRAD,
               .attend = {node->op.attend.glimpses, node->op.in[MT_ATTEND_SCORES].c}},
        .in = {node->out[MT_ATTEND_OUT_WEIGHTS], node->in[MT_ATTEND_X], dy}};
    contribute(b, node->in[MT_ATTEND_SCORES], mt_graph_add(b->g, &gradient).at[0]);
}

static void concat_rule(backward_pass *b, const mt_node *node, mt_value dy)
{
    mt_op op = {.kind = MT_OP_CONCAT_GRAD};
    for (int i = 0; i < MT_MAX_CONCAT; i++) {
        op.concat = (mt_concat_attributes){op.concat.first + op.concat.channels, node->op.in[i].c};
        if (wanted(b, node->in[i])) contribute(b, node->in[i], apply(b, op, dy, MT_NO_VALUE));
    }
}

static void bilinear_rule(backward_pass *b, const mt_node *node, mt_value dy)
{
    const mt_value x = node->in[MT_BILINEAR_X];
    const mt_op op = {.kind = MT_OP_BILINEAR_GRAD, .bilinear = {node->op.in[MT_BILINEAR_X]}};
    if (wanted(b, x)) contribute(b, x, apply(b, op, dy, MT_NO_VALUE));
    contribute(b, node->in[MT_BILINEAR_ADDEND], dy);
}

static void dropout_rule(backward_pass *b, const mt_node *node, mt_value dy)
{
    contribute(b, node->in[MT_DROPOUT_X], apply(b, node->op, dy, node->in[MT_DROPOUT_INFOS]));
}

static void average_pool_rule(backward_pass *b, const mt_node *node, mt_value dy)
{
    const mt_op op = {.kind = MT_OP_AVERAGE_POOL_GRAD, .average = {node->op.in[0]}};
    contribute(b, node->in[0], apply(b, op, dy, MT_NO_VALUE));
}

static void max_pool_rule(backward_pass *b, const mt_node *node, mt_value dy)
{
    const mt_op op = {.kind = MT_OP_MAX_POOL_GRAD, .pool = node->op.pool};
    contribute(b, node->in[0], apply(b, op, dy, node->in[0]));
}

static void upsample_rule(backward_pass *b, const mt_node *node, mt_value dy)
{
    contribute(b, node->in[0], apply(b, (mt_op){.kind = MT_OP_UPSAMPLE_GRAD}, dy, MT_NO_VALUE));
}

/* Finishes the gradient node of an op that reads the pyramid from input `first` on. It has the
 * same inputs, but for each level's gradient so far in place of the level, and then `dy`. */
static void pyramid_rule(backward_pass *b, const mt_node *node, mt_value dy, mt_node *gradient,
                         mt_tensor *shapes, int first)
{
    memcpy(gradient->in, node->in, sizeof gradient->in);
    for (int l = 0; l < MT_MAX_LEVELS; l++) {
        shapes[l] = node->op.in[first + l];
        gradient->in[first + l] = b->gradients[node->in[first + l]];
    }
    gradient->in[first + MT_MAX_LEVELS] = dy;
    const mt_outputs out = mt_graph_add(b->g, gradient);
    for (int l = 0; l < MT_MAX_LEVELS; l++)
        if (wanted(b, node->in[first + l])) b->gradients[node->in[first + l]] = out.at[l];
}

static void patches_rule(backward_pass *b, const mt_node *node, mt_value dy)
{
    mt_node gradient = {.op = {.kind = MT_OP_PATCHES_GRAD, .patches = node->op.patches}};
    pyramid_rule(b, node, dy, &gradient, gradient.op.patches.levels, MT_PATCHES_LEVELS);
}

static void roi_align_rule(backward_pass *b, const mt_node *node, mt_value dy)
{
    mt_node gradient = {.op = {.kind = MT_OP_ROI_ALIGN_GRAD, .roi = node->op.roi}};
    pyramid_rule(b, node, dy, &gradient, gradient.op.roi.levels, MT_ROI_LEVELS);
}

static void roi_pool_rule(backward_pass *b, const mt_node *node, mt_value dy)
{
    mt_node forward = *node, gradient = {.op = {.kind = MT_OP_ROI_POOL_GRAD, .roi = node->op.roi}};
    forward.in[MT_ROI_WINNERS] = node->out[MT_ROI_OUT_WINNERS];
    pyramid_rule(b, &forward, dy, &gradient, gradient.op.roi.levels, MT_ROI_LEVELS);
}

/* No gradient flows through an op that has no rule, such as those that choose boxes. */
static const gradient_rule rules[MT_OP_COUNT] = {
    [MT_OP_CONV] = conv_rule,
    [MT_OP_CONV_DATA_GRAD] = transposed_conv_rule,
    [MT_OP_BATCH_NORM] = batch_norm_rule,
    [MT_OP_BIAS] = bias_rule,
    [MT_OP_ADD] = add_rule,
    [MT_OP_RELU] = relu_rule,
    [MT_OP_LEAKY_RELU] = leaky_relu_rule,
    [MT_OP_TANH] = tanh_rule,
    [MT_OP_MULTIPLY] = multiply_rule,
    [MT_OP_DROPOUT] = dropout_rule,
    [MT_OP_CONCAT] = concat_rule,
    [MT_OP_MAX_POOL] = max_pool_rule,
    [MT_OP_AVERAGE_POOL] = average_pool_rule,
    [MT_OP_UPSAMPLE] = upsample_rule,
    [MT_OP_BILINEAR] = bilinear_rule,
    [MT_OP_PATCHES] = patches_rule,
    [MT_OP_ROI_ALIGN] = roi_align_rule,
    [MT_OP_ROI_POOL] = roi_pool_rule,
    [MT_OP_EMBED] = embed_rule,
    [MT_OP_ITEM] = item_rule,
    [MT_OP_GRU] = gru_rule,
    [MT_OP_ATTEND] = attend_rule,
};

bool mt_gradient_flows_through(mt_op_kind kind)
{
    return rules[kind] != NULL;
}

static bool is_loss(const mt_graph *g, mt_value terms)
{
    for (int i = 0; i < g->loss_count; i++)
        if (g->losses[i].terms == terms) return true;
    return false;
}

/* A loss gives the gradients of its first inputs, in order, after its terms. */
static void loss_rule(backward_pass *b, const mt_node *node)
{
    for (int o = MT_LOSS_OUT_GRADIENT; o < MT_MAX_OUTPUTS && node->out[o]; o++)
        contribute(b, node->in[o - MT_LOSS_OUT_GRADIENT], node->out[o]);
}

static void derive(backward_pass *b)
{
    mt_graph *g = b->g;
    const size_t forward_nodes = g->node_count;
    for (size_t n = 0; n < forward_nodes; n++)
        for (int i = 0; i < MT_MAX_INPUTS; i++)
            b->readers[g->nodes[n].in[i]]++;

    for (size_t n = forward_nodes; n-- > 0;) {
        const mt_node node = g->nodes[n];
        if (is_loss(g, node.out[MT_LOSS_OUT_TERMS]))
            loss_rule(b, &node);
        else if (rules[node.op.kind] && b->gradients[node.out[0]])
            rules[node.op.kind](b, &node, b->gradients[node.out[0]]);

        /* A parameter's gradient is complete once its earliest reader has been passed. */
        for (int i = 0; i < MT_MAX_INPUTS; i++) {
            const mt_value value = node.in[i];
            if (--b->readers[value] > 0 || g->values[value].region == MT_REGION_ARENA) continue;
            settle_uses(b, value);
            if (b->gradients[value]) accumulate(b, value, b->gradients[value]);
        }
    }
}

/* Sums that no node writes would keep the last step's reduced values. */
static void require_all_sums(mt_graph *g)
{
    for (size_t i = 0; i < g->params->param_count && g->error.status == MT_OK; i++) {
        const mt_param *param = &g->params->params[i];
        if (param->trainable && mt_graph_sums_ready(g, param->offset, param->offset + 1) == 0)
            mt_error_set(&g->error, MT_ERR_INTERNAL, "no loss depends on %s", param->name);
    }
}

void mt_graph_derive_backward(mt_graph *g)
{
    if (g->error.status != MT_OK) return;
    backward_pass b = {g, mt_alloc(g->value_count, sizeof *b.gradients, &g->error),
                       mt_alloc(g->value_count, sizeof *b.readers, &g->error),
                       mt_alloc(g->value_count, sizeof *b.uses, &g->error)};
    if (b.gradients && b.readers && b.uses) derive(&b);
    free(b.gradients);
    free(b.readers);
    free(b.uses);
    require_all_sums(g);
}
