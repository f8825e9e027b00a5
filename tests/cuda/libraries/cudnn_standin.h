/* cudnn_standin.h: what the stand-in for cuDNN's backend API keeps behind its handles. It covers
 * graphs of one two-dimensional convolution, or a gradient of one, and pointwise ops after it.
 * Ownership: a descriptor holds copies of those that it was given.
 * Threads: a handle or an unfinalized descriptor belongs to one thread at a time. */
#ifndef MT_LIBRARIES_CUDNN_STANDIN_H
#define MT_LIBRARIES_CUDNN_STANDIN_H

#include "reference.h"

#include <cudnn_graph.h>

enum { DNN_MAX_OPS = 6, DNN_MAX_TENSORS = 3 * DNN_MAX_OPS, DNN_MAX_ENGINES = 8 };

struct cudnnContext {
    int device, architecture;
    cudaStream_t stream;
};

typedef struct {
    cudnnDataType_t type;
    int64_t sizes[REF_AXES], strides[REF_AXES]; /* N, C, H, W; for a filter K, C, R, S */
    int64_t id, alignment;
    bool is_virtual, present;
} dnn_tensor;

typedef struct {
    cudnnDataType_t compute;
    cudnnConvolutionMode_t mode;
    int64_t axes, dilation[2], stride[2], before[2], after[2];
} dnn_convolution;

typedef struct {
    cudnnDataType_t compute;
    cudnnPointwiseMode_t mode;
    int nan_propagation;
} dnn_pointwise;

/* A convolution op reads (x, w), (dy, w) or (dy, x), and out = alpha * result + beta * out.
 * A pointwise op gives out = f(alpha * in[0], beta * in[1]). */
typedef struct {
    cudnnBackendDescriptorType_t type;
    dnn_tensor in[2], out;
    float alpha, beta;
    dnn_convolution convolution;
    dnn_pointwise pointwise;
} dnn_op;

typedef struct {
    int64_t count;
    dnn_op ops[DNN_MAX_OPS]; /* once finalized, each reads the output of the one before */
} dnn_graph;

typedef struct {
    const char *name;
    const char *hazard; /* why a trainer must not run it, or NULL */
    int64_t workspace;
    bool plans; /* heuristics also list engines that then refuse the graph */
    int note_count, behavior_count;
    cudnnBackendNumericalNote_t notes[2];
    cudnnBackendBehaviorNote_t behaviors[1];
} dnn_engine;

/* A graph, and as much of where and how it runs as is settled. */
typedef struct {
    dnn_graph graph;
    int architecture; /* 0 until a handle or device properties say */
    const dnn_engine *engine;
} dnn_plan;

typedef struct {
    int64_t id_count, pointer_count, ids[DNN_MAX_TENSORS];
    void *pointers[DNN_MAX_TENSORS], *workspace;
} dnn_pack;

/* Keeps the message for cudnnGetLastErrorString and returns `status`. */
__attribute__((format(printf, 2, 3))) cudnnStatus_t dnn_refuse(cudnnStatus_t status,
                                                               const char *format, ...);

#define DNN_TRY(call)                                                                              \
    do {                                                                                           \
        const cudnnStatus_t tried = (call);                                                        \
        if (tried != CUDNN_STATUS_SUCCESS) return tried;                                           \
    } while (0)

cudnnStatus_t dnn_check_tensor(const dnn_tensor *tensor);
cudnnStatus_t dnn_check_convolution(const dnn_convolution *convolution);
cudnnStatus_t dnn_check_op(const dnn_op *op);
/* Also puts the ops in order. */
cudnnStatus_t dnn_check_graph(dnn_graph *graph);
cudnnStatus_t dnn_check_pack(const dnn_pack *pack);
ref_array dnn_array(const dnn_tensor *tensor);
ref_geometry dnn_geometry(const dnn_op *op);

/* Returns how many engines it wrote, best first as a heuristic would have it. */
int dnn_engines(const dnn_plan *plan, cudnnBackendHeurMode_t mode,
                const dnn_engine *engines[DNN_MAX_ENGINES]);
cudnnStatus_t dnn_execute(const struct cudnnContext *handle, const dnn_plan *plan,
                          const dnn_pack *pack);

#endif
