/* cublaslt_product.c: linear layers and 1x1 convolutions, which in NHWC are matrix products.
 *
 * cuBLASLt's matrices are column-major, so each of our rows is one of its columns. With x as
 * inputs x positions, the filter as inputs x outputs and y as outputs x positions:
 *   y = filter' x,   dx = filter dy,   dfilter = x dy'. */
#include "product.h"

#include "base/memory.h"

#include <stdlib.h>

enum { ENOUGH_WORKSPACE = 32 << 20 }; /* what NVIDIA advises from Hopper on */

typedef struct {
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t x, filter, y;
    cublasLtMatrixLayout_t a, b, result; /* the same three, by their part in the product */
    cublasLtMatmulHeuristicResult_t choice;
} matmul_plan;

#define TRY(call)                                                                                  \
    do {                                                                                           \
        const cublasStatus_t tried = (call);                                                       \
        if (tried != CUBLAS_STATUS_SUCCESS) return tried;                                          \
    } while (0)

static bool is_matrix_product(const mt_cuda_product *p)
{
    const bool pointwise = p->filter.h == 1 && p->filter.w == 1 && p->stride == 1;
    const bool linear = p->filter.h == p->x.h && p->filter.w == p->x.w;
    return p->pad == 0 && (pointwise || linear);
}

static cublasStatus_t create_matrix(const mt_cuda_libraries *call, mt_dtype dtype, size_t rows,
                                    size_t columns, cublasLtMatrixLayout_t *out)
{
    const cudaDataType type = dtype == MT_F32    ? CUDA_R_32F
                              : dtype == MT_BF16 ? CUDA_R_16BF
                                                 : CUDA_R_16F;
    return call->cublasLtMatrixLayoutCreate(out, type, rows, columns, (int64_t)rows);
}

static cublasStatus_t describe_matrices(const mt_cuda_libraries *call, const mt_cuda_product *p,
                                        matmul_plan *plan)
{
    const size_t outputs = (size_t)p->filter.n, inputs = mt_elements(p->filter) / outputs;
    TRY(create_matrix(call, p->x.dtype, inputs, mt_rows(p->y), &plan->x));
    TRY(create_matrix(call, p->filter.dtype, inputs, outputs, &plan->filter));
    TRY(create_matrix(call, p->y.dtype, outputs, mt_rows(p->y), &plan->y));
    plan->a = p->kind == MT_OP_CONV_FILTER_GRAD ? plan->x : plan->filter;
    plan->b = p->kind == MT_OP_CONV ? plan->x : plan->y;
    plan->result = p->kind == MT_OP_CONV             ? plan->y
                   : p->kind == MT_OP_CONV_DATA_GRAD ? plan->x
                                                     : plan->filter;
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t describe_operation(const mt_cuda_planner *planner, const mt_cuda_product *p,
                                         cublasLtMatmulDesc_t *out)
{
    const mt_cuda_libraries *call = &planner->call;
    const bool tf32 = planner->tf32 && p->x.dtype == MT_F32;
    const int32_t a = p->kind == MT_OP_CONV ? CUBLAS_OP_T : CUBLAS_OP_N;
    const int32_t b = p->kind == MT_OP_CONV_FILTER_GRAD ? CUBLAS_OP_T : CUBLAS_OP_N;
    const uint32_t epilogue = p->bias && p->relu ? CUBLASLT_EPILOGUE_RELU_BIAS
                              : p->bias          ? CUBLASLT_EPILOGUE_BIAS
                              : p->relu          ? CUBLASLT_EPILOGUE_RELU
                                                 : CUBLASLT_EPILOGUE_DEFAULT;
    TRY(call->cublasLtMatmulDescCreate(
        out, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F));
    TRY(call->cublasLtMatmulDescSetAttribute(*out, CUBLASLT_MATMUL_DESC_TRANSA, &a, sizeof a));
    TRY(call->cublasLtMatmulDescSetAttribute(*out, CUBLASLT_MATMUL_DESC_TRANSB, &b, sizeof b));
    TRY(call->cublasLtMatmulDescSetAttribute(*out, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue,
                                             sizeof epilogue));
    if (!p->bias) return CUBLAS_STATUS_SUCCESS;
    /* Until the first run this only tells the heuristic how the bias is aligned. */
    const uintptr_t bias = MT_CUDA_OPERAND_ALIGNMENT;
    return call->cublasLtMatmulDescSetAttribute(*out, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias,
                                                sizeof bias);
}

static cublasStatus_t state_wishes(const mt_cuda_planner *planner,
                                   cublasLtMatmulPreference_t wishes)
{
    /* A split sum is joined in fp32, in a pass of its own and so in a fixed order. */
    static const struct {
        cublasLtMatmulPreferenceAttributes_t name;
        uint32_t value;
    } fixed[] = {
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, MT_CUDA_OPERAND_ALIGNMENT},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, MT_CUDA_OPERAND_ALIGNMENT},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, MT_CUDA_OPERAND_ALIGNMENT},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, MT_CUDA_OPERAND_ALIGNMENT},
    };
    const mt_cuda_libraries *call = &planner->call;
    for (size_t i = 0; i < MT_COUNT(fixed); i++)
        TRY(call->cublasLtMatmulPreferenceSetAttribute(wishes, fixed[i].name, &fixed[i].value,
                                                       sizeof fixed[i].value));
    const uint64_t bytes =
        planner->workspace_limit < ENOUGH_WORKSPACE ? planner->workspace_limit : ENOUGH_WORKSPACE;
    return call->cublasLtMatmulPreferenceSetAttribute(
        wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &bytes, sizeof bytes);
}

static cublasStatus_t build(const mt_cuda_planner *planner, const mt_cuda_product *product,
                            matmul_plan *plan)
{
    const mt_cuda_libraries *call = &planner->call;
    cublasLtMatmulPreference_t wishes;
    int found = 0;
    TRY(describe_matrices(call, product, plan));
    TRY(describe_operation(planner, product, &plan->operation));
    TRY(call->cublasLtMatmulPreferenceCreate(&wishes));
    cublasStatus_t result = state_wishes(planner, wishes);
    if (result == CUBLAS_STATUS_SUCCESS)
        result = call->cublasLtMatmulAlgoGetHeuristic(planner->cublaslt, plan->operation, plan->a,
                                                      plan->b, plan->result, plan->result, wishes,
                                                      1, &plan->choice, &found);
    call->cublasLtMatmulPreferenceDestroy(wishes);
    TRY(result);
    return found && plan->choice.state == CUBLAS_STATUS_SUCCESS ? CUBLAS_STATUS_SUCCESS
                                                                : CUBLAS_STATUS_NOT_SUPPORTED;
}

static void matmul_free(mt_cuda_planner *planner, void *opaque)
{
    matmul_plan *plan = opaque;
    if (plan->operation) planner->call.cublasLtMatmulDescDestroy(plan->operation);
    if (plan->x) planner->call.cublasLtMatrixLayoutDestroy(plan->x);
    if (plan->filter) planner->call.cublasLtMatrixLayoutDestroy(plan->filter);
    if (plan->y) planner->call.cublasLtMatrixLayoutDestroy(plan->y);
    free(plan);
}

static mt_status matmul_make(mt_cuda_planner *planner, const mt_cuda_product *product,
                             bool any_speed, void **out, size_t *workspace_bytes, mt_error *err)
{
    (void)any_speed;
    *out = NULL;
    if (!is_matrix_product(product)) return MT_OK;
    matmul_plan *plan = mt_alloc(1, sizeof *plan, err);
    if (!plan) return MT_ERR_MEMORY;
    const cublasStatus_t result = build(planner, product, plan);
    if (result == CUBLAS_STATUS_SUCCESS) {
        *out = plan;
        *workspace_bytes = plan->choice.workspaceSize;
        return MT_OK;
    }
    matmul_free(planner, plan);
    /* A layout that suits no algorithm is reported as an invalid value by some versions. */
    if (result == CUBLAS_STATUS_NOT_SUPPORTED || result == CUBLAS_STATUS_INVALID_VALUE)
        return MT_OK;
    return mt_cublaslt_check(planner, result, "plan a matrix product", err);
}

static mt_status matmul_run(mt_cuda_planner *planner, void *opaque,
                            const mt_cuda_product_operands *at, mt_error *err)
{
    const matmul_plan *plan = opaque;
    const float alpha = 1, beta = at->addend ? 1 : 0;
    cublasStatus_t result = CUBLAS_STATUS_SUCCESS;
    if (at->bias)
        result = planner->call.cublasLtMatmulDescSetAttribute(
            plan->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &at->bias, sizeof at->bias);
    if (result == CUBLAS_STATUS_SUCCESS)
        result = planner->call.cublasLtMatmul(
            planner->cublaslt, plan->operation, &alpha, at->second, plan->a, at->first, plan->b,
            &beta, at->addend ? at->addend : at->result, plan->result, at->result, plan->result,
            &plan->choice.algo, at->workspace, plan->choice.workspaceSize, at->stream);
    return mt_cublaslt_check(planner, result, "multiply", err);
}

const mt_cuda_library mt_cublaslt = {matmul_make, matmul_run, matmul_free};
