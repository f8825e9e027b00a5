#include "device/program.h"

#include "base/memory.h"

#include <stdlib.h>

static mt_status blame(const mt_program *program, size_t node, mt_error *err)
{
    const mt_op *op = &program->graph->nodes[node].op;
    mt_error_prefix(err, "%s: %s to %dx%dx%dx%d", program->device->name, mt_op_name(op->kind),
                    op->out[0].n, op->out[0].h, op->out[0].w, op->out[0].c);
    return err->status;
}

static mt_status prepare(mt_program *p, mt_error *err)
{
    const size_t nodes = p->graph->node_count;
    MT_TRY(mt_graph_check(p->graph, err));
    p->kernels = mt_alloc(nodes, sizeof(mt_kernel *), err);
    p->workspaces = mt_alloc(nodes, sizeof *p->workspaces, err);
    if (!p->kernels || !p->workspaces) return MT_ERR_MEMORY;
    for (size_t n = 0; n < nodes; n++) {
        mt_activity_item(mt_op_name(p->graph->nodes[n].op.kind));
        if (p->device->backend->prepare(p->device, &p->graph->nodes[n].op, &p->kernels[n],
                                        &p->workspaces[n], err) != MT_OK)
            return blame(p, n, err);
    }
    mt_activity_item(NULL);
    return mt_graph_plan_memory(p->graph, p->workspaces, &p->arena_bytes, err);
}

mt_status mt_program_create(mt_device *device, mt_graph *graph, mt_program **out, mt_error *err)
{
    mt_program *program = *out = mt_alloc(1, sizeof *program, err);
    if (!program) {
        mt_graph_free(graph);
        return MT_ERR_MEMORY;
    }
    program->device = device;
    program->graph = graph;
    const mt_status status = prepare(program, err);
    if (status != MT_OK) {
        mt_program_free(program);
        *out = NULL;
    }
    return status;
}

void mt_program_free(mt_program *program)
{
    if (!program) return;
    for (size_t n = 0; program->kernels && n < program->graph->node_count; n++)
        program->device->backend->discard(program->device, program->kernels[n]);
    free(program->kernels);
    free(program->workspaces);
    mt_graph_free(program->graph);
    free(program);
}

void *mt_program_address(const mt_program *program, const mt_regions *regions, mt_value value)
{
    const mt_value_info *info = &program->graph->values[value];
    return value ? (char *)regions->at[info->region] + info->offset : NULL;
}

mt_operands mt_program_operands(const mt_program *program, const mt_regions *regions, size_t node)
{
    const mt_node *at = &program->graph->nodes[node];
    mt_operands operands = {.workspace =
                                (char *)regions->at[MT_REGION_ARENA] + program->workspaces[node]};
    for (int i = 0; i < MT_MAX_INPUTS; i++)
        operands.in[i] = mt_program_address(program, regions, at->in[i]);
    for (int o = 0; o < MT_MAX_OUTPUTS; o++)
        operands.out[o] = mt_program_address(program, regions, at->out[o]);
    return operands;
}

mt_status mt_program_run(const mt_program *program, const mt_regions *regions, size_t begin,
                         size_t end, mt_error *err)
{
    for (size_t n = begin; n < end; n++) {
        const mt_operands operands = mt_program_operands(program, regions, n);
        if (mt_launch(program->device, &program->graph->nodes[n].op, program->kernels[n], &operands,
                      err) != MT_OK)
            return blame(program, n, err);
    }
    return MT_OK;
}
