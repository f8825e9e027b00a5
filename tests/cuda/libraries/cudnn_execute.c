/* Runs a plan of the stand-in cuDNN from its descriptors alone. */
#include "cudnn_standin.h"

#include "../sim/sim.h"

#include <stdio.h>
#include <stdlib.h>

enum { WORKSPACE_ALIGNMENT = 16 };

/* cuDNN's axes, in the orders that the reference loops pack them. */
static const int nhwc[] = {0, 2, 3, 1}, rsck[] = {2, 3, 1, 0}, rskc[] = {2, 3, 0, 1};

/* All that the work reads, on the stack. */
typedef struct {
    dnn_graph graph;
    ref_array first, seconds[DNN_MAX_OPS], out; /* seconds[i] is in[1] of op i */
    void *workspace;
    size_t workspace_bytes;
    bool tf32;
} job;

static cudnnStatus_t bind(const dnn_tensor *tensor, const dnn_pack *pack, ref_array *array)
{
    *array = dnn_array(tensor);
    for (int64_t i = 0; i < pack->id_count; i++)
        if (pack->ids[i] == tensor->id) array->at = pack->pointers[i];
    if (!array->at)
        return dnn_refuse(CUDNN_STATUS_BAD_PARAM_NULL_POINTER, "tensor %d has no pointer",
                          (int)tensor->id);
    if ((uintptr_t)array->at % (uintptr_t)tensor->alignment)
        return dnn_refuse(CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER,
                          "tensor %d is not aligned to %d bytes", (int)tensor->id,
                          (int)tensor->alignment);
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t bind_all(job *j, const dnn_pack *pack)
{
    const dnn_op *ops = j->graph.ops;
    DNN_TRY(bind(&ops[0].in[0], pack, &j->first));
    DNN_TRY(bind(&ops[j->graph.count - 1].out, pack, &j->out));
    bool overlap = ref_overlap(&j->first, &j->out);
    for (int i = 0; i < j->graph.count; i++) {
        if (!ops[i].in[1].present) continue;
        DNN_TRY(bind(&ops[i].in[1], pack, &j->seconds[i]));
        /* A residual may be the output itself. */
        overlap |=
            ref_overlap(&j->seconds[i], &j->out) && !(i && ref_same(&j->seconds[i], &j->out));
    }
    if (overlap) sim_die("cudnnBackendExecute: the output overlaps an input");
    if (j->workspace_bytes && (!j->workspace || (uintptr_t)j->workspace % WORKSPACE_ALIGNMENT))
        return dnn_refuse(CUDNN_STATUS_BAD_PARAM, "the workspace is missing or misaligned");
    return CUDNN_STATUS_SUCCESS;
}

static float *gather(const ref_array *array, const int *order, bool tf32)
{
    const ref_array ordered = ref_permuted(array, order);
    float *values = ref_gather(&ordered);
    if (tf32) ref_round_to_tf32(values, ref_count(array));
    return values;
}

/* Also says in which order the result is packed. */
static float *convolve(const job *j, const int **order)
{
    const dnn_op *op = j->graph.ops;
    const ref_geometry g = dnn_geometry(op);
    const bool forward = op->type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR;
    const bool data = op->type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR;
    float *a = gather(&j->first, nhwc, j->tf32);
    float *b = gather(&j->seconds[0], forward ? rsck : data ? rskc : nhwc, j->tf32);
    float *result = (forward ? ref_forward
                     : data  ? ref_data_gradient
                             : ref_filter_gradient)(&g, a, b);
    free(a);
    free(b);
    *order = forward || data ? nhwc : rskc;
    return result;
}

static ref_array broadcast(ref_array array, const ref_array *to)
{
    for (int axis = 0; axis < REF_AXES; axis++) {
        if (array.sizes[axis] == 1) array.strides[axis] = 0;
        array.sizes[axis] = to->sizes[axis];
    }
    return array;
}

static void run(const job *j)
{
    const size_t count = ref_count(&j->out);
    const int *order;
    ref_spoil(j->workspace, j->workspace_bytes);
    float *values = convolve(j, &order);
    for (int i = 0; i < j->graph.count; i++) {
        const dnn_op *op = &j->graph.ops[i];
        const ref_array second = i ? broadcast(j->seconds[i], &j->out) : j->out;
        const bool blends = i ? op->in[1].present : op->beta != 0;
        float *other = blends ? gather(&second, order, false) : NULL;
        ref_blend(values, count, op->alpha, op->beta, other);
        free(other);
        if (i && op->pointwise.mode == CUDNN_POINTWISE_RELU_FWD) ref_relu(values, count);
        if (op->out.is_virtual) ref_round(values, count, dnn_array(&op->out).type);
    }
    const ref_array out = ref_permuted(&j->out, order);
    ref_scatter(&out, values);
    free(values);
    ref_spoil(j->workspace, j->workspace_bytes);
}

cudnnStatus_t dnn_execute(const struct cudnnContext *handle, const dnn_plan *plan,
                          const dnn_pack *pack)
{
    const dnn_engine *engine = plan->engine;
    const dnn_op *first = plan->graph.ops;
    char detail[64];
    snprintf(detail, sizeof detail, "%s%s.%s",
             first->type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR ? "forward"
             : first->type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR
                 ? "data_gradient"
                 : "filter_gradient",
             plan->graph.count > 1 ? "_fused" : "", engine->name);
    if (!sim_call("cudnnBackendExecute", handle->stream, detail))
        return CUDNN_STATUS_EXECUTION_FAILED;
    if (engine->hazard) sim_die("cudnnBackendExecute: the chosen engine %s", engine->hazard);
    if (handle->architecture != plan->architecture) return CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH;
    if (plan->graph.count > 1 && first->beta != 0)
        return dnn_refuse(CUDNN_STATUS_BAD_PARAM, "a virtual tensor cannot be blended into");

    job j = {.graph = plan->graph,
             .workspace = pack->workspace,
             .workspace_bytes = (size_t)engine->workspace,
             .tf32 = engine->note_count && engine->notes[0] == CUDNN_NUMERICAL_NOTE_TENSOR_CORE &&
                     first->in[0].type == CUDNN_DATA_FLOAT};
    DNN_TRY(bind_all(&j, pack));
    sim_begin_work(handle->stream, "cudnnBackendExecute");
    run(&j);
    sim_end_work();
    return CUDNN_STATUS_SUCCESS;
}
