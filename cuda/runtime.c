/* runtime.c: the back end's table, and its devices, memory, streams and events. */
#include "gpu_device.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "device/gpu.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

mt_status mt_cuda_enter(const mt_cuda_device *gpu, mt_error *err)
{
    if (gpu->abandoned) return mt_fail(err, MT_ERR_DEVICE, "%s has stalled", gpu->base.name);
    return MT_CUDA(cudaSetDevice, gpu->base.index);
}

/* For the calls that release things, which have nobody to tell. */
static bool enter_quietly(const mt_device *device)
{
    mt_error ignored;
    return mt_cuda_enter((const mt_cuda_device *)device, &ignored) == MT_OK;
}

static mt_status enter_stream(mt_device *device, mt_stream stream, cudaStream_t *out, mt_error *err)
{
    const mt_cuda_device *gpu = (mt_cuda_device *)device;
    *out = gpu->streams[stream];
    return mt_cuda_enter(gpu, err);
}

/* Puts the device's name before a failure. Launches leave that to the caller, who knows the op. */
static mt_status blame(const mt_device *device, mt_status status, mt_error *err)
{
    if (status != MT_OK) mt_error_prefix(err, "%s", device->name);
    return status;
}

static mt_status gpu_allocate_host(int index, size_t bytes, void **out, mt_error *err)
{
    *out = NULL;
    mt_status status = MT_CUDA(cudaSetDevice, index);
    if (status == MT_OK)
        status = MT_CUDA(cudaHostAlloc, out, bytes ? bytes : 1, cudaHostAllocPortable);
    if (status == MT_OK)
        memset(*out, 0, bytes);
    else
        mt_error_prefix(err, "gpu %d: cannot pin %s of host memory", index,
                        mt_bytes((double)bytes).text);
    return status;
}

static void gpu_release_host(int index, void *memory)
{
    if (memory && cudaSetDevice(index) == cudaSuccess) cudaFreeHost(memory);
}

static void gpu_close(mt_device *device)
{
    mt_cuda_device *gpu = (mt_cuda_device *)device;
    if (!gpu) return;
    mt_activity_mirror(NULL);
    if (enter_quietly(device)) {
        for (int s = 0; s < MT_STREAM_COUNT; s++)
            if (gpu->streams[s]) cudaStreamSynchronize(gpu->streams[s]);
        mt_cuda_conv_cache_free(&gpu->convs, &gpu->planner);
        mt_cuda_planner_close(&gpu->planner);
        if (gpu->busy.start) cudaEventDestroy(gpu->busy.start);
        if (gpu->busy.stop) cudaEventDestroy(gpu->busy.stop);
        for (int s = 0; s < MT_STREAM_COUNT; s++)
            if (gpu->streams[s]) cudaStreamDestroy(gpu->streams[s]);
        mt_cuda_disconnect(gpu);
    }
    free(gpu->links);
    free(gpu);
}

static mt_status start(mt_cuda_device *gpu, const mt_device_options *options, mt_error *err)
{
    int least, greatest;
    mt_activity_mirror(mt_cuda_annotate);
    MT_TRY(mt_cuda_enter(gpu, err));
    MT_TRY(MT_CUDA(cudaDeviceGetStreamPriorityRange, &least, &greatest));
    /* Without priority, the short sums of a reduction would queue behind whole convolutions. */
    for (int s = 0; s < MT_STREAM_COUNT; s++)
        MT_TRY(MT_CUDA(cudaStreamCreateWithPriority, &gpu->streams[s], cudaStreamNonBlocking,
                       s == MT_STREAM_REDUCE ? greatest : least));
    MT_TRY(MT_CUDA(cudaEventCreateWithFlags, &gpu->busy.start, cudaEventDefault));
    MT_TRY(MT_CUDA(cudaEventCreateWithFlags, &gpu->busy.stop, cudaEventDefault));
    return mt_cuda_planner_open(&gpu->planner, options, gpu->streams[MT_STREAM_COMPUTE], err);
}

static mt_status gpu_open(const mt_device_options *options, mt_device **out, mt_error *err)
{
    *out = NULL;
    mt_device_info info;
    MT_TRY(mt_cuda_describe(options->index, &info, err));
    mt_cuda_device *gpu = mt_alloc(1, sizeof *gpu, err);
    if (!gpu) return MT_ERR_MEMORY;
    mt_device *device = &gpu->base;
    device->backend = mt_gpu_backend();
    device->index = options->index;
    snprintf(device->name, sizeof device->name, "gpu %d", options->index);
    snprintf(device->description, sizeof device->description, "%.56s, %.12s, %.86s", info.model,
             mt_bytes((double)info.memory).text, info.details);

    const mt_status status = blame(device, start(gpu, options, err), err);
    if (status == MT_OK)
        *out = device;
    else
        gpu_close(device);
    return status;
}

static mt_status gpu_free_memory(mt_device *device, size_t *bytes, mt_error *err)
{
    size_t total;
    MT_TRY(mt_cuda_enter((mt_cuda_device *)device, err));
    return blame(device, MT_CUDA(cudaMemGetInfo, bytes, &total), err);
}

/* The host cannot see how far the card has come, but it knows which links the work needs. */
static void announce_wait(const mt_cuda_device *gpu, mt_stream stream)
{
    char peers[MT_WHOM_SIZE];
    mt_cuda_name_used_links(gpu, peers, sizeof peers);
    mt_activity_wait_for(MT_WAIT_DEVICE, "the %s stream of %s%s%s", mt_stream_name(stream),
                         gpu->base.name, *peers ? ", which was given copies from " : "", peers);
}

static mt_status gpu_synchronize(mt_device *device, mt_stream stream, mt_error *err)
{
    mt_cuda_device *gpu = (mt_cuda_device *)device;
    MT_TRY(mt_cuda_enter(gpu, err));
    announce_wait(gpu, stream);
    const mt_status status = MT_CUDA(cudaStreamSynchronize, gpu->streams[stream]);
    mt_activity_woken();
    /* That stream's work follows on the others'. */
    if (stream == MT_STREAM_COMPUTE) mt_cuda_forget_used_links(gpu);
    return blame(device, status, err);
}

static mt_status gpu_synchronize_within(mt_device *device, mt_stream stream, double seconds,
                                        bool *stalled, mt_error *err)
{
    static const struct timespec pause = {.tv_nsec = 50000};
    const double deadline = mt_seconds() + seconds;
    cudaStream_t on;
    *stalled = false;
    MT_TRY(enter_stream(device, stream, &on, err));
    for (;;) {
        /* The clock is read first, so that a host that was held up is not taken for a stall. */
        const bool late = mt_seconds() > deadline;
        const cudaError_t result = cudaStreamQuery(on);
        if (result != cudaErrorNotReady)
            return blame(device, mt_cuda_check(result, "cudaStreamQuery", err), err);
        (void)cudaGetLastError();
        if (late) break;
        mt_activity_advance(); /* this wait has a limit of its own */
        nanosleep(&pause, NULL);
    }
    ((mt_cuda_device *)device)->abandoned = *stalled = true;
    return MT_OK;
}

static void gpu_release(mt_device *device, void *memory)
{
    if (memory && enter_quietly(device)) cudaFree(memory);
}

static mt_status out_of_memory(mt_device *device, size_t bytes, mt_error *err)
{
    size_t available;
    MT_TRY(gpu_free_memory(device, &available, err));
    return mt_fail(err, MT_ERR_MEMORY,
                   "%s is out of memory: %s asked for, %s free; lower train.micro_batch or "
                   "data.max_size, or stop what else runs on it",
                   device->name, mt_bytes((double)bytes).text, mt_bytes((double)available).text);
}

static mt_status gpu_allocate(mt_device *device, size_t bytes, void **out, mt_error *err)
{
    void *memory;
    cudaStream_t on;
    *out = NULL;
    if (bytes == 0) bytes = 1;
    MT_TRY(enter_stream(device, MT_STREAM_UPLOAD, &on, err));
    mt_status status = MT_CUDA(cudaMalloc, &memory, bytes);
    if (status == MT_ERR_MEMORY) return out_of_memory(device, bytes, err);
    MT_TRY(blame(device, status, err));

    /* cudaMemset would run in the legacy stream, which ours do not wait for. */
    status = MT_CUDA(cudaMemsetAsync, memory, 0, bytes, on);
    if (status == MT_OK) status = MT_CUDA(cudaStreamSynchronize, on);
    if (status == MT_OK)
        *out = memory;
    else
        cudaFree(memory);
    return blame(device, status, err);
}

static mt_status copy(mt_device *device, mt_stream stream, void *to, const void *from, size_t bytes,
                      enum cudaMemcpyKind kind, mt_error *err)
{
    cudaStream_t on;
    if (bytes == 0) return MT_OK;
    MT_TRY(enter_stream(device, stream, &on, err));
    return blame(device, MT_CUDA(cudaMemcpyAsync, to, from, bytes, kind, on), err);
}

static mt_status gpu_upload(mt_device *device, mt_stream stream, void *to, const void *host,
                            size_t bytes, mt_error *err)
{
    return copy(device, stream, to, host, bytes, cudaMemcpyHostToDevice, err);
}

static mt_status gpu_download(mt_device *device, mt_stream stream, void *host, const void *from,
                              size_t bytes, mt_error *err)
{
    return copy(device, stream, host, from, bytes, cudaMemcpyDeviceToHost, err);
}

/* An mt_event is CUDA's own handle. */
static mt_status create_event(mt_device *device, unsigned flags, mt_event **out, mt_error *err)
{
    cudaEvent_t event;
    *out = NULL;
    MT_TRY(mt_cuda_enter((mt_cuda_device *)device, err));
    MT_TRY(blame(device, MT_CUDA(cudaEventCreateWithFlags, &event, flags), err));
    *out = (mt_event *)event;
    return MT_OK;
}

static mt_status gpu_create_event(mt_device *device, mt_event **out, mt_error *err)
{
    return create_event(device, cudaEventDisableTiming, out, err);
}

static mt_status gpu_create_timed_event(mt_device *device, mt_event **out, mt_error *err)
{
    return create_event(device, cudaEventDefault, out, err);
}

static void gpu_destroy_event(mt_device *device, mt_event *event)
{
    if (event && enter_quietly(device)) cudaEventDestroy((cudaEvent_t)event);
}

static mt_status gpu_record(mt_device *device, mt_stream stream, mt_event *event, mt_error *err)
{
    cudaStream_t on;
    MT_TRY(enter_stream(device, stream, &on, err));
    return blame(device, MT_CUDA(cudaEventRecord, (cudaEvent_t)event, on), err);
}

static mt_status gpu_wait(mt_device *device, mt_stream stream, const mt_event *event, mt_error *err)
{
    cudaStream_t on;
    MT_TRY(enter_stream(device, stream, &on, err));
    return blame(device, MT_CUDA(cudaStreamWaitEvent, on, (cudaEvent_t)event, 0), err);
}

static mt_status gpu_await(const mt_device *device, const mt_event *event, mt_error *err)
{
    MT_TRY(mt_cuda_enter((const mt_cuda_device *)device, err));
    mt_activity_wait_for(MT_WAIT_DEVICE, "an event on %s", device->name);
    const mt_status status = MT_CUDA(cudaEventSynchronize, (cudaEvent_t)event);
    mt_activity_woken();
    return blame(device, status, err);
}

static mt_status gpu_seconds_between(mt_device *device, const mt_event *from, const mt_event *to,
                                     double *seconds, mt_error *err)
{
    float milliseconds = 0;
    MT_TRY(mt_cuda_enter((mt_cuda_device *)device, err));
    const cudaError_t result =
        cudaEventElapsedTime(&milliseconds, (cudaEvent_t)from, (cudaEvent_t)to);
    *seconds = result == cudaSuccess ? 1e-3 * milliseconds : NAN;
    if (result != cudaErrorNotReady)
        return blame(device, mt_cuda_check(result, "cudaEventElapsedTime", err), err);
    (void)cudaGetLastError();
    return MT_OK;
}

static mt_status read_busy_span(mt_cuda_device *gpu, mt_error *err)
{
    float milliseconds;
    if (!gpu->busy.unread) return MT_OK;
    MT_TRY(mt_cuda_enter(gpu, err));
    MT_TRY(MT_CUDA(cudaEventElapsedTime, &milliseconds, gpu->busy.start, gpu->busy.stop));
    gpu->busy.seconds += 1e-3 * milliseconds;
    gpu->busy.unread = false;
    return MT_OK;
}

static mt_status gpu_set_busy(mt_device *device, bool busy, mt_error *err)
{
    mt_cuda_device *gpu = (mt_cuda_device *)device;
    if (busy == gpu->busy.running) return MT_OK;
    MT_TRY(blame(device, read_busy_span(gpu, err), err));
    cudaEvent_t mark = busy ? gpu->busy.start : gpu->busy.stop;
    MT_TRY(gpu_record(device, MT_STREAM_COMPUTE, (mt_event *)mark, err));
    gpu->busy.running = busy;
    gpu->busy.unread = !busy;
    return MT_OK;
}

static double gpu_busy_seconds(mt_device *device)
{
    mt_cuda_device *gpu = (mt_cuda_device *)device;
    mt_error ignored; /* the span stays unread, so the next start reports it */
    (void)read_busy_span(gpu, &ignored);
    return gpu->busy.seconds;
}

const mt_backend *mt_gpu_backend(void)
{
    static const mt_backend backend = {
        .image_channels = 8,    /* tensor cores read 16 bytes of channels at a time */
        .copy_bytes = 16 << 20, /* long enough to hide the launches around a copy */
        .count = mt_cuda_count,
        .describe = mt_cuda_describe,
        .supports = mt_cuda_supports,
        .allocate_host = gpu_allocate_host,
        .release_host = gpu_release_host,
        .open = gpu_open,
        .close = gpu_close,
        .allocate = gpu_allocate,
        .release = gpu_release,
        .free_memory = gpu_free_memory,
        .upload = gpu_upload,
        .download = gpu_download,
        .connect = mt_cuda_connect,
        .copy_from_peer = mt_cuda_copy_from_peer,
        .create_event = gpu_create_event,
        .destroy_event = gpu_destroy_event,
        .record = gpu_record,
        .wait = gpu_wait,
        .await = gpu_await,
        .synchronize = gpu_synchronize,
        .synchronize_within = gpu_synchronize_within,
        .set_busy = gpu_set_busy,
        .busy_seconds = gpu_busy_seconds,
        .create_timed_event = gpu_create_timed_event,
        .seconds_between = gpu_seconds_between,
        .annotate = mt_cuda_annotate,
        .prepare = mt_cuda_prepare,
        .launch = mt_cuda_launch,
        .discard = mt_cuda_discard,
    };
    return &backend;
}
