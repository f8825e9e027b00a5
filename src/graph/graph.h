/* graph.h: a static list of ops over values, in the order that they run.
 * A graph keeps its first error, and later calls do nothing, so builders check once at the end.
 * Ownership: a graph owns its nodes and values, and borrows the parameter table and all names.
 * Threads: one while it is built; read-only afterwards. */
#ifndef MT_GRAPH_GRAPH_H
#define MT_GRAPH_GRAPH_H

#include "graph/params.h"

/* An index into a graph's values. */
typedef int mt_value;
enum { MT_NO_VALUE = 0, MT_MAX_LOSSES = 8 };

/* The buffer that a value lies in. All but the arena outlive a run of the graph. */
typedef enum {
    MT_REGION_ARENA,
    MT_REGION_BATCH,
    MT_REGION_WEIGHTS,
    MT_REGION_FILTERS,
    MT_REGION_SUMS,     /* of gradients, at the parameters' offsets */
    MT_REGION_CONTROLS, /* an mt_pass_controls */
    MT_REGION_FAULT,    /* 1 + the index of a parameter with a bad gradient, or 0 */
    MT_REGION_COUNT
} mt_region;

/* The parameters that a value is made of, one after the other along its rows; or the running
 * statistic that it is this micro-batch's sample of. */
typedef struct {
    int count, params[MT_FILTER_PARTS];
    mt_value row_scale; /* what each row was multiplied by */
} mt_value_source;

typedef struct {
    mt_tensor tensor;
    mt_region region;
    size_t offset;    /* in bytes; in the arena, set by the memory plan */
    const char *name; /* a named value can still be read after the run */
    bool needs_gradient;
    bool recurrent; /* a filter that meets rows of one shape at many steps */
    mt_value_source source;
    mt_value counts; /* see mt_graph_skip_padding() */
} mt_value_info;

typedef struct {
    mt_op op;
    mt_value in[MT_MAX_INPUTS], out[MT_MAX_OUTPUTS];
} mt_node;

typedef struct {
    mt_value at[MT_MAX_OUTPUTS];
} mt_outputs;

typedef struct {
    const char *name;
    mt_value terms;
    int index;
} mt_loss;

/* A parameter's sums, in elements, and how many nodes have run once a term has been added. */
typedef struct {
    size_t begin, end, nodes;
} mt_accumulation;

typedef struct {
    bool training;
    mt_dtype dtype;     /* of activations and filters */
    mt_dtype sum_dtype; /* of gradient sums */
    int passes;         /* micro-batches in a step */
    int image_channels;
} mt_graph_options;

typedef struct {
    mt_graph_options options;
    const mt_params *params;
    mt_params *declaring; /* the same table while layers may still add to it, else NULL */
    mt_value_info *values;
    mt_node *nodes;
    mt_accumulation *accumulations; /* in the order that they run */
    size_t value_count, value_capacity, node_count, node_capacity;
    size_t accumulation_count, accumulation_capacity;
    mt_loss losses[MT_MAX_LOSSES];
    int loss_count;
    mt_error error;
} mt_graph;

mt_status mt_graph_create(const mt_graph_options *options, const mt_params *params, mt_graph **out,
                          mt_error *err);
/* Accepts NULL. */
void mt_graph_free(mt_graph *g);
mt_status mt_graph_check(const mt_graph *g, mt_error *err);

static inline mt_tensor mt_shape(const mt_graph *g, mt_value value)
{
    return g->values[value].tensor;
}

/* A value outside the arena. Asking again for the same one gives the same value. */
mt_value mt_graph_external(mt_graph *g, mt_region region, size_t offset, mt_tensor tensor);
mt_value mt_graph_param(mt_graph *g, int param);
mt_value mt_graph_controls(mt_graph *g);

/* Appends a node. Its op takes the shapes of the inputs, but where it already has one, which views
 * the same memory. Outputs that are not given become new values in the arena. */
mt_outputs mt_graph_add(mt_graph *g, const mt_node *node);

/* Says that the maps of `value` are lists with these counts, and that no result depends on the
 * items past them. Convolutions of it, of what they give and of the gradients may skip those. */
void mt_graph_skip_padding(mt_graph *g, mt_value value, mt_value counts);

/* Adds rows of `gradient`, from `first_row` and times `row_scale` if given, to a parameter's sums.
 * No node may move afterwards, so fusion comes first. */
void mt_graph_accumulate(mt_graph *g, int param, mt_value gradient, int first_row,
                         mt_value row_scale);

void mt_graph_name(mt_graph *g, mt_value value, const char *name);
/* MT_NO_VALUE if there is none. */
mt_value mt_graph_find(const mt_graph *g, const char *name);
void mt_graph_name_loss(mt_graph *g, mt_value terms, int index, const char *name);

/* Merges each sum and activation into the op before it, if that can and has no other reader. */
void mt_graph_fuse(mt_graph *g);
bool mt_gradient_flows_through(mt_op_kind kind);
/* Appends the backward pass of all losses, ending in the sums of the trainable parameters. */
void mt_graph_derive_backward(mt_graph *g);

/* Lays out the arena by lifetime. `workspaces` holds each node's workspace size on entry, and its
 * offset on return. */
mt_status mt_graph_plan_memory(mt_graph *g, size_t *workspaces, size_t *arena_bytes, mt_error *err);

/* How many nodes must have run before the sums from `begin` to `end`, in elements, are final. */
size_t mt_graph_sums_ready(const mt_graph *g, size_t begin, size_t end);

#endif
