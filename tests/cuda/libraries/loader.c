/* Takes the place of cuda/libraries.c: the table points at the stand-ins linked beside it. */
#include "libraries.h"

mt_status mt_cuda_libraries_load(mt_cuda_libraries *libraries, mt_error *err)
{
    (void)err;
#define STAND_IN(name) .name = (name),
    *libraries = (mt_cuda_libraries){MT_CUDNN_FUNCTIONS(STAND_IN) MT_CUBLASLT_FUNCTIONS(STAND_IN)};
    return MT_OK;
}
