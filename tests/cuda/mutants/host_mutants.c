/* Plants one mistake in the host code of the CUDA back end, named by MT_MUTANT, so that tests can
 * show that it is caught. The linker's --wrap brings the calls here; the product is unchanged. */
#include "../sim/kernel.h"
#include "device/gpu.h"
#include "libraries.h"

#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(bugprone-reserved-identifier) */
#define WRAP(function) __typeof__(function) __real_##function, __wrap_##function
WRAP(mt_gpu_backend);
WRAP(cudaSetDevice);
WRAP(cudnnBackendSetAttribute);
WRAP(cudnnBackendGetAttribute);
WRAP(cudnnBackendExecute);
WRAP(cublasLtMatmul);
WRAP(sim_launch);

/* Set before main. */
static const char *mutant = "";
static const mt_backend *sound;
static mt_backend mutated;

static _Thread_local mt_stream last_recorded;
static _Thread_local bool launching;
static _Thread_local int copies[MT_STREAM_COUNT];

static bool is(const char *name)
{
    return strcmp(mutant, name) == 0;
}

static mt_status open_device(const mt_device_options *options, mt_device **out, mt_error *err)
{
    MT_TRY(sound->open(options, out, err));
    (*out)->backend = &mutated;
    return MT_OK;
}

static mt_status record(mt_device *device, mt_stream stream, mt_event *event, mt_error *err)
{
    last_recorded = stream;
    return sound->record(device, stream, event, err);
}

/* The compute stream's three waits differ in where their thread last recorded an event. */
static mt_status wait_for(mt_device *device, mt_stream stream, const mt_event *event, mt_error *err)
{
    const char *name = stream == MT_STREAM_UPLOAD          ? "no_wait_for_free_input"
                       : stream == MT_STREAM_REDUCE        ? "no_wait_for_gradients"
                       : last_recorded == MT_STREAM_UPLOAD ? "no_wait_for_upload"
                       : last_recorded == MT_STREAM_REDUCE ? "no_wait_for_sums"
                                                           : "no_wait_for_weights";
    return is(name) ? MT_OK : sound->wait(device, stream, event, err);
}

/* One device drops one copy, after the link test. */
static mt_status copy_from_peer(mt_device *device, mt_stream stream, void *to,
                                const mt_device *peer, const void *from, size_t bytes,
                                mt_error *err)
{
    const char *name = stream == MT_STREAM_REDUCE ? "dropped_gradients" : "dropped_weights";
    if (++copies[stream] == 2 && device->index == 1 && is(name)) return MT_OK;
    return sound->copy_from_peer(device, stream, to, peer, from, bytes, err);
}

static mt_status launch(mt_device *device, mt_stream stream, mt_kernel *kernel,
                        const mt_operands *operands, mt_error *err)
{
    launching = true;
    const mt_status status = sound->launch(device, stream, kernel, operands, err);
    launching = false;
    return status;
}

static mt_status allocate_host(int index, size_t bytes, void **out, mt_error *err)
{
    return sound->allocate_host(is("pin_on_gpu_0") ? 0 : index, bytes, out, err);
}

__attribute__((constructor)) static void mutate(void)
{
    const char *name = getenv("MT_MUTANT");
    if (name) mutant = name;
    mutated = *(sound = __real_mt_gpu_backend());
    mutated.open = open_device;
    mutated.record = record;
    mutated.wait = wait_for;
    mutated.copy_from_peer = copy_from_peer;
    mutated.launch = launch;
    mutated.allocate_host = allocate_host;
}

const mt_backend *__wrap_mt_gpu_backend(void)
{
    return &mutated;
}

cudaError_t __wrap_cudaSetDevice(int device)
{
    return __real_cudaSetDevice(launching && is("launch_on_gpu_0") ? 0 : device);
}

/* Transposes the window of 3x3 filters, which no check of shapes can notice. */
cudnnStatus_t __wrap_cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                              cudnnBackendAttributeName_t name,
                                              cudnnBackendAttributeType_t type, int64_t count,
                                              const void *values)
{
    const int64_t *s = values;
    if (name == CUDNN_ATTR_TENSOR_STRIDES && s[2] == 3 * s[3] && is("swapped_strides"))
        return __real_cudnnBackendSetAttribute(descriptor, name, type, count,
                                               (const int64_t[]){s[0], s[1], s[3], s[2]});
    return __real_cudnnBackendSetAttribute(descriptor, name, type, count, values);
}

cudnnStatus_t __wrap_cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                              cudnnBackendAttributeName_t name,
                                              cudnnBackendAttributeType_t type, int64_t room,
                                              int64_t *count, void *values)
{
    const cudnnStatus_t status =
        __real_cudnnBackendGetAttribute(descriptor, name, type, room, count, values);
    if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE && is("numerical_notes_ignored")) *count = 0;
    if (name == CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE && is("behavior_notes_ignored")) *count = 0;
    return status;
}

/* "no_work" traces launches and runs none, which makes a full-size step quick to count. */
void __wrap_sim_launch(const sim_kernel *kernel)
{
    if (is("no_work"))
        sim_call("cudaLaunchKernel", kernel->stream, kernel->name);
    else
        __real_sim_launch(kernel);
}

cudnnStatus_t __wrap_cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                         cudnnBackendDescriptor_t pack)
{
    if (!is("no_work")) return __real_cudnnBackendExecute(handle, plan, pack);
    sim_call("cudnnBackendExecute", NULL, NULL);
    return CUDNN_STATUS_SUCCESS;
}

cublasStatus_t __wrap_cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                     const void *alpha, const void *a,
                                     cublasLtMatrixLayout_t a_layout, const void *b,
                                     cublasLtMatrixLayout_t b_layout, const void *beta,
                                     const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                                     cublasLtMatrixLayout_t d_layout,
                                     const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                                     size_t workspace_bytes, cudaStream_t stream)
{
    if (!is("no_work"))
        return __real_cublasLtMatmul(handle, operation, alpha, a, a_layout, b, b_layout, beta, c,
                                     c_layout, d, d_layout, algorithm, workspace, workspace_bytes,
                                     stream);
    sim_call("cublasLtMatmul", stream, NULL);
    return CUBLAS_STATUS_SUCCESS;
}
/* NOLINTEND(bugprone-reserved-identifier) */
