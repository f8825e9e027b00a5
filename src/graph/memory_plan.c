/* The arena's layout: buffers whose lifetimes do not overlap share memory. */
#include "graph/graph.h"

#include "base/memory.h"

#include <stdlib.h>

/* Lives from node `first` to node `last`, both included. */
typedef struct {
    size_t bytes, first, last, offset;
} buffer;

typedef struct {
    mt_graph *g;
    buffer *buffers; /* one per node for its workspace, then one per value */
    size_t buffer_count;
    size_t *last_read; /* of each value */
    size_t *buffer_of; /* each value */
    buffer **order;
} planner;

static void find_last_reads(planner *p)
{
    const mt_graph *g = p->g;
    for (size_t n = 0; n < g->node_count; n++) {
        for (int i = 0; i < MT_MAX_INPUTS; i++)
            p->last_read[g->nodes[n].in[i]] = n;
        for (int o = 0; o < MT_MAX_OUTPUTS; o++)
            p->last_read[g->nodes[n].out[o]] = n;
    }
    for (size_t v = 0; v < g->value_count; v++)
        if (g->values[v].name) p->last_read[v] = g->node_count;
}

/* An input that dies at node `n` and that the op can overwrite with `output`, or MT_NO_VALUE. */
static mt_value dying_input(const planner *p, size_t n, int output)
{
    const mt_node *node = &p->g->nodes[n];
    for (int i = 0; i < MT_MAX_INPUTS; i++) {
        const mt_value value = node->in[i];
        bool usable =
            value && p->g->values[value].region == MT_REGION_ARENA && p->last_read[value] == n;
        for (int other = 0; other < MT_MAX_INPUTS && usable; other++)
            if (node->in[other] == value) usable = mt_op_may_overwrite(&node->op, output, other);
        if (usable) return value;
    }
    return MT_NO_VALUE;
}

static void make_buffers(planner *p, const size_t *workspaces)
{
    const mt_graph *g = p->g;
    p->buffer_count = g->node_count;
    for (size_t n = 0; n < g->node_count; n++) {
        p->buffers[n] = (buffer){mt_round_up(workspaces[n], MT_ALIGNMENT), n, n, 0};
        for (int o = 0; o < MT_MAX_OUTPUTS; o++) {
            const mt_value value = g->nodes[n].out[o];
            if (!value || g->values[value].region != MT_REGION_ARENA) continue;
            const mt_value heir = dying_input(p, n, o);
            p->buffer_of[value] = heir ? p->buffer_of[heir] : p->buffer_count++;
            buffer *home = &p->buffers[p->buffer_of[value]];
            if (!heir)
                *home = (buffer){mt_round_up(mt_tensor_bytes(mt_shape(g, value)), MT_ALIGNMENT), n,
                                 0, 0};
            home->last = p->last_read[value];
        }
    }
}

static int by_falling_size(const void *left, const void *right)
{
    const buffer *a = *(buffer *const *)left, *b = *(buffer *const *)right;
    if (a->bytes != b->bytes) return a->bytes < b->bytes ? 1 : -1;
    return (a > b) - (a < b);
}

/* Largest first, each at the lowest offset that is free for its whole life. The buffers placed so
 * far stay at the front of `order`, by rising offset. */
static size_t place_buffers(planner *p)
{
    for (size_t i = 0; i < p->buffer_count; i++)
        p->order[i] = &p->buffers[i];
    qsort(p->order, p->buffer_count, sizeof(buffer *), by_falling_size);

    size_t end = 0;
    for (size_t placed = 0; placed < p->buffer_count; placed++) {
        buffer *next = p->order[placed];
        for (size_t i = 0; i < placed && p->order[i]->offset < next->offset + next->bytes; i++) {
            const buffer *other = p->order[i];
            if (other->first <= next->last && next->first <= other->last &&
                other->offset + other->bytes > next->offset)
                next->offset = other->offset + other->bytes;
        }
        size_t at = placed;
        for (; at > 0 && p->order[at - 1]->offset > next->offset; at--)
            p->order[at] = p->order[at - 1];
        p->order[at] = next;
        if (next->offset + next->bytes > end) end = next->offset + next->bytes;
    }
    return end;
}

mt_status mt_graph_plan_memory(mt_graph *g, size_t *workspaces, size_t *arena_bytes, mt_error *err)
{
    const size_t most = g->node_count + g->value_count;
    planner p = {.g = g,
                 .buffers = mt_alloc(most, sizeof(buffer), err),
                 .last_read = mt_alloc(g->value_count, sizeof(size_t), err),
                 .buffer_of = mt_alloc(g->value_count, sizeof(size_t), err),
                 .order = mt_alloc(most, sizeof(buffer *), err)};
    const bool allocated = p.buffers && p.last_read && p.buffer_of && p.order;
    if (allocated) {
        find_last_reads(&p);
        make_buffers(&p, workspaces);
        *arena_bytes = place_buffers(&p);
        for (size_t n = 0; n < g->node_count; n++)
            workspaces[n] = p.buffers[n].offset;
        for (size_t v = 1; v < g->value_count; v++)
            if (g->values[v].region == MT_REGION_ARENA)
                g->values[v].offset = p.buffers[p.buffer_of[v]].offset;
    }
    free(p.buffers);
    free(p.last_read);
    free(p.buffer_of);
    free(p.order);
    return allocated ? MT_OK : MT_ERR_MEMORY;
}
