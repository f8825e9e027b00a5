/* A stand-in for cuBLASLt's matmul on column-major matrices, run from the descriptors alone. */
#include "reference.h"

#include "../sim/sim.h"

#include <cublasLt.h>
#include <stdlib.h>
#include <string.h>

enum { A, B, C, D, OPERANDS };
enum { DEFAULT_ALIGNMENT = 256, BIAS_ALIGNMENT = 16, SPLITS = 4, SPLIT_WORKSPACE = 8192 };
enum { CHOSEN = 0x616c676f };

struct cublasLtContext {
    int device;
};

typedef struct {
    cudaDataType type;
    int64_t rows, columns, leading;
} layout;

typedef struct {
    cublasComputeType_t compute;
    cudaDataType scale;
    int32_t transposes[2], bias_type;
    uint32_t epilogue;
    void *bias;
} operation;

typedef struct {
    uint64_t workspace;
    uint32_t reductions, alignments[OPERANDS];
} wishes;

typedef struct {
    uint32_t mark, reduction, workspace, alignments[OPERANDS];
} algorithm;
_Static_assert(sizeof(algorithm) <= sizeof(cublasLtMatmulAlgo_t), "it lives in the caller's");

size_t cublasLtGetVersion(void)
{
    return CUBLAS_VERSION;
}

const char *cublasLtGetStatusString(cublasStatus_t status)
{
    switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "success";
    case CUBLAS_STATUS_INVALID_VALUE: return "an invalid value was given";
    case CUBLAS_STATUS_NOT_SUPPORTED: return "the operation is not supported";
    case CUBLAS_STATUS_EXECUTION_FAILED: return "the operation failed on the GPU";
    default: return "the library could not start or allocate";
    }
}

/* `out` is the address of a pointer. */
static cublasStatus_t create(void *out, const void *initial, size_t size)
{
    void *copy = malloc(size);
    if (!copy) return CUBLAS_STATUS_ALLOC_FAILED;
    memcpy(copy, initial, size);
    memcpy(out, &copy, sizeof copy);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t destroy(void *object)
{
    free(object);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t set(void *field, size_t size, const void *value, size_t given)
{
    if (!value || given != size) return CUBLAS_STATUS_INVALID_VALUE;
    memcpy(field, value, size);
    return CUBLAS_STATUS_SUCCESS;
}
#define SET(field) set(&(field), sizeof(field), buf, sizeInBytes)

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle)
{
    if (!sim_call(__func__, NULL, NULL) || sim_device() < 0) return CUBLAS_STATUS_NOT_INITIALIZED;
    sim_need_context();
    return create(lightHandle, &(struct cublasLtContext){sim_device()}, sizeof **lightHandle);
}

static void check_owner(cublasLtHandle_t handle, const char *function)
{
    if (!handle) sim_die("%s: a null handle", function);
    if (handle->device != sim_device())
        sim_die("%s: the handle belongs to device %d, but the current device is %d", function,
                handle->device, sim_device());
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle)
{
    sim_call(__func__, NULL, NULL);
    check_owner(lightHandle, __func__);
    return destroy(lightHandle);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld)
{
    return create(matLayout, &(layout){type, (int64_t)rows, (int64_t)cols, ld}, sizeof(layout));
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout)
{
    return destroy(matLayout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc,
                                        cublasComputeType_t computeType, cudaDataType_t scaleType)
{
    const operation op = {computeType, scaleType, .bias_type = -1,
                          .epilogue = CUBLASLT_EPILOGUE_DEFAULT};
    return create(matmulDesc, &op, sizeof op);
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc)
{
    return destroy(matmulDesc);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes)
{
    operation *op = (operation *)matmulDesc;
    switch (attr) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return SET(op->transposes[A]);
    case CUBLASLT_MATMUL_DESC_TRANSB: return SET(op->transposes[B]);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return SET(op->epilogue);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return SET(op->bias);
    case CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE: return SET(op->bias_type);
    default: sim_die("cuBLASLt matmul attribute %d is not simulated", attr);
    }
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref)
{
    wishes defaults = {.reductions = CUBLASLT_REDUCTION_SCHEME_MASK};
    for (int i = 0; i < OPERANDS; i++)
        defaults.alignments[i] = DEFAULT_ALIGNMENT;
    return create(pref, &defaults, sizeof defaults);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref)
{
    return destroy(pref);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes)
{
    wishes *p = (wishes *)pref;
    switch (attr) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return SET(p->workspace);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return SET(p->reductions);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: return SET(p->alignments[A]);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: return SET(p->alignments[B]);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: return SET(p->alignments[C]);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: return SET(p->alignments[D]);
    default: sim_die("cuBLASLt preference %d is not simulated", attr);
    }
}

/* D = epilogue(alpha * A * B + beta * C), with any transposes folded into the strides. */
enum { ROWS = 3, COLUMNS = 2 };
typedef struct {
    operation op;
    ref_array matrices[OPERANDS];
} problem;

/* A malformed problem is fatal, as a caller might take an error for a refusal and go elsewhere. */
static cublasStatus_t describe(cublasLtMatmulDesc_t descriptor,
                               const cublasLtMatrixLayout_t layouts[OPERANDS], problem *p)
{
    if (!descriptor) return CUBLAS_STATUS_INVALID_VALUE;
    p->op = *(const operation *)descriptor;
    for (int i = 0; i < OPERANDS; i++) {
        const layout *l = (const layout *)layouts[i];
        if (!l || l->leading < l->rows || l->leading < 1)
            sim_die("cuBLASLt: matrix %c has no layout, or its columns overlap", 'A' + i);
        if (l->type != CUDA_R_32F && l->type != CUDA_R_16F && l->type != CUDA_R_16BF)
            sim_die("cuBLASLt data type %d is not simulated", l->type);
        const ref_array stored = {.type = l->type == CUDA_R_32F   ? REF_F32
                                          : l->type == CUDA_R_16F ? REF_F16
                                                                  : REF_BF16,
                                  .sizes = {1, 1, l->columns, l->rows},
                                  .strides = {0, 0, l->leading, 1}};
        const bool transposed = i <= B && p->op.transposes[i] != CUBLAS_OP_N;
        p->matrices[i] = transposed ? ref_permuted(&stored, (const int[]){0, 1, 3, 2}) : stored;
    }
    const ref_array *m = p->matrices;
    if (m[A].sizes[COLUMNS] != m[B].sizes[ROWS] || m[A].sizes[ROWS] != m[D].sizes[ROWS] ||
        m[B].sizes[COLUMNS] != m[D].sizes[COLUMNS] ||
        memcmp(m[C].sizes, m[D].sizes, sizeof m->sizes) != 0)
        sim_die("cuBLASLt: the shapes of the matrices do not fit");

    const bool fused = p->op.epilogue != CUBLASLT_EPILOGUE_DEFAULT;
    if (fused && (!p->op.epilogue || p->op.epilogue & ~CUBLASLT_EPILOGUE_RELU_BIAS))
        sim_die("cuBLASLt epilogue %u is not simulated", p->op.epilogue);
    const bool supported =
        p->op.scale == CUDA_R_32F && m[A].type == m[B].type && m[C].type == m[D].type &&
        (m[D].type == m[A].type || m[D].type == REF_F32) &&
        (p->op.compute == CUBLAS_COMPUTE_32F || p->op.compute == CUBLAS_COMPUTE_32F_PEDANTIC ||
         (p->op.compute == CUBLAS_COMPUTE_32F_FAST_TF32 && m[A].type == REF_F32)) &&
        (m[A].type != REF_BF16 || sim_architecture() >= 80) && (!fused || ref_fusion_offered()) &&
        /* The bias has the type of D. */
        (p->op.bias_type == -1 || p->op.bias_type == (int)((const layout *)layouts[D])->type);
    return supported ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount)
{
    static const uint32_t best_first[] = {CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE,
                                          CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE,
                                          CUBLASLT_REDUCTION_SCHEME_NONE};
    if (!sim_call(__func__, NULL, NULL)) return CUBLAS_STATUS_INTERNAL_ERROR;
    check_owner(lightHandle, __func__);
    if (!preference || requestedAlgoCount <= 0) return CUBLAS_STATUS_INVALID_VALUE;
    *returnAlgoCount = 0;
    problem p;
    const cublasStatus_t status =
        describe(operationDesc, (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc}, &p);
    if (status != CUBLAS_STATUS_SUCCESS) return status;

    const wishes *wanted = (const wishes *)preference;
    for (int i = 0; i < 3 && *returnAlgoCount < requestedAlgoCount; i++) {
        algorithm a = {CHOSEN, best_first[i], .workspace = best_first[i] ? SPLIT_WORKSPACE : 0};
        if (a.reduction & ~wanted->reductions || a.workspace > wanted->workspace) continue;
        memcpy(a.alignments, wanted->alignments, sizeof a.alignments);
        cublasLtMatmulHeuristicResult_t *result = &heuristicResultsArray[(*returnAlgoCount)++];
        *result = (cublasLtMatmulHeuristicResult_t){.workspaceSize = a.workspace, .wavesCount = 1};
        memcpy(&result->algo, &a, sizeof a);
    }
    return CUBLAS_STATUS_SUCCESS;
}

/* Terms `begin` to `end` of every dot product, as a convolution with a window of one. */
static float *multiply(const problem *p, int64_t begin, int64_t end, bool tf32)
{
    float *factors[2];
    for (int i = A; i <= B; i++) {
        const int inner = i == A ? COLUMNS : ROWS;
        ref_array part = p->matrices[i];
        part.at = (char *)part.at + begin * part.strides[inner] * (int64_t)ref_type_size(part.type);
        part.sizes[inner] = end - begin;
        factors[i] = ref_gather(&part);
        if (tf32) ref_round_to_tf32(factors[i], ref_count(&part));
    }
    const ref_geometry g = {.n = p->matrices[D].sizes[COLUMNS],
                            .c = end - begin,
                            .k = p->matrices[D].sizes[ROWS],
                            .input = {1, 1},
                            .output = {1, 1},
                            .window = {1, 1}};
    float *product = ref_forward(&g, factors[B], factors[A]);
    free(factors[A]);
    free(factors[B]);
    return product;
}

static void add(float *values, size_t count, float alpha, float beta, float *other)
{
    ref_blend(values, count, alpha, beta, other);
    free(other);
}

static void run(const problem *p, const algorithm *a, float alpha, float beta, bool tf32)
{
    const ref_array *d = &p->matrices[D];
    const size_t count = ref_count(d);
    const int64_t terms = p->matrices[B].sizes[ROWS], splits = a->reduction ? SPLITS : 1;
    float *values = ref_zeros(count);
    for (int64_t i = 0; i < splits; i++) {
        float *part = multiply(p, terms * i / splits, terms * (i + 1) / splits, tf32);
        if (a->reduction == CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE) ref_round(part, count, d->type);
        add(values, count, 1, 1, part);
    }
    add(values, count, alpha, beta, beta != 0 ? ref_gather(&p->matrices[C]) : NULL);
    if (p->op.epilogue & CUBLASLT_EPILOGUE_BIAS) {
        ref_array bias = *d;
        bias.at = p->op.bias;
        bias.strides[COLUMNS] = 0;
        add(values, count, 1, 1, ref_gather(&bias));
    }
    if (p->op.epilogue & CUBLASLT_EPILOGUE_RELU) ref_relu(values, count);
    ref_scatter(d, values);
    free(values);
}

static cublasStatus_t check_memory(const problem *p, const algorithm *a, bool reads_c)
{
    const ref_array *m = p->matrices;
    for (int i = 0; i < OPERANDS; i++) {
        if (i == C && !reads_c) continue;
        if (!m[i].at) return CUBLAS_STATUS_INVALID_VALUE;
        if ((uintptr_t)m[i].at % a->alignments[i]) return CUBLAS_STATUS_NOT_SUPPORTED;
        if (i != D && ref_overlap(&m[i], &m[D]) && !(i == C && ref_same(&m[C], &m[D])))
            sim_die("cublasLtMatmul: D overlaps %c", 'A' + i);
    }
    if (!(p->op.epilogue & CUBLASLT_EPILOGUE_BIAS)) return CUBLAS_STATUS_SUCCESS;
    if (!p->op.bias) return CUBLAS_STATUS_INVALID_VALUE;
    return (uintptr_t)p->op.bias % BIAS_ALIGNMENT ? CUBLAS_STATUS_NOT_SUPPORTED
                                                  : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t descriptor,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                              const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspace_bytes, cudaStream_t stream)
{
    problem p;
    cublasStatus_t status = describe(
        descriptor, (cublasLtMatrixLayout_t[]){a_layout, b_layout, c_layout, d_layout}, &p);
    if (status != CUBLAS_STATUS_SUCCESS) return status;
    if (!sim_call(__func__, stream, p.op.epilogue == CUBLASLT_EPILOGUE_DEFAULT ? "plain" : "fused"))
        return CUBLAS_STATUS_EXECUTION_FAILED;
    check_owner(handle, __func__);
    if (!algo) sim_die("cublasLtMatmul: with no algorithm, every call would search for one");
    algorithm chosen;
    memcpy(&chosen, algo, sizeof chosen);
    if (chosen.mark != CHOSEN || !alpha || !beta || workspace_bytes < chosen.workspace ||
        (workspace_bytes && (!workspace || (uintptr_t)workspace % DEFAULT_ALIGNMENT)))
        return CUBLAS_STATUS_INVALID_VALUE;

    const void *const pointers[] = {a, b, c, d};
    for (int i = 0; i < OPERANDS; i++)
        p.matrices[i].at = (void *)pointers[i];
    const float scales[] = {*(const float *)alpha, *(const float *)beta};
    const bool tf32 = p.op.compute == CUBLAS_COMPUTE_32F_FAST_TF32 && sim_architecture() >= 80;
    if ((status = check_memory(&p, &chosen, scales[1] != 0)) != CUBLAS_STATUS_SUCCESS)
        return status;

    sim_begin_work(stream, __func__);
    ref_spoil(workspace, workspace_bytes);
    run(&p, &chosen, scales[0], scales[1], tf32);
    ref_spoil(workspace, workspace_bytes);
    sim_end_work();
    return CUBLAS_STATUS_SUCCESS;
}
