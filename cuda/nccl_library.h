/* nccl_library.h: every call that we make to NCCL, which is loaded only when ranks want it.
 * For builds that define MT_NCCL_FOLDER. Ownership and threads: as in libraries.h. */
#ifndef MT_CUDA_NCCL_LIBRARY_H
#define MT_CUDA_NCCL_LIBRARY_H

#include "libraries.h"

#include <nccl.h>

#define MT_NCCL_FUNCTIONS(X)                                                                       \
    X(ncclGetVersion)                                                                              \
    X(ncclGetErrorString)                                                                          \
    X(ncclGetLastError)                                                                            \
    X(ncclGetUniqueId)                                                                             \
    X(ncclCommInitRankConfig)                                                                      \
    X(ncclCommGetAsyncError)                                                                       \
    X(ncclCommFinalize)                                                                            \
    X(ncclCommDestroy)                                                                             \
    X(ncclCommAbort)                                                                               \
    X(ncclAllReduce)                                                                               \
    X(ncclAllGather)

#define MT_WITHOUT_NCCL "set ranks.nccl = false"

typedef struct {
    MT_NCCL_FUNCTIONS(MT_FUNCTION_MEMBER)
} mt_nccl;

/* Like mt_cuda_libraries_load, and defined beside it. */
mt_status mt_nccl_load(mt_nccl *nccl, mt_error *err);

#endif
