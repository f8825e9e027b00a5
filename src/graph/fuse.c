/* Fusion: an op takes over what it can of the leaky ReLU, the sum and the ReLU that follow it. */
#include "graph/graph.h"

#include "base/memory.h"

#include <stdlib.h>

typedef struct {
    size_t producer;
    int readers;
} value_use;

/* Where a node keeps what can be merged into it; NULL members for what cannot. */
typedef struct {
    mt_value *addend;
    mt_tensor *addend_shape;
    bool *relu;
    float *leak;
} epilogue;

static epilogue epilogue_of(mt_node *node)
{
    if (node->op.kind == MT_OP_CONV)
        return (epilogue){&node->in[MT_CONV_ADDEND], &node->op.in[MT_CONV_ADDEND],
                          .relu = &node->op.conv.relu};
    if (node->op.kind == MT_OP_BATCH_NORM)
        return (epilogue){&node->in[MT_NORM_ADDEND], &node->op.in[MT_NORM_ADDEND],
                          &node->op.norm.relu, &node->op.norm.leak};
    if (node->op.kind == MT_OP_LEAKY_RELU)
        return (epilogue){&node->in[MT_LEAKY_ADDEND],
                          .addend_shape = &node->op.in[MT_LEAKY_ADDEND]};
    if (node->op.kind == MT_OP_BIAS) return (epilogue){.relu = &node->op.bias.relu};
    return (epilogue){0};
}

/* Moves the producer of input `side` down to node `at`, where every operand exists, and lets it do
 * that node's work. Returns whether it could. */
static bool merge(mt_graph *g, const value_use *uses, bool *removed, size_t at, int side)
{
    mt_node *node = &g->nodes[at];
    const mt_value value = node->in[side];
    if (g->values[value].region != MT_REGION_ARENA || g->values[value].name ||
        uses[value].readers != 1)
        return false;

    mt_node producer = g->nodes[uses[value].producer];
    const epilogue tail = epilogue_of(&producer);
    if ((tail.relu && *tail.relu) || producer.out[0] != value) return false;
    if (node->op.kind == MT_OP_RELU) {
        if (!tail.relu) return false;
        *tail.relu = true;
    } else if (node->op.kind == MT_OP_LEAKY_RELU) {
        if (!tail.leak || *tail.leak != 0 || *tail.addend) return false;
        *tail.leak = node->op.leaky.leak;
    } else {
        if (!tail.addend || *tail.addend) return false;
        *tail.addend = node->in[1 - side];
        *tail.addend_shape = node->op.in[1 - side];
    }
    producer.out[0] = node->out[0];
    removed[uses[value].producer] = true;
    *node = producer;
    return true;
}

void mt_graph_fuse(mt_graph *g)
{
    if (g->error.status != MT_OK) return;
    value_use *uses = mt_alloc(g->value_count, sizeof *uses, &g->error);
    bool *removed = mt_alloc(g->node_count, sizeof *removed, &g->error);
    if (uses && removed) {
        for (size_t n = 0; n < g->node_count; n++)
            for (int i = 0; i < MT_MAX_INPUTS; i++)
                uses[g->nodes[n].in[i]].readers++;
        for (size_t n = 0; n < g->node_count; n++) {
            const mt_op_kind kind = g->nodes[n].op.kind;
            const bool merges = kind == MT_OP_ADD || kind == MT_OP_RELU || kind == MT_OP_LEAKY_RELU;
            if (merges && !merge(g, uses, removed, n, 0) && kind == MT_OP_ADD)
                merge(g, uses, removed, n, 1);
            for (int o = 0; o < MT_MAX_OUTPUTS; o++)
                uses[g->nodes[n].out[o]].producer = n;
        }
        size_t kept = 0;
        for (size_t n = 0; n < g->node_count; n++)
            if (!removed[n]) g->nodes[kept++] = g->nodes[n];
        g->node_count = kept;
    }
    free(uses);
    free(removed);
}
