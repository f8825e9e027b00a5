/* libraries.h: every call that we make to cuDNN and cuBLASLt. The two are loaded only when a GPU is
 * wanted, so the program starts at once, and runs on the CPU, on a machine without them.
 * Ownership: the table is plain data; the libraries stay loaded until the process ends.
 * Threads: any. */
#ifndef MT_CUDA_LIBRARIES_H
#define MT_CUDA_LIBRARIES_H

#include "base/error.h"

#include <cublasLt.h>
#include <cudnn_graph.h>

#define MT_CUDNN_FUNCTIONS(X)                                                                      \
    X(cudnnGetVersion)                                                                             \
    X(cudnnGetErrorString)                                                                         \
    X(cudnnGetLastErrorString)                                                                     \
    X(cudnnCreate)                                                                                 \
    X(cudnnDestroy)                                                                                \
    X(cudnnSetStream)                                                                              \
    X(cudnnBackendCreateDescriptor)                                                                \
    X(cudnnBackendDestroyDescriptor)                                                               \
    X(cudnnBackendSetAttribute)                                                                    \
    X(cudnnBackendGetAttribute)                                                                    \
    X(cudnnBackendFinalize)                                                                        \
    X(cudnnBackendExecute)

#define MT_CUBLASLT_FUNCTIONS(X)                                                                   \
    X(cublasLtGetVersion)                                                                          \
    X(cublasLtGetStatusString)                                                                     \
    X(cublasLtCreate)                                                                              \
    X(cublasLtDestroy)                                                                             \
    X(cublasLtMatmulDescCreate)                                                                    \
    X(cublasLtMatmulDescDestroy)                                                                   \
    X(cublasLtMatmulDescSetAttribute)                                                              \
    X(cublasLtMatrixLayoutCreate)                                                                  \
    X(cublasLtMatrixLayoutDestroy)                                                                 \
    X(cublasLtMatmulPreferenceCreate)                                                              \
    X(cublasLtMatmulPreferenceDestroy)                                                             \
    X(cublasLtMatmulPreferenceSetAttribute)                                                        \
    X(cublasLtMatmulAlgoGetHeuristic)                                                              \
    X(cublasLtMatmul)

/* Each member has the name and the type of the library's function. */
#define MT_FUNCTION_MEMBER(name) __typeof__(name) *(name);
typedef struct {
    MT_CUDNN_FUNCTIONS(MT_FUNCTION_MEMBER)
    MT_CUBLASLT_FUNCTIONS(MT_FUNCTION_MEMBER)
} mt_cuda_libraries;

/* Touches no device, and is cheap after the first call. A library that is missing is
 * MT_ERR_INPUT. libraries.c defines only loaders, so that tests can link others. */
mt_status mt_cuda_libraries_load(mt_cuda_libraries *libraries, mt_error *err);

#endif
