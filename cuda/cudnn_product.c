/* cudnn_product.c: convolutions through cuDNN's graph API. */
#include "product.h"

#include "base/memory.h"
#include "check.h"
#include "descriptors.h"

#include <stdlib.h>

/* Tensors' unique ids. Those from VIRTUAL on are never stored. */
enum { X = 1, FILTER, Y, ADDEND, BIAS, VIRTUAL };
enum { MAX_OPERATIONS = 4, MAX_CANDIDATES = 40, MAX_NOTES = 32 };

typedef struct {
    mt_cuda_product product;
    mt_descriptors set;
    mt_descriptor executable;
    int64_t workspace_bytes;
} cudnn_plan;

static const cudnnDataType_t sum_type = CUDNN_DATA_FLOAT;

static mt_descriptor tensor(mt_descriptors *set, mt_tensor t, int64_t id)
{
    const cudnnDataType_t type = t.dtype == MT_F32    ? CUDNN_DATA_FLOAT
                                 : t.dtype == MT_BF16 ? CUDNN_DATA_BFLOAT16
                                                      : CUDNN_DATA_HALF;
    /* Sizes always come as N, C, H, W; it is the strides that say NHWC. */
    const int64_t sizes[] = {t.n, t.c, t.h, t.w};
    const int64_t strides[] = {(int64_t)t.h * t.w * t.c, 1, (int64_t)t.w * t.c, t.c};
    const int64_t alignment = MT_CUDA_OPERAND_ALIGNMENT;
    const bool is_virtual = id >= VIRTUAL;
    const mt_attribute attributes[] = {
        MT_SET(TENSOR_DATA_TYPE, DATA_TYPE, 1, &type),
        MT_SET(TENSOR_DIMENSIONS, INT64, 4, sizes),
        MT_SET(TENSOR_STRIDES, INT64, 4, strides),
        MT_SET(TENSOR_UNIQUE_ID, INT64, 1, &id),
        MT_SET(TENSOR_BYTE_ALIGNMENT, INT64, 1, &alignment),
        MT_SET(TENSOR_IS_VIRTUAL, BOOLEAN, 1, &is_virtual),
    };
    return MT_MAKE(set, TENSOR, attributes);
}

static mt_descriptor geometry(mt_descriptors *set, const mt_cuda_product *p)
{
    const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
    const int64_t dimensions = 2, dilations[] = {1, 1};
    const int64_t pads[] = {p->pad, p->pad}, strides[] = {p->stride, p->stride};
    const mt_attribute attributes[] = {
        MT_SET(CONVOLUTION_COMP_TYPE, DATA_TYPE, 1, &sum_type),
        MT_SET(CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, 1, &mode),
        MT_SET(CONVOLUTION_SPATIAL_DIMS, INT64, 1, &dimensions),
        MT_SET(CONVOLUTION_PRE_PADDINGS, INT64, 2, pads),
        MT_SET(CONVOLUTION_POST_PADDINGS, INT64, 2, pads),
        MT_SET(CONVOLUTION_DILATIONS, INT64, 2, dilations),
        MT_SET(CONVOLUTION_FILTER_STRIDES, INT64, 2, strides),
    };
    return MT_MAKE(set, CONVOLUTION, attributes);
}

/* A gradient's addend is what its result holds beforehand. */
static bool adds_in_place(const mt_cuda_product *p)
{
    return p->addend && p->kind != MT_OP_CONV;
}

static mt_descriptor convolution(mt_descriptors *set, const mt_cuda_product *p, mt_descriptor y)
{
    mt_descriptor x = tensor(set, p->x, X), filter = tensor(set, p->filter, FILTER);
    mt_descriptor window = geometry(set, p);
    const float alpha = 1, beta = adds_in_place(p) ? 1 : 0;
#define ATTRIBUTES(pass, x_name, filter_name, y_name)                                              \
    {                                                                                              \
        MT_LINK(OPERATION_CONVOLUTION_##pass##_##x_name, x),                                       \
            MT_LINK(OPERATION_CONVOLUTION_##pass##_##filter_name, filter),                         \
            MT_LINK(OPERATION_CONVOLUTION_##pass##_##y_name, y),                                   \
            MT_LINK(OPERATION_CONVOLUTION_##pass##_CONV_DESC, window),                             \
            MT_SET(OPERATION_CONVOLUTION_##pass##_ALPHA, FLOAT, 1, &alpha),                        \
            MT_SET(OPERATION_CONVOLUTION_##pass##_BETA, FLOAT, 1, &beta),                          \
    }
    const mt_attribute forward[] = ATTRIBUTES(FORWARD, X, W, Y);
    const mt_attribute data_grad[] = ATTRIBUTES(BWD_DATA, DX, W, DY);
    const mt_attribute filter_grad[] = ATTRIBUTES(BWD_FILTER, X, DW, DY);
#undef ATTRIBUTES
    switch (p->kind) {
    case MT_OP_CONV: return MT_MAKE(set, OPERATION_CONVOLUTION_FORWARD, forward);
    case MT_OP_CONV_DATA_GRAD: return MT_MAKE(set, OPERATION_CONVOLUTION_BACKWARD_DATA, data_grad);
    default: return MT_MAKE(set, OPERATION_CONVOLUTION_BACKWARD_FILTER, filter_grad);
    }
}

/* out = in + term, or without a term, relu(in). */
static mt_descriptor pointwise(mt_descriptors *set, mt_descriptor in, mt_descriptor term,
                               mt_descriptor out)
{
    const cudnnPointwiseMode_t mode = term ? CUDNN_POINTWISE_ADD : CUDNN_POINTWISE_RELU_FWD;
    const cudnnNanPropagation_t keep_nan = CUDNN_PROPAGATE_NAN;
    const mt_attribute what[] = {
        MT_SET(POINTWISE_MODE, POINTWISE_MODE, 1, &mode),
        MT_SET(POINTWISE_MATH_PREC, DATA_TYPE, 1, &sum_type),
        MT_SET(POINTWISE_NAN_PROPAGATION, NAN_PROPOGATION, term ? 0 : 1, &keep_nan),
    };
    mt_descriptor function = MT_MAKE(set, POINTWISE, what);
    const mt_attribute operands[] = {
        MT_LINK(OPERATION_POINTWISE_PW_DESCRIPTOR, function),
        MT_LINK(OPERATION_POINTWISE_XDESC, in),
        MT_SET(OPERATION_POINTWISE_BDESC, BACKEND_DESCRIPTOR, term ? 1 : 0, &term),
        MT_LINK(OPERATION_POINTWISE_YDESC, out),
    };
    return MT_MAKE(set, OPERATION_POINTWISE, operands);
}

/* Convolution, addend, bias, ReLU: the order that the precompiled fused engines look for. */
static mt_descriptor operation_graph(mt_descriptors *set, const mt_cuda_product *p,
                                     cudnnHandle_t handle)
{
    mt_descriptor terms[MAX_OPERATIONS] = {0}, operations[MAX_OPERATIONS], previous = NULL;
    int count = 1;
    if (p->addend && !adds_in_place(p)) terms[count++] = tensor(set, p->y, ADDEND);
    if (p->bias) terms[count++] = tensor(set, mt_vector(p->bias, p->y.c), BIAS);
    if (p->relu) count++;
    for (int i = 0; i < count; i++) {
        mt_descriptor out = i == count - 1 ? tensor(set, p->y, Y)
                                           : tensor(set, mt_with_dtype(p->y, MT_F32), VIRTUAL + i);
        operations[i] = i == 0 ? convolution(set, p, out) : pointwise(set, previous, terms[i], out);
        previous = out;
    }
    const mt_attribute attributes[] = {
        MT_SET(OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, count, operations),
        MT_SET(OPERATIONGRAPH_HANDLE, HANDLE, 1, &handle),
    };
    return MT_MAKE(set, OPERATIONGRAPH, attributes);
}

static bool is_acceptable(const mt_cuda_planner *planner, cudnn_plan *plan, mt_descriptor config)
{
    mt_descriptors *set = &plan->set;
    mt_descriptor engine = mt_descriptor_create(set, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    MT_GET(set, config, ENGINECFG_ENGINE, BACKEND_DESCRIPTOR, 1, &engine);

    cudnnBackendBehaviorNote_t behaviours[MAX_NOTES];
    int64_t count = MT_GET(set, engine, ENGINE_BEHAVIOR_NOTE, BEHAVIOR_NOTE,
                           CUDNN_BEHAVIOR_NOTE_TYPE_COUNT, behaviours);
    for (int64_t i = 0; i < count; i++)
        if (behaviours[i] == CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) return false;

    /* Tensor cores take fp32 only by rounding it. */
    const mt_cuda_product *p = &plan->product;
    const bool full_fp32 = p->x.dtype == MT_F32 && !planner->tf32;
    cudnnBackendNumericalNote_t notes[MAX_NOTES];
    count = MT_GET(set, engine, ENGINE_NUMERICAL_NOTE, NUMERICAL_NOTE,
                   CUDNN_NUMERICAL_NOTE_TYPE_COUNT, notes);
    for (int64_t i = 0; i < count; i++)
        if (notes[i] == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
            notes[i] == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
            notes[i] == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
            (notes[i] == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && full_fp32))
            return false;
    return !set->status;
}

static void try_engine(const mt_cuda_planner *planner, cudnn_plan *plan, mt_descriptor config)
{
    mt_descriptors *set = &plan->set;
    if (!is_acceptable(planner, plan, config)) return;
    const mt_attribute attributes[] = {
        MT_LINK(EXECUTION_PLAN_ENGINE_CONFIG, config),
        MT_SET(EXECUTION_PLAN_HANDLE, HANDLE, 1, &planner->cudnn),
    };
    mt_descriptor executable = MT_MAKE(set, EXECUTION_PLAN, attributes);
    MT_GET(set, executable, EXECUTION_PLAN_WORKSPACE_SIZE, INT64, 1, &plan->workspace_bytes);
    if (!set->status && (size_t)plan->workspace_bytes <= planner->workspace_limit)
        plan->executable = executable;
}

/* After a refusal, which only rules out what was tried, forgets it and all but `kept` descriptors.
 * Any other error stays: going on could make the choice depend on an accident. */
static void back_out(mt_descriptors *set, int kept)
{
    if (CUDNN_STATUS_CATEGORY(set->status) == CUDNN_STATUS_NOT_SUPPORTED)
        set->status = CUDNN_STATUS_SUCCESS;
    if (!set->status) mt_descriptors_trim(set, kept);
}

/* Takes the first engine of a heuristic's list that keeps our rules. */
static void choose_engine(const mt_cuda_planner *planner, cudnn_plan *plan, mt_descriptor graph,
                          cudnnBackendHeurMode_t mode)
{
    mt_descriptors *set = &plan->set;
    const int before = set->count;
    const mt_attribute attributes[] = {
        MT_LINK(ENGINEHEUR_OPERATION_GRAPH, graph),
        MT_SET(ENGINEHEUR_MODE, HEUR_MODE, 1, &mode),
    };
    mt_descriptor heuristic = MT_MAKE(set, ENGINEHEUR, attributes), configs[MAX_CANDIDATES];
    for (int i = 0; i < MAX_CANDIDATES; i++)
        configs[i] = mt_descriptor_create(set, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    const int64_t count =
        MT_GET(set, heuristic, ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, MAX_CANDIDATES, configs);

    const int listed = set->count;
    for (int64_t i = 0; i < count && !set->status; i++) {
        try_engine(planner, plan, configs[i]);
        if (plan->executable) return;
        /* The graph is sound by now, so this too only means that the engine does not suit it. */
        if (CUDNN_STATUS_CATEGORY(set->status) == CUDNN_STATUS_BAD_PARAM)
            set->status = CUDNN_STATUS_NOT_SUPPORTED;
        back_out(set, listed);
    }
    back_out(set, before);
}

static void cudnn_free(mt_cuda_planner *planner, void *opaque)
{
    (void)planner;
    cudnn_plan *plan = opaque;
    mt_descriptors_trim(&plan->set, 0);
    free(plan);
}

static mt_status cudnn_make(mt_cuda_planner *planner, const mt_cuda_product *product,
                            bool any_speed, void **out, size_t *workspace_bytes, mt_error *err)
{
    *out = NULL;
    cudnn_plan *plan = mt_alloc(1, sizeof *plan, err);
    if (!plan) return MT_ERR_MEMORY;
    plan->product = *product;
    plan->set.call = &planner->call;

    mt_descriptor graph = operation_graph(&plan->set, product, planner->cudnn);
    if (!plan->set.status) {
        choose_engine(planner, plan, graph, CUDNN_HEUR_MODE_A);
        if (!plan->executable && any_speed)
            choose_engine(planner, plan, graph, CUDNN_HEUR_MODE_FALLBACK);
    }
    if (plan->executable) {
        *out = plan;
        *workspace_bytes = (size_t)plan->workspace_bytes;
        return MT_OK;
    }
    back_out(&plan->set, 0);
    const mt_status status = mt_cudnn_check(planner, plan->set.status, "plan a convolution", err);
    cudnn_free(planner, plan);
    return status;
}

static mt_status execute(mt_cuda_planner *planner, const cudnn_plan *plan,
                         const mt_cuda_product_operands *at, mt_error *err)
{
    const mt_cuda_product *p = &plan->product;
    int64_t ids[5] = {p->kind == MT_OP_CONV ? X : Y, p->kind == MT_OP_CONV_FILTER_GRAD ? X : FILTER,
                      p->kind == MT_OP_CONV             ? Y
                      : p->kind == MT_OP_CONV_DATA_GRAD ? X
                                                        : FILTER};
    const void *addresses[5] = {at->first, at->second, at->result};
    int count = 3;
    if (p->addend && !adds_in_place(p)) ids[count] = ADDEND, addresses[count++] = at->addend;
    if (p->bias) ids[count] = BIAS, addresses[count++] = at->bias;

    const mt_attribute attributes[] = {
        MT_SET(VARIANT_PACK_UNIQUE_IDS, INT64, count, ids),
        MT_SET(VARIANT_PACK_DATA_POINTERS, VOID_PTR, count, addresses),
        MT_SET(VARIANT_PACK_WORKSPACE, VOID_PTR, 1, &at->workspace),
    };
    mt_descriptors set = {.call = &planner->call};
    mt_descriptor pack = MT_MAKE(&set, VARIANT_PACK, attributes);
    if (!set.status)
        set.status = planner->call.cudnnBackendExecute(planner->cudnn, plan->executable, pack);
    const mt_status status = mt_cudnn_check(planner, set.status, "run a convolution", err);
    mt_descriptors_trim(&set, 0);
    return status;
}

static mt_status cudnn_run(mt_cuda_planner *planner, void *opaque,
                           const mt_cuda_product_operands *at, mt_error *err)
{
    cudnn_plan *plan = opaque;
    if (at->stream != planner->cudnn_stream) {
        MT_TRY(mt_cudnn_check(planner, planner->call.cudnnSetStream(planner->cudnn, at->stream),
                              "take a stream", err));
        planner->cudnn_stream = at->stream;
    }
    if (adds_in_place(&plan->product) && at->addend != at->result)
        MT_TRY(MT_CUDA(cudaMemcpyAsync, at->result, at->addend,
                       mt_tensor_bytes(*mt_cuda_result_of(&plan->product)),
                       cudaMemcpyDeviceToDevice, at->stream));
    return execute(planner, plan, at, err);
}

const mt_cuda_library mt_cudnn = {cudnn_make, cudnn_run, cudnn_free};
