/* The stand-in runtime's streams and events. Each stream is a ThreadSanitizer fiber, and its
 * address names the clock of its finished work. */
#include "runtime.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { SWITCH_IN_ORDER = 0, SWITCH_UNORDERED = 1 };

struct CUevent_st {
    sim_object object;
    void *clock; /* new for each record, as a wait knows only the latest; NULL before the first */
    bool timed, stalled;
    double milliseconds;
};

static _Thread_local struct {
    cudaStream_t stream;
    const char *function;
    void *host_identity;
} work;

static void check_handle(sim_kind kind, const void *handle, const char *function)
{
    if (kind == SIM_STREAM && !handle) sim_die("%s: the default stream is used", function);
    if (!sim_find(kind, handle))
        sim_die("%s: the %s does not exist", function, kind == SIM_STREAM ? "stream" : "event");
}

static void *new_handle(sim_kind kind, size_t size)
{
    sim_object *object = sim_calloc(1, size);
    *object = (sim_object){.kind = kind, .device = sim_device(), .start = (char *)object};
    sim_add(object);
    return object;
}

void sim_begin_work_for(cudaStream_t stream, const char *function, void *caller)
{
    check_handle(SIM_STREAM, stream, function);
    if (work.stream) sim_die("%s: called inside the work of %s", function, work.function);
    if (stream->object.device != sim_device())
        sim_die("%s: the stream belongs to device %d, but the thread's current device is %d",
                function, stream->object.device, sim_device());
    while (__atomic_test_and_set(&stream->busy, __ATOMIC_ACQUIRE))
        sched_yield();
    work.stream = stream;
    work.function = function;
    if (!SIM_HAS_TSAN) return;
    work.host_identity = __tsan_get_current_fiber();
    __tsan_switch_to_fiber(stream->identity, SWITCH_IN_ORDER);
    __tsan_func_entry(caller);
    __tsan_ignore_thread_begin();
}

void sim_begin_work(cudaStream_t stream, const char *function)
{
    sim_begin_work_for(stream, function, __builtin_return_address(0));
}

void sim_end_work(void)
{
    if (SIM_HAS_TSAN) {
        __tsan_ignore_thread_end();
        __tsan_func_exit();
        __tsan_release(work.stream);
        __tsan_switch_to_fiber(work.host_identity, SWITCH_UNORDERED);
    }
    __atomic_clear(&work.stream->busy, __ATOMIC_RELEASE);
    work.stream = NULL;
}

const char *sim_work_name(void)
{
    if (!work.stream) sim_die("device memory is used outside the work of a stream");
    return work.function;
}

void sim_declare(const void *host, size_t bytes, bool write)
{
    if (!SIM_HAS_TSAN) return;
    __tsan_ignore_thread_end();
    (write ? __tsan_write_range : __tsan_read_range)(host, bytes);
    __tsan_ignore_thread_begin();
}

void sim_wait_for_stream(cudaStream_t stream, const char *function)
{
    check_handle(SIM_STREAM, stream, function);
    if (stream->stalled) sim_hang(function);
    SIM_TSAN(acquire(stream));
}

void sim_wait_for_device(int device, const char *function)
{
    bool stalled = false;
    sim_lock();
    for (sim_object *o = sim_first_object(); o; o = o->next) {
        if (o->kind != SIM_STREAM || o->device != device) continue;
        stalled |= ((cudaStream_t)o)->stalled;
        SIM_TSAN(acquire(o));
    }
    sim_unlock();
    if (stalled) sim_hang(function);
}

static cudaStream_t new_stream(unsigned flags)
{
    if (flags != cudaStreamNonBlocking) sim_die("a stream would wait for the default stream");
    cudaStream_t stream = new_handle(SIM_STREAM, sizeof *stream);
    int *made = &sim_get_machine()->gpus[sim_device()].streams_made;
    snprintf(stream->name, sizeof stream->name, "%d.%d", sim_device(),
             __atomic_fetch_add(made, 1, __ATOMIC_RELAXED));
    if (SIM_HAS_TSAN) {
        char name[40];
        snprintf(name, sizeof name, "stream %s", stream->name);
        stream->identity = __tsan_create_fiber(0);
        __tsan_set_fiber_name(stream->identity, name);
    }
    return stream;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags)
{
    SIM_ENTER(SIM_IN_CONTEXT, NULL, NULL);
    *pStream = new_stream(flags);
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned flags, int priority)
{
    (void)priority;
    SIM_ENTER(SIM_IN_CONTEXT, NULL, NULL);
    *pStream = new_stream(flags);
    return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    SIM_ENTER(SIM_IN_CONTEXT, NULL, NULL);
    if (leastPriority) *leastPriority = 0;
    if (greatestPriority) *greatestPriority = -5;
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    SIM_ENTER(SIM_IN_CONTEXT, stream, NULL);
    check_handle(SIM_STREAM, stream, __func__);
    if (stream->stalled) return cudaSuccess; /* it lives until its work is done */
    SIM_TSAN(destroy_fiber(stream->identity));
    sim_remove(&stream->object);
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    SIM_ENTER(SIM_IN_CONTEXT, stream, NULL);
    sim_wait_for_stream(stream, __func__);
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    SIM_ENTER(SIM_IN_CONTEXT, stream, NULL);
    check_handle(SIM_STREAM, stream, __func__);
    if (stream->stalled) return cudaErrorNotReady;
    sim_wait_for_stream(stream, __func__);
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    SIM_ENTER(SIM_IN_CONTEXT, NULL, NULL);
    *event = new_handle(SIM_EVENT, sizeof **event);
    (*event)->timed = !(flags & cudaEventDisableTiming);
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    SIM_ENTER(SIM_IN_CONTEXT, NULL, NULL);
    check_handle(SIM_EVENT, event, __func__);
    sim_lock();
    free(event->clock);
    sim_unlock();
    sim_remove(&event->object);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    SIM_ENTER(SIM_IN_CONTEXT, stream, NULL);
    check_handle(SIM_EVENT, event, __func__);
    sim_begin_work(stream, __func__);
    if (event->object.device != stream->object.device)
        sim_die("%s: the event belongs to device %d, but the stream to device %d", __func__,
                event->object.device, stream->object.device);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    sim_lock();
    free(event->clock);
    event->clock = sim_calloc(1, sizeof(uint64_t));
    SIM_TSAN(release(event->clock));
    event->stalled = stream->stalled;
    event->milliseconds = (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
    sim_unlock();
    sim_end_work();
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    SIM_ENTER(SIM_IN_CONTEXT, stream, NULL);
    if (flags) return sim_result(cudaErrorInvalidValue);
    check_handle(SIM_EVENT, event, __func__);
    sim_begin_work(stream, __func__);
    sim_lock();
    if (event->clock) SIM_TSAN(acquire(event->clock));
    stream->stalled |= event->stalled;
    sim_unlock();
    sim_end_work();
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    SIM_ENTER(SIM_IN_CONTEXT, NULL, NULL);
    check_handle(SIM_EVENT, event, __func__);
    sim_lock();
    if (event->clock) SIM_TSAN(acquire(event->clock));
    const bool stalled = event->stalled;
    sim_unlock();
    if (stalled) sim_hang(__func__);
    return cudaSuccess;
}

/* The host's time between the two records, which says nothing of a GPU's speed. */
cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end)
{
    SIM_ENTER(SIM_IN_CONTEXT, NULL, NULL);
    check_handle(SIM_EVENT, start, __func__);
    check_handle(SIM_EVENT, end, __func__);
    if (!start->clock || !end->clock || !start->timed || !end->timed ||
        start->object.device != end->object.device)
        return sim_result(cudaErrorInvalidResourceHandle);
    if (start->stalled || end->stalled) return cudaErrorNotReady;
    *ms = (float)(end->milliseconds - start->milliseconds);
    return cudaSuccess;
}
