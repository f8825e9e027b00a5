/* planner.c: a device's library handles, and the libraries' errors. */
#include "product.h"

mt_status mt_cudnn_check(const mt_cuda_planner *planner, cudnnStatus_t result, const char *doing,
                         mt_error *err)
{
    if (result == CUDNN_STATUS_SUCCESS) return MT_OK;
    char detail[512] = "";
    planner->call.cudnnGetLastErrorString(detail, sizeof detail);
    const bool memory = result == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
                        result == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
    return mt_fail(err, memory ? MT_ERR_MEMORY : MT_ERR_DEVICE, "cuDNN cannot %s: %s%s%s", doing,
                   planner->call.cudnnGetErrorString(result), *detail ? ": " : "", detail);
}

mt_status mt_cublaslt_check(const mt_cuda_planner *planner, cublasStatus_t result,
                            const char *doing, mt_error *err)
{
    if (result == CUBLAS_STATUS_SUCCESS) return MT_OK;
    return mt_fail(err, result == CUBLAS_STATUS_ALLOC_FAILED ? MT_ERR_MEMORY : MT_ERR_DEVICE,
                   "cuBLASLt cannot %s: %s", doing, planner->call.cublasLtGetStatusString(result));
}

mt_status mt_cuda_planner_open(mt_cuda_planner *planner, const mt_device_options *options,
                               cudaStream_t stream, mt_error *err)
{
    const mt_cuda_libraries *call = &planner->call;
    const size_t limit = options->workspace_limit;
    *planner = (mt_cuda_planner){.cudnn_stream = stream,
                                 .tf32 = options->tf32,
                                 .workspace_limit = limit ? limit : MT_CUDA_WORKSPACE_LIMIT};
    MT_TRY(mt_cuda_libraries_load(&planner->call, err));

    cudnnHandle_t cudnn;
    const cudnnStatus_t created = call->cudnnCreate(&cudnn);
    if (created == CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH)
        return mt_fail(err, MT_ERR_INPUT,
                       "this cuDNN does not support the card; cards before Turing need cuDNN 9.10 "
                       "or earlier, and the newest cards the newest cuDNN");
    MT_TRY(mt_cudnn_check(planner, created, "start", err));
    planner->cudnn = cudnn;
    MT_TRY(mt_cudnn_check(planner, call->cudnnSetStream(cudnn, stream), "take a stream", err));

    cublasLtHandle_t cublaslt;
    MT_TRY(mt_cublaslt_check(planner, call->cublasLtCreate(&cublaslt), "start", err));
    planner->cublaslt = cublaslt;
    return MT_OK;
}

void mt_cuda_planner_close(mt_cuda_planner *planner)
{
    if (planner->cublaslt) planner->call.cublasLtDestroy(planner->cublaslt);
    if (planner->cudnn) planner->call.cudnnDestroy(planner->cudnn);
    *planner = (mt_cuda_planner){0};
}
