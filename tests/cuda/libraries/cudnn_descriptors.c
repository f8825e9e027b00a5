/* The entry points of the stand-in cuDNN: handles, and descriptors with their attributes. */
#include "cudnn_standin.h"

#include "../sim/sim.h"
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    cudnnBackendDescriptorType_t type;
    bool finalized;
    uint64_t given; /* a bit for each row of `attributes` */
    dnn_tensor tensor;
    dnn_op op;
    dnn_plan plan;
    dnn_pack pack;
    cudnnBackendHeurMode_t mode;
    int architecture; /* from a handle or device properties given to this descriptor */
} descriptor;

typedef struct {
    cudnnBackendDescriptorType_t owner;
    cudnnBackendAttributeName_t name;
    const char *text;
    bool required;
    size_t offset, size; /* of the field, and of one element in it */
    cudnnBackendAttributeType_t type;
    int64_t count;
    size_t count_offset; /* if not 0, `count` is a limit, and the number given is kept here */
    cudnnBackendDescriptorType_t source; /* for an attribute that is a descriptor */
    size_t source_offset;
} attribute;

#define TYPE(name) CUDNN_BACKEND_##name##_DESCRIPTOR
#define AT(field) offsetof(descriptor, field)
#define FIELD(owner_, name_, required_, field)                                                     \
    .owner = TYPE(owner_), .name = CUDNN_ATTR_##name_, .text = #name_, .required = (required_),    \
    .offset = AT(field), .size = sizeof(((descriptor *)0)->field)
#define ONE(type_) .type = CUDNN_TYPE_##type_, .count = 1
#define EXACTLY(count_) .type = CUDNN_TYPE_INT64, .count = (count_)
#define UP_TO(count_, type_, field)                                                                \
    .type = CUDNN_TYPE_##type_, .count = (count_), .count_offset = AT(field)
#define COPY(source_, field)                                                                       \
    ONE(BACKEND_DESCRIPTOR), .source = TYPE(source_), .source_offset = AT(field)
/* clang-format off */
#define CONVOLUTION_OP(owner, pass, first, second, result)                                         \
    {FIELD(owner, OPERATION_CONVOLUTION_##pass##_##first, true, op.in[0]), COPY(TENSOR, tensor)},  \
    {FIELD(owner, OPERATION_CONVOLUTION_##pass##_##second, true, op.in[1]), COPY(TENSOR, tensor)}, \
    {FIELD(owner, OPERATION_CONVOLUTION_##pass##_##result, true, op.out), COPY(TENSOR, tensor)},   \
    {FIELD(owner, OPERATION_CONVOLUTION_##pass##_ALPHA, true, op.alpha), ONE(FLOAT)},              \
    {FIELD(owner, OPERATION_CONVOLUTION_##pass##_BETA, true, op.beta), ONE(FLOAT)},                \
    {FIELD(owner, OPERATION_CONVOLUTION_##pass##_CONV_DESC, true, op.convolution),                 \
     COPY(CONVOLUTION, op.convolution)}
/* clang-format on */

static const attribute attributes[] = {
    {FIELD(TENSOR, TENSOR_DATA_TYPE, true, tensor.type), ONE(DATA_TYPE)},
    {FIELD(TENSOR, TENSOR_DIMENSIONS, true, tensor.sizes[0]), EXACTLY(REF_AXES)},
    {FIELD(TENSOR, TENSOR_STRIDES, true, tensor.strides[0]), EXACTLY(REF_AXES)},
    {FIELD(TENSOR, TENSOR_UNIQUE_ID, true, tensor.id), ONE(INT64)},
    {FIELD(TENSOR, TENSOR_BYTE_ALIGNMENT, true, tensor.alignment), ONE(INT64)},
    {FIELD(TENSOR, TENSOR_IS_VIRTUAL, false, tensor.is_virtual), ONE(BOOLEAN)},

    {FIELD(CONVOLUTION, CONVOLUTION_COMP_TYPE, true, op.convolution.compute), ONE(DATA_TYPE)},
    {FIELD(CONVOLUTION, CONVOLUTION_CONV_MODE, true, op.convolution.mode), ONE(CONVOLUTION_MODE)},
    {FIELD(CONVOLUTION, CONVOLUTION_SPATIAL_DIMS, true, op.convolution.axes), ONE(INT64)},
    {FIELD(CONVOLUTION, CONVOLUTION_DILATIONS, true, op.convolution.dilation[0]), EXACTLY(2)},
    {FIELD(CONVOLUTION, CONVOLUTION_FILTER_STRIDES, true, op.convolution.stride[0]), EXACTLY(2)},
    {FIELD(CONVOLUTION, CONVOLUTION_PRE_PADDINGS, true, op.convolution.before[0]), EXACTLY(2)},
    {FIELD(CONVOLUTION, CONVOLUTION_POST_PADDINGS, true, op.convolution.after[0]), EXACTLY(2)},

    {FIELD(POINTWISE, POINTWISE_MODE, true, op.pointwise.mode), ONE(POINTWISE_MODE)},
    {FIELD(POINTWISE, POINTWISE_MATH_PREC, true, op.pointwise.compute), ONE(DATA_TYPE)},
    {FIELD(POINTWISE, POINTWISE_NAN_PROPAGATION, false, op.pointwise.nan_propagation),
     ONE(NAN_PROPOGATION)},

    CONVOLUTION_OP(OPERATION_CONVOLUTION_FORWARD, FORWARD, X, W, Y),
    CONVOLUTION_OP(OPERATION_CONVOLUTION_BACKWARD_DATA, BWD_DATA, DY, W, DX),
    CONVOLUTION_OP(OPERATION_CONVOLUTION_BACKWARD_FILTER, BWD_FILTER, DY, X, DW),

    {FIELD(OPERATION_POINTWISE, OPERATION_POINTWISE_PW_DESCRIPTOR, true, op.pointwise),
     COPY(POINTWISE, op.pointwise)},
    {FIELD(OPERATION_POINTWISE, OPERATION_POINTWISE_XDESC, true, op.in[0]), COPY(TENSOR, tensor)},
    {FIELD(OPERATION_POINTWISE, OPERATION_POINTWISE_BDESC, false, op.in[1]), COPY(TENSOR, tensor)},
    {FIELD(OPERATION_POINTWISE, OPERATION_POINTWISE_YDESC, true, op.out), COPY(TENSOR, tensor)},
    {FIELD(OPERATION_POINTWISE, OPERATION_POINTWISE_ALPHA1, false, op.alpha), ONE(FLOAT)},
    {FIELD(OPERATION_POINTWISE, OPERATION_POINTWISE_ALPHA2, false, op.beta), ONE(FLOAT)},

    {FIELD(OPERATIONGRAPH, OPERATIONGRAPH_OPS, true, plan.graph.ops[0]),
     UP_TO(DNN_MAX_OPS, BACKEND_DESCRIPTOR, plan.graph.count), .source = TYPE(OPERATION_POINTWISE),
     .source_offset = AT(op)},
    {FIELD(OPERATIONGRAPH, OPERATIONGRAPH_HANDLE, false, architecture), ONE(HANDLE)},
    {FIELD(DEVICEPROP, DEVICEPROP_HANDLE, true, architecture), ONE(HANDLE)},

    {FIELD(ENGINEHEUR, ENGINEHEUR_OPERATION_GRAPH, true, plan), COPY(OPERATIONGRAPH, plan)},
    {FIELD(ENGINEHEUR, ENGINEHEUR_MODE, true, mode), ONE(HEUR_MODE)},
    {FIELD(ENGINEHEUR, ENGINEHEUR_DEVICEPROP, false, architecture), COPY(DEVICEPROP, architecture)},
    {FIELD(ENGINECFG, ENGINECFG_ENGINE, true, plan), COPY(ENGINE, plan)},

    {FIELD(EXECUTION_PLAN, EXECUTION_PLAN_ENGINE_CONFIG, true, plan), COPY(ENGINECFG, plan)},
    {FIELD(EXECUTION_PLAN, EXECUTION_PLAN_HANDLE, false, architecture), ONE(HANDLE)},
    {FIELD(EXECUTION_PLAN, EXECUTION_PLAN_DEVICEPROP, false, architecture),
     COPY(DEVICEPROP, architecture)},

    {FIELD(VARIANT_PACK, VARIANT_PACK_UNIQUE_IDS, true, pack.ids[0]),
     UP_TO(DNN_MAX_TENSORS, INT64, pack.id_count)},
    {FIELD(VARIANT_PACK, VARIANT_PACK_DATA_POINTERS, true, pack.pointers[0]),
     UP_TO(DNN_MAX_TENSORS, VOID_PTR, pack.pointer_count)},
    {FIELD(VARIANT_PACK, VARIANT_PACK_WORKSPACE, true, pack.workspace), ONE(VOID_PTR)},
};
_Static_assert(MT_COUNT(attributes) <= 64, "each has a bit in `given`");

static _Thread_local char last_error[256];

cudnnStatus_t dnn_refuse(cudnnStatus_t status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_error, sizeof last_error, format, arguments);
    va_end(arguments);
    return status;
}

void cudnnGetLastErrorString(char *message, size_t max_size)
{
    snprintf(message, max_size, "%s", last_error);
    last_error[0] = '\0';
}

const char *cudnnGetErrorString(cudnnStatus_t status)
{
    switch (CUDNN_STATUS_CATEGORY(status)) {
    case CUDNN_STATUS_SUCCESS: return "CUDNN_STATUS_SUCCESS";
    case CUDNN_STATUS_BAD_PARAM: return "CUDNN_STATUS_BAD_PARAM";
    case CUDNN_STATUS_NOT_SUPPORTED: return "CUDNN_STATUS_NOT_SUPPORTED";
    case CUDNN_STATUS_INTERNAL_ERROR: return "CUDNN_STATUS_INTERNAL_ERROR";
    case CUDNN_STATUS_EXECUTION_FAILED: return "CUDNN_STATUS_EXECUTION_FAILED";
    default: return "CUDNN_STATUS_NOT_INITIALIZED";
    }
}

size_t cudnnGetVersion(void)
{
    return CUDNN_VERSION;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle)
{
    if (!sim_call(__func__, NULL, NULL) || sim_device() < 0) return CUDNN_STATUS_NOT_INITIALIZED;
    sim_need_context();
    if (!(*handle = malloc(sizeof **handle)))
        return CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
    **handle = (struct cudnnContext){.device = sim_device(), .architecture = sim_architecture()};
    return CUDNN_STATUS_SUCCESS;
}

static void check_owner(cudnnHandle_t handle, const char *function)
{
    if (handle->device != sim_device())
        sim_die("%s: the handle belongs to device %d, but the current device is %d", function,
                handle->device, sim_device());
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle)
{
    sim_call(__func__, NULL, NULL);
    if (handle) check_owner(handle, __func__);
    free(handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId)
{
    if (!handle) return CUDNN_STATUS_BAD_PARAM_NULL_POINTER;
    if (!sim_call(__func__, streamId, NULL)) return CUDNN_STATUS_INTERNAL_ERROR;
    check_owner(handle, __func__);
    handle->stream = streamId;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t *out)
{
    descriptor *d = *out = malloc(sizeof *d);
    if (!d) return CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
    *d = (descriptor){.type = type, .tensor.present = true, .op = {type, .alpha = 1, .beta = 1}};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t d)
{
    free(d);
    return CUDNN_STATUS_SUCCESS;
}

static bool is_op(cudnnBackendDescriptorType_t type)
{
    return type >= TYPE(OPERATION_CONVOLUTION_FORWARD) && type <= TYPE(OPERATION_POINTWISE);
}

static cudnnStatus_t copy_descriptor(const attribute *a, const descriptor *source, void *field)
{
    if (!source || (source->type != a->source && !(is_op(source->type) && is_op(a->source))))
        return dnn_refuse(CUDNN_STATUS_BAD_PARAM, "%s: the wrong kind of descriptor", a->text);
    if (!source->finalized)
        return dnn_refuse(CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED, "%s: not finalized", a->text);
    memcpy(field, (const char *)source + a->source_offset, a->size);
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t store(const attribute *a, int64_t count, const void *values, char *field)
{
    if (a->type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        for (int64_t i = 0; i < count; i++)
            DNN_TRY(copy_descriptor(a, ((void *const *)values)[i], field + (size_t)i * a->size));
    } else if (a->type == CUDNN_TYPE_HANDLE) {
        cudnnHandle_t handle = *(const cudnnHandle_t *)values;
        if (!handle) return dnn_refuse(CUDNN_STATUS_BAD_PARAM, "%s: a null handle", a->text);
        check_owner(handle, a->text);
        memcpy(field, &handle->architecture, a->size);
    } else {
        memcpy(field, values, (size_t)count * a->size);
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t opaque,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void *values)
{
    descriptor *d = opaque;
    if (!d || !values) return CUDNN_STATUS_BAD_PARAM_NULL_POINTER;
    if (d->finalized)
        return dnn_refuse(CUDNN_STATUS_NOT_INITIALIZED, "attribute %d: already finalized", name);
    const attribute *a = attributes;
    while (a->name != name || a->owner != d->type)
        if (++a == attributes + MT_COUNT(attributes))
            sim_die("cuDNN attribute %d of descriptor type %d is wrong, or not simulated", name,
                    d->type);
    if (type != a->type)
        return dnn_refuse(CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE, "%s: the wrong type", a->text);
    if (a->count_offset ? count < 1 || count > a->count : count != a->count)
        return dnn_refuse(CUDNN_STATUS_BAD_PARAM, "%s: %d elements", a->text, (int)count);
    DNN_TRY(store(a, count, values, (char *)d + a->offset));
    if (a->count_offset) memcpy((char *)d + a->count_offset, &count, sizeof count);
    d->given |= UINT64_C(1) << (a - attributes);
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t check_plan(const descriptor *d)
{
    if (!sim_call("cudnnBackendFinalize", NULL, d->plan.engine->name))
        return CUDNN_STATUS_INTERNAL_ERROR;
    if (!d->architecture)
        return dnn_refuse(CUDNN_STATUS_BAD_PARAM, "a plan needs a handle or device properties");
    if (d->architecture != d->plan.architecture) return CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH;
    return d->plan.engine->plans ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
}

static cudnnStatus_t check(descriptor *d)
{
    if (is_op(d->type)) return dnn_check_op(&d->op);
    switch (d->type) {
    case TYPE(TENSOR): return dnn_check_tensor(&d->tensor);
    case TYPE(CONVOLUTION): return dnn_check_convolution(&d->op.convolution);
    case TYPE(OPERATIONGRAPH): return dnn_check_graph(&d->plan.graph);
    case TYPE(EXECUTION_PLAN): return check_plan(d);
    case TYPE(VARIANT_PACK): return dnn_check_pack(&d->pack);
    case TYPE(POINTWISE):
    case TYPE(DEVICEPROP):
    case TYPE(ENGINEHEUR):
    case TYPE(ENGINECFG): return CUDNN_STATUS_SUCCESS;
    default: sim_die("finalizing cuDNN descriptor type %d is not simulated", d->type);
    }
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t opaque)
{
    descriptor *d = opaque;
    if (!d) return CUDNN_STATUS_BAD_PARAM_NULL_POINTER;
    if (d->finalized) return dnn_refuse(CUDNN_STATUS_BAD_PARAM, "already finalized");
    for (size_t i = 0; i < MT_COUNT(attributes); i++)
        if (attributes[i].owner == d->type && attributes[i].required && !(d->given >> i & 1))
            return dnn_refuse(CUDNN_STATUS_BAD_PARAM, "%s was not set", attributes[i].text);
    DNN_TRY(check(d));
    if (d->architecture) d->plan.architecture = d->architecture;
    d->finalized = true;
    return CUDNN_STATUS_SUCCESS;
}

/* What a caller of cudnnBackendGetAttribute asked for. */
typedef struct {
    cudnnBackendAttributeType_t type;
    int64_t room, *count;
    void *values;
} query;

/* With no room the answer is the number that there are, else the number written. */
static cudnnStatus_t answer(query q, cudnnBackendAttributeType_t type, const void *values,
                            int64_t count, size_t size)
{
    if (q.type != type) return CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE;
    if (q.room && !q.values) return CUDNN_STATUS_BAD_PARAM_NULL_POINTER;
    if (q.room && q.room < count) count = q.room;
    if (q.count) *q.count = count;
    if (q.room && values) memcpy(q.values, values, (size_t)count * size);
    return CUDNN_STATUS_SUCCESS;
}

/* Fills descriptors that the caller made. */
static cudnnStatus_t answer_engines(query q, cudnnBackendDescriptorType_t type,
                                    const dnn_plan *plan, const dnn_engine *const *engines,
                                    int count)
{
    DNN_TRY(answer(q, CUDNN_TYPE_BACKEND_DESCRIPTOR, NULL, count, 0));
    for (int i = 0; i < count && i < q.room; i++) {
        descriptor *d = ((void **)q.values)[i];
        if (!d || d->type != type)
            return dnn_refuse(CUDNN_STATUS_BAD_PARAM, "results need descriptors of type %d", type);
        d->plan = *plan;
        d->plan.engine = engines[i];
        d->finalized = true;
    }
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t answer_heuristic(query q, const descriptor *d)
{
    const dnn_engine *engines[DNN_MAX_ENGINES];
    const int count = dnn_engines(&d->plan, d->mode, engines);
    /* As in cuDNN, the count that comes without results is only an upper bound. */
    return answer_engines(q, TYPE(ENGINECFG), &d->plan, engines, q.room ? count : DNN_MAX_ENGINES);
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t opaque,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room,
                                       int64_t *count, void *values)
{
    const descriptor *d = opaque;
    if (!d) return CUDNN_STATUS_BAD_PARAM_NULL_POINTER;
    if (!d->finalized)
        return dnn_refuse(CUDNN_STATUS_NOT_INITIALIZED, "attribute %d: not finalized", name);
    const query q = {type, room, count, values};
    const dnn_engine *e = d->plan.engine;
    if (d->type == TYPE(ENGINEHEUR) && name == CUDNN_ATTR_ENGINEHEUR_RESULTS)
        return answer_heuristic(q, d);
    if (d->type == TYPE(ENGINECFG) && name == CUDNN_ATTR_ENGINECFG_ENGINE)
        return answer_engines(q, TYPE(ENGINE), &d->plan, &e, 1);
    if (d->type == TYPE(ENGINE) && name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE)
        return answer(q, CUDNN_TYPE_NUMERICAL_NOTE, e->notes, e->note_count, sizeof *e->notes);
    if (d->type == TYPE(ENGINE) && name == CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE)
        return answer(q, CUDNN_TYPE_BEHAVIOR_NOTE, e->behaviors, e->behavior_count,
                      sizeof *e->behaviors);
    if (d->type == TYPE(EXECUTION_PLAN) && name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)
        return answer(q, CUDNN_TYPE_INT64, &e->workspace, 1, sizeof e->workspace);
    sim_die("reading cuDNN attribute %d of descriptor type %d is wrong, or not simulated", name,
            d->type);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack)
{
    const descriptor *plan = executionPlan, *pack = variantPack;
    if (!handle || !plan || !pack) return CUDNN_STATUS_BAD_PARAM_NULL_POINTER;
    if (plan->type != TYPE(EXECUTION_PLAN) || pack->type != TYPE(VARIANT_PACK))
        return dnn_refuse(CUDNN_STATUS_BAD_PARAM, "expected a plan and a variant pack");
    if (!plan->finalized || !pack->finalized) return CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED;
    check_owner(handle, __func__);
    return dnn_execute(handle, &plan->plan, &pack->pack);
}
