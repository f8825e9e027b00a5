#include "graph/graph.h"

#include "base/memory.h"
#include "math/update.h"

#include <stdlib.h>

static mt_value add_value(mt_graph *g, mt_value_info info)
{
    if (g->error.status != MT_OK || mt_reserve(&g->values, &g->value_capacity, g->value_count + 1,
                                               sizeof *g->values, &g->error) != MT_OK)
        return MT_NO_VALUE;
    g->values[g->value_count] = info;
    return (mt_value)g->value_count++;
}

mt_status mt_graph_create(const mt_graph_options *options, const mt_params *params, mt_graph **out,
                          mt_error *err)
{
    mt_graph *g = *out = mt_alloc(1, sizeof *g, err);
    if (!g) return MT_ERR_MEMORY;
    g->options = *options;
    g->params = params;
    add_value(g, (mt_value_info){0}); /* MT_NO_VALUE */
    const mt_status status = mt_graph_check(g, err);
    if (status != MT_OK) {
        mt_graph_free(g);
        *out = NULL;
    }
    return status;
}

void mt_graph_free(mt_graph *g)
{
    if (!g) return;
    free(g->values);
    free(g->nodes);
    free(g->accumulations);
    free(g);
}

mt_status mt_graph_check(const mt_graph *g, mt_error *err)
{
    if (g->error.status != MT_OK) *err = g->error;
    return g->error.status;
}

mt_value mt_graph_external(mt_graph *g, mt_region region, size_t offset, mt_tensor tensor)
{
    /* Nothing has an offset while parameters are being declared. */
    for (size_t v = 1; v < g->value_count && !g->declaring; v++)
        if (g->values[v].region == region && g->values[v].offset == offset &&
            mt_same_tensor(g->values[v].tensor, tensor))
            return (mt_value)v;
    return add_value(g, (mt_value_info){.tensor = tensor, .region = region, .offset = offset});
}

mt_value mt_graph_param(mt_graph *g, int param)
{
    if (param == MT_NO_PARAM) return MT_NO_VALUE;
    const mt_param *p = &g->params->params[param];
    const mt_value value =
        mt_graph_external(g, MT_REGION_WEIGHTS, p->offset * sizeof(float), p->tensor);
    if (value && p->trainable) {
        g->values[value].needs_gradient = true;
        g->values[value].source = (mt_value_source){.count = 1, .params = {param}};
    }
    return value;
}

mt_value mt_graph_controls(mt_graph *g)
{
    return mt_graph_external(g, MT_REGION_CONTROLS, 0, mt_vector(MT_U8, sizeof(mt_pass_controls)));
}

static bool is_convolution(mt_op_kind kind)
{
    return kind == MT_OP_CONV || kind == MT_OP_CONV_DATA_GRAD || kind == MT_OP_CONV_FILTER_GRAD;
}

/* The output, if any, whose items each come from the same item of the first input. */
static int itemwise_output(mt_op_kind kind)
{
    switch (kind) {
    case MT_OP_CONV:
    case MT_OP_CONV_DATA_GRAD:
    case MT_OP_BIAS:
    case MT_OP_RELU:
    case MT_OP_RELU_GRAD: return 0;
    case MT_OP_MASK_LOSS: return MT_LOSS_OUT_GRADIENT;
    default: return -1;
    }
}

void mt_graph_skip_padding(mt_graph *g, mt_value value, mt_value counts)
{
    if (value) g->values[value].counts = counts;
}

mt_outputs mt_graph_add(mt_graph *g, const mt_node *node)
{
    mt_outputs outputs = {0};
    mt_node added = *node;
    const mt_value counts = g->values[added.in[0]].counts;
    if (is_convolution(added.op.kind)) added.in[MT_CONV_COUNTS] = counts;
    bool needs_gradient = false;
    for (int i = 0; i < MT_MAX_INPUTS; i++) {
        if (added.op.in[i].dtype == MT_ABSENT) added.op.in[i] = mt_shape(g, added.in[i]);
        needs_gradient |= g->values[added.in[i]].needs_gradient;
    }
    needs_gradient &= mt_gradient_flows_through(added.op.kind);
    if (added.op.kind == MT_OP_ROI_POOL)
        added.op.roi.winners = needs_gradient && g->options.training;
    if (g->error.status != MT_OK || mt_op_infer(&added.op, &g->error) != MT_OK ||
        mt_reserve(&g->nodes, &g->node_capacity, g->node_count + 1, sizeof *g->nodes, &g->error))
        return outputs;

    for (int i = 0; i < MT_MAX_OUTPUTS; i++) {
        if (!added.out[i] && added.op.out[i].dtype != MT_ABSENT)
            added.out[i] = add_value(
                g, (mt_value_info){.tensor = added.op.out[i], .needs_gradient = needs_gradient});
        if (i == itemwise_output(added.op.kind)) mt_graph_skip_padding(g, added.out[i], counts);
        outputs.at[i] = added.out[i];
    }
    g->nodes[g->node_count++] = added;
    return outputs;
}

static mt_tensor as_rows(mt_tensor vector)
{
    return (mt_tensor){vector.dtype, vector.c, 1, 1, 1};
}

void mt_graph_accumulate(mt_graph *g, int param, mt_value gradient, int first_row,
                         mt_value row_scale)
{
    if (g->error.status != MT_OK) return;
    const mt_param *p = &g->params->params[param];
    const bool vector = p->file_rank == 1;
    const mt_tensor sums =
        mt_with_dtype(vector ? as_rows(p->tensor) : p->tensor, g->options.sum_dtype);
    const mt_value controls = mt_graph_controls(g);
    const mt_value fault = mt_graph_external(g, MT_REGION_FAULT, 0, mt_vector(MT_I32, 1));
    const mt_value target =
        mt_graph_external(g, MT_REGION_SUMS, p->offset * mt_dtype_size(sums.dtype), sums);

    mt_node node = {
        .op = {.kind = MT_OP_ACCUMULATE,
               .accumulate = {sums, first_row, param + 1, mt_fixed_limit(g->options.passes),
                              .unscale = p->role != MT_ROLE_STATISTIC}},
        .in = {gradient, row_scale, controls},
        .out = {target, fault}};
    if (vector) node.op.in[MT_ACCUMULATE_GRADIENT] = as_rows(mt_shape(g, gradient));
    mt_graph_add(g, &node);
    if (g->error.status == MT_OK &&
        mt_reserve(&g->accumulations, &g->accumulation_capacity, g->accumulation_count + 1,
                   sizeof *g->accumulations, &g->error) == MT_OK)
        g->accumulations[g->accumulation_count++] =
            (mt_accumulation){p->offset, p->offset + mt_elements(sums), g->node_count};
}

void mt_graph_name(mt_graph *g, mt_value value, const char *name)
{
    if (value) g->values[value].name = name;
}

mt_value mt_graph_find(const mt_graph *g, const char *name)
{
    for (size_t v = 1; v < g->value_count; v++)
        if (g->values[v].name && strcmp(g->values[v].name, name) == 0) return (mt_value)v;
    return MT_NO_VALUE;
}

void mt_graph_name_loss(mt_graph *g, mt_value terms, int index, const char *name)
{
    if (g->loss_count == MT_MAX_LOSSES) {
        mt_error_set(&g->error, MT_ERR_INTERNAL, "a graph has more than %d losses", MT_MAX_LOSSES);
        return;
    }
    mt_graph_name(g, terms, name);
    g->losses[g->loss_count++] = (mt_loss){name, terms, index};
}

size_t mt_graph_sums_ready(const mt_graph *g, size_t begin, size_t end)
{
    for (size_t count = g->accumulation_count; count > 0; count--) {
        const mt_accumulation *last = &g->accumulations[count - 1];
        if (last->begin < end && last->end > begin) return last->nodes;
    }
    return 0;
}
