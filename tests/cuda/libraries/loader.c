/* Takes the place of cuda/libraries.c: the tables point at the stand-ins linked beside it. */
#include "libraries.h"
#ifdef MT_NCCL_FOLDER
#include "nccl_library.h"
#endif

#define STAND_IN(name) .name = (name),

mt_status mt_cuda_libraries_load(mt_cuda_libraries *libraries, mt_error *err)
{
    (void)err;
    *libraries = (mt_cuda_libraries){MT_CUDNN_FUNCTIONS(STAND_IN) MT_CUBLASLT_FUNCTIONS(STAND_IN)};
    return MT_OK;
}

#ifdef MT_NCCL_FOLDER
mt_status mt_nccl_load(mt_nccl *nccl, mt_error *err)
{
    (void)err;
    *nccl = (mt_nccl){MT_NCCL_FUNCTIONS(STAND_IN)};
    return MT_OK;
}
#endif
