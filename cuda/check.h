/* check.h: the CUDA runtime's errors as ours.
 * Threads: any. */
#ifndef MT_CUDA_CHECK_H
#define MT_CUDA_CHECK_H

#include "base/error.h"

#include <cuda_runtime_api.h>

/* Also clears the thread's last error, which the next launch would be blamed for. */
static inline mt_status mt_cuda_check(cudaError_t result, const char *call, mt_error *err)
{
    if (result == cudaSuccess) return MT_OK;
    (void)cudaGetLastError();
    return mt_fail(err, result == cudaErrorMemoryAllocation ? MT_ERR_MEMORY : MT_ERR_DEVICE,
                   "%s failed: %s (CUDA error %d)", call, cudaGetErrorString(result), (int)result);
}

#define MT_CUDA(function, ...) mt_cuda_check(function(__VA_ARGS__), #function, err)

#endif
