/* What the stand-in cuDNN accepts, and which engines it offers for it. */
#include "cudnn_standin.h"

#include "../sim/sim.h"

#include <string.h>

#define FORWARD CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR
#define BACKWARD_DATA CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR
#define POINTWISE CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR
#define REQUIRE(condition, message)                                                                \
    do {                                                                                           \
        if (!(condition)) return dnn_refuse(CUDNN_STATUS_BAD_PARAM, message);                      \
    } while (0)

ref_array dnn_array(const dnn_tensor *tensor)
{
    ref_array array = {.type = tensor->type == CUDNN_DATA_FLOAT  ? REF_F32
                               : tensor->type == CUDNN_DATA_HALF ? REF_F16
                                                                 : REF_BF16};
    memcpy(array.sizes, tensor->sizes, sizeof array.sizes);
    memcpy(array.strides, tensor->strides, sizeof array.strides);
    return array;
}

cudnnStatus_t dnn_check_tensor(const dnn_tensor *t)
{
    if (t->type != CUDNN_DATA_FLOAT && t->type != CUDNN_DATA_HALF && t->type != CUDNN_DATA_BFLOAT16)
        sim_die("cuDNN data type %d is not simulated", t->type);
    for (int axis = 0; axis < REF_AXES; axis++)
        REQUIRE(t->sizes[axis] > 0 && t->strides[axis] > 0, "sizes and strides must be positive");
    REQUIRE(t->alignment > 0 && t->alignment % (int64_t)ref_type_size(dnn_array(t).type) == 0,
            "the alignment must be a multiple of the element's size");
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t dnn_check_convolution(const dnn_convolution *c)
{
    REQUIRE(c->axes == 2, "the spatial dimensions differ from the lengths of the arrays");
    REQUIRE(c->mode == CUDNN_CONVOLUTION || c->mode == CUDNN_CROSS_CORRELATION, "an unknown mode");
    for (int axis = 0; axis < 2; axis++)
        REQUIRE(c->stride[axis] > 0 && c->dilation[axis] > 0 && c->before[axis] >= 0 &&
                    c->after[axis] >= 0,
                "a stride, dilation or padding is out of range");
    return CUDNN_STATUS_SUCCESS;
}

/* The tensors of a convolution op by their roles in the forward pass. */
typedef struct {
    const dnn_tensor *x, *w, *y;
} roles;

static roles roles_of(const dnn_op *op)
{
    if (op->type == FORWARD) return (roles){&op->in[0], &op->in[1], &op->out};
    if (op->type == BACKWARD_DATA) return (roles){&op->out, &op->in[1], &op->in[0]};
    return (roles){&op->in[1], &op->out, &op->in[0]};
}

ref_geometry dnn_geometry(const dnn_op *op)
{
    const roles t = roles_of(op);
    ref_geometry g = {.n = t.x->sizes[0],
                      .c = t.x->sizes[1],
                      .k = t.y->sizes[1],
                      .flipped = op->convolution.mode == CUDNN_CONVOLUTION};
    for (int axis = 0; axis < 2; axis++) {
        g.input[axis] = t.x->sizes[2 + axis];
        g.output[axis] = t.y->sizes[2 + axis];
        g.window[axis] = t.w->sizes[2 + axis];
        g.stride[axis] = op->convolution.stride[axis];
        g.pad[axis] = op->convolution.before[axis];
        g.dilation[axis] = op->convolution.dilation[axis];
    }
    return g;
}

static cudnnStatus_t check_convolution_op(const dnn_op *op)
{
    const roles t = roles_of(op);
    const ref_geometry g = dnn_geometry(op);
    REQUIRE(t.y->sizes[0] == g.n, "x and y differ in their number of images");
    REQUIRE(t.w->sizes[0] == g.k && t.w->sizes[1] == g.c, "the filter's channels fit no x and y");
    for (int axis = 0; axis < 2; axis++) {
        const int64_t room = g.input[axis] + g.pad[axis] + op->convolution.after[axis] -
                             ((g.window[axis] - 1) * g.dilation[axis] + 1);
        REQUIRE(room >= 0 && g.output[axis] == room / g.stride[axis] + 1,
                "the size of y does not follow from x, the filter and the convolution");
    }
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t check_pointwise_op(const dnn_op *op)
{
    const cudnnPointwiseMode_t mode = op->pointwise.mode;
    if (mode != CUDNN_POINTWISE_ADD && mode != CUDNN_POINTWISE_RELU_FWD &&
        mode != CUDNN_POINTWISE_IDENTITY)
        sim_die("cuDNN pointwise mode %d is not simulated", mode);
    REQUIRE(op->in[1].present == (mode == CUDNN_POINTWISE_ADD), "the wrong number of inputs");
    for (int axis = 0; axis < REF_AXES; axis++) {
        const int64_t size = op->out.sizes[axis], second = op->in[1].sizes[axis];
        REQUIRE(op->in[0].sizes[axis] == size, "x and y differ in size");
        REQUIRE(!op->in[1].present || second == size || second == 1, "b cannot be broadcast");
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t dnn_check_op(const dnn_op *op)
{
    const ref_array out = dnn_array(&op->out);
    REQUIRE(!ref_aliases_itself(&out), "the strides of the output make elements overlap");
    return op->type == POINTWISE ? check_pointwise_op(op) : check_convolution_op(op);
}

static bool same_tensor(const dnn_tensor *a, const dnn_tensor *b)
{
    return a->type == b->type && a->is_virtual == b->is_virtual &&
           memcmp(a->sizes, b->sizes, sizeof a->sizes) == 0 &&
           memcmp(a->strides, b->strides, sizeof a->strides) == 0;
}

static cudnnStatus_t check_ids(const dnn_graph *graph)
{
    const dnn_tensor *seen[DNN_MAX_TENSORS];
    int count = 0;
    for (const dnn_op *op = graph->ops; op < graph->ops + graph->count; op++)
        for (int i = 0; i < 3; i++) {
            const dnn_tensor *tensor = i < 2 ? &op->in[i] : &op->out;
            if (!tensor->present) continue;
            for (int s = 0; s < count; s++)
                REQUIRE(seen[s]->id != tensor->id || (i < 2 && same_tensor(seen[s], tensor)),
                        "two tensors share an id");
            seen[count++] = tensor;
        }
    return CUDNN_STATUS_SUCCESS;
}

static bool comes_next(const dnn_op *op, const dnn_op *previous)
{
    if (!previous) return op->type != POINTWISE;
    return op->type == POINTWISE && op->in[0].id == previous->out.id;
}

cudnnStatus_t dnn_check_graph(dnn_graph *graph)
{
    dnn_op *const end = graph->ops + graph->count;
    for (dnn_op *place = graph->ops; place < end; place++) {
        dnn_op *op = place;
        while (!comes_next(op, place == graph->ops ? NULL : place - 1))
            if (++op == end) return dnn_refuse(CUDNN_STATUS_BAD_PARAM, "the ops form no chain");
        const dnn_op found = *op;
        *op = *place;
        *place = found;
        REQUIRE(found.out.is_virtual == (place + 1 < end), "only inner results can be virtual");
        REQUIRE(!found.in[1].is_virtual, "a virtual tensor has no producer");
    }
    REQUIRE(!graph->ops[0].in[0].is_virtual, "a virtual tensor has no producer");
    return check_ids(graph);
}

cudnnStatus_t dnn_check_pack(const dnn_pack *pack)
{
    REQUIRE(pack->id_count == pack->pointer_count, "ids and pointers differ in number");
    for (int64_t i = 0; i < pack->id_count; i++)
        for (int64_t j = 0; j < i; j++)
            REQUIRE(pack->ids[i] != pack->ids[j], "an id is given twice");
    return CUDNN_STATUS_SUCCESS;
}

#define NOTES(count, ...) .note_count = (count), .notes = {__VA_ARGS__}
static const dnn_engine atomic = {"atomic", "is not deterministic", .plans = true,
                                  NOTES(1, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)};
static const dnn_engine compiled = {"compiled", "is compiled at run time", .plans = true,
                                    .behavior_count = 1,
                                    .behaviors = {CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION}};
static const dnn_engine converting = {
    "converting", "narrows fp32 inputs to 16 bits", .plans = true,
    NOTES(2, CUDNN_NUMERICAL_NOTE_TENSOR_CORE, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS)};
static const dnn_engine greedy = {"greedy", .workspace = INT64_C(1) << 40, .plans = true};
static const dnn_engine refusing = {.name = "refusing"};
static const dnn_engine tensor_core = {"tensor_core", .workspace = 4099, .plans = true,
                                       NOTES(1, CUDNN_NUMERICAL_NOTE_TENSOR_CORE)};
static const dnn_engine plain = {"plain", .workspace = 131, .plans = true};

static bool types_fit(const dnn_plan *plan)
{
    const dnn_op *first = plan->graph.ops, *last = first + plan->graph.count - 1;
    const cudnnDataType_t type = first->in[0].type;
    for (const dnn_op *op = first + 1; op <= last; op++)
        if (op->pointwise.compute != CUDNN_DATA_FLOAT) return false;
    return first->convolution.compute == CUDNN_DATA_FLOAT && first->in[1].type == type &&
           (type != CUDNN_DATA_BFLOAT16 || plan->architecture >= 80) &&
           (last->out.type == type ||
            (last->out.type == CUDNN_DATA_FLOAT && first->type == FORWARD));
}

int dnn_engines(const dnn_plan *plan, cudnnBackendHeurMode_t mode,
                const dnn_engine *engines[DNN_MAX_ENGINES])
{
    if (!plan->architecture || !types_fit(plan)) return 0;
    const dnn_op *first = plan->graph.ops;
    const ref_geometry g = dnn_geometry(first);
    const bool fused = plan->graph.count > 1, fp32 = first->in[0].type == CUDNN_DATA_FLOAT;
    int count = 0;
    engines[count++] = &compiled;
    if (fused && (first->type != FORWARD || !ref_fusion_offered())) return count;
    engines[count++] = &atomic;
    if (fp32) engines[count++] = &converting;
    engines[count++] = &greedy;
    engines[count++] = &refusing;
    /* Odd channel counts are left to the fallback list, so that asking for it is tested. */
    if (mode != CUDNN_HEUR_MODE_FALLBACK) {
        if (g.c % 8 || g.k % 8) return count;
        if (!fp32 || plan->architecture >= 80) engines[count++] = &tensor_core;
    }
    engines[count++] = &plain;
    return count;
}
