/* The stand-in runtime's allocations and copies. */
#include "runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The top bits of a device pointer are TAG + its device, which no host address has. */
enum { TAG = 0xDE80, TAG_SHIFT = 48 };

typedef struct {
    char text[24];
} byte_count;

static byte_count count_of(size_t bytes)
{
    byte_count count;
    snprintf(count.text, sizeof count.text, "%zu", bytes);
    return count;
}

/* NOLINTBEGIN(performance-no-int-to-ptr) */
static void *tag(const sim_object *memory)
{
    return (void *)((uintptr_t)memory->start | (uintptr_t)(TAG + memory->device) << TAG_SHIFT);
}

char *sim_untag(uintptr_t pointer)
{
    if ((pointer >> TAG_SHIFT) - TAG >= SIM_MAX_DEVICES) return NULL;
    return (char *)(pointer & (((uintptr_t)1 << TAG_SHIFT) - 1));
}
/* NOLINTEND(performance-no-int-to-ptr) */

static sim_object *allocate(sim_kind kind, size_t bytes)
{
    void *start;
    /* One byte more, so that the end of an allocation is never the start of another. */
    if (bytes == SIZE_MAX || posix_memalign(&start, SIM_PAGE, bytes + 1) != 0) return NULL;
    sim_object *memory = sim_calloc(1, sizeof *memory);
    *memory = (sim_object){kind, sim_device(), memset(start, SIM_POISON, bytes), bytes, NULL};
    sim_add(memory);
    return memory;
}

static sim_object *allocation_at(sim_kind kind, const void *start, const char *function)
{
    sim_object *memory = sim_find(kind, start);
    if (!memory || memory->start != start) sim_die("%s: not a live allocation", function);
    return memory;
}

static void release(sim_object *memory)
{
    char *start = memory->start;
    SIM_TSAN(write_range(start, memory->bytes)); /* races with work that nobody waited for */
    sim_remove(memory);
    free(start);
}

static bool reserve(sim_gpu *gpu, size_t bytes)
{
    const size_t memory = sim_get_machine()->memory;
    sim_lock();
    const bool fits = bytes <= memory - gpu->used;
    if (fits) gpu->used += bytes;
    sim_unlock();
    return fits;
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    SIM_ENTER(SIM_IN_CONTEXT, NULL, count_of(size).text);
    *devPtr = NULL;
    if (size == 0) return cudaSuccess;
    if (!reserve(&sim_get_machine()->gpus[sim_device()], size))
        return sim_result(cudaErrorMemoryAllocation);
    const sim_object *memory = allocate(SIM_DEVICE_MEMORY, size);
    if (!memory) sim_die("%s: the host cannot hold %zu bytes", __func__, size);
    *devPtr = tag(memory);
    return cudaSuccess;
}

/* Waits for the device that owns the memory, but not for its peers. */
cudaError_t cudaFree(void *devPtr)
{
    SIM_ENTER(SIM_IN_CONTEXT, NULL, NULL);
    if (!devPtr) return cudaSuccess;
    sim_object *memory = allocation_at(SIM_DEVICE_MEMORY, sim_untag((uintptr_t)devPtr), __func__);
    sim_wait_for_device(memory->device, __func__);
    sim_gpu *gpu = &sim_get_machine()->gpus[memory->device];
    sim_lock();
    gpu->used -= memory->bytes;
    sim_unlock();
    release(memory);
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned flags)
{
    SIM_ENTER(SIM_IN_CONTEXT, NULL, count_of(size).text);
    if (flags & ~(unsigned)cudaHostAllocPortable) sim_die("%s: flags not simulated", __func__);
    *pHost = NULL;
    if (size == 0) return cudaSuccess;
    const sim_object *memory = allocate(SIM_PINNED_MEMORY, size);
    if (!memory) return sim_result(cudaErrorMemoryAllocation);
    *pHost = memory->start;
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *ptr)
{
    SIM_ENTER(SIM_IN_CONTEXT, NULL, NULL);
    if (ptr) release(allocation_at(SIM_PINNED_MEMORY, ptr, __func__));
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
    SIM_ENTER(SIM_IN_CONTEXT, NULL, NULL);
    const sim_machine *machine = sim_get_machine();
    const sim_gpu *gpu = &machine->gpus[sim_device()];
    sim_lock();
    const size_t used = gpu->used;
    sim_unlock();
    *total = machine->memory;
    *free = machine->memory - used;
    return cudaSuccess;
}

static void check_fit(const sim_object *memory, const char *host, size_t bytes)
{
    const size_t offset = (size_t)(host - memory->start);
    if (bytes > memory->bytes - offset)
        sim_die("%s: out of bounds: %zu bytes at offset %zu of an allocation of %zu",
                sim_work_name(), bytes, offset, memory->bytes);
}

static void *use_device_memory(int device, const void *pointer, size_t bytes, bool write)
{
    const char *function = sim_work_name();
    if (bytes == 0) return NULL;
    char *host = sim_untag((uintptr_t)pointer);
    if (!host) sim_die("%s: %p is host memory, not device memory", function, pointer);
    const sim_object *memory = sim_find(SIM_DEVICE_MEMORY, host);
    if (!memory) sim_die("%s: out of bounds: %p is in no live allocation", function, pointer);
    if (memory->device != device)
        sim_die("%s: memory of device %d is used as that of device %d", function, memory->device,
                device);
    check_fit(memory, host, bytes);
    sim_declare(host, bytes, write);
    return host;
}

const void *sim_read(const void *device, size_t bytes)
{
    return use_device_memory(sim_device(), device, bytes, false);
}

void *sim_write(void *device, size_t bytes)
{
    return use_device_memory(sim_device(), device, bytes, true);
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
    SIM_ENTER(SIM_IN_CONTEXT, stream, count_of(count).text);
    sim_begin_work_for(stream, __func__, __builtin_return_address(0));
    if (count) memset(sim_write(devPtr, count), value, count);
    sim_end_work();
    return cudaSuccess;
}

static void copy(void *to, const void *from, size_t bytes, cudaStream_t stream)
{
    if ((uintptr_t)to < (uintptr_t)from + bytes && (uintptr_t)from < (uintptr_t)to + bytes)
        sim_die("%s: the two ranges overlap", sim_work_name());
    if (bytes && !stream->stalled) memcpy(to, from, bytes);
}

/* Returns whether the memory is pinned. Other memory is the host's again when the call returns. */
static bool use_host_memory(const void *host, size_t bytes, bool write)
{
    if (sim_untag((uintptr_t)host))
        sim_die("%s: %p is device memory, not host memory", sim_work_name(), host);
    const sim_object *memory = sim_find(SIM_PINNED_MEMORY, host);
    if (!memory) return bytes == 0;
    check_fit(memory, host, bytes);
    sim_declare(host, bytes, write);
    return true;
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    SIM_ENTER(SIM_IN_CONTEXT, stream, count_of(count).text);
    const bool upload = kind == cudaMemcpyHostToDevice, download = kind == cudaMemcpyDeviceToHost;
    if (!upload && !download && kind != cudaMemcpyDeviceToDevice)
        sim_die("%s: the direction is not stated", __func__);
    const void *host = upload ? src : dst;
    sim_begin_work_for(stream, __func__, __builtin_return_address(0));
    const bool pageable = (upload || download) && !use_host_memory(host, count, download);
    copy(download ? dst : sim_write(dst, count), upload ? src : sim_read(src, count), count,
         stream);
    sim_end_work();
    if (!pageable) return cudaSuccess;
    sim_trace("pageable", stream, count_of(count).text);
    if (download) sim_wait_for_stream(stream, __func__);
    if (SIM_HAS_TSAN) (download ? __tsan_write_range : __tsan_read_range)(host, count);
    return cudaSuccess;
}

/* Without peer access the real runtime goes through the host, which works on every board. */
cudaError_t cudaMemcpyPeerAsync(void *dst, int dstDevice, const void *src, int srcDevice,
                                size_t count, cudaStream_t stream)
{
    SIM_ENTER(SIM_IN_CONTEXT, stream, count_of(count).text);
    if (count == 0) return cudaSuccess;
    const sim_machine *machine = sim_get_machine();
    sim_begin_work_for(stream, __func__, __builtin_return_address(0));
    void *to = use_device_memory(dstDevice, dst, count, true);
    const void *from = use_device_memory(srcDevice, src, count, false);
    const bool direct = machine->gpus[dstDevice].peer_enabled[srcDevice] ||
                        machine->gpus[srcDevice].peer_enabled[dstDevice];
    if (direct && machine->peers == SIM_PEERS_STALL) stream->stalled = true;
    copy(to, from, count, stream);
    if (direct && machine->peers == SIM_PEERS_ZEROS) memset(to, 0, count);
    sim_end_work();
    return cudaSuccess;
}
