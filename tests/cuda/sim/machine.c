/* The simulated machine: its settings, the trace, injected failures and the list of live objects.
 */
#include "runtime.h"

#include <fcntl.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static sim_machine machine;
static bool locked, configured;
static sim_object *objects;
static int trace_file = -1, threads_seen;

typedef struct {
    char function[64];
    long calls_left;
} chosen_call;
static chosen_call failing, stalling;

static _Thread_local int thread_number = -1;

void sim_die(const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "simulator: %s\n", message);
    abort();
}

void *sim_calloc(size_t count, size_t size)
{
    void *memory = calloc(count, size);
    if (!memory) sim_die("out of host memory");
    return memory;
}

/* A mutex would order the threads that call the runtime, and so hide their races. */
void sim_lock(void)
{
    SIM_TSAN(ignore_thread_begin());
    while (__atomic_test_and_set(&locked, __ATOMIC_ACQUIRE))
        sched_yield();
}

void sim_unlock(void)
{
    __atomic_clear(&locked, __ATOMIC_RELEASE);
    SIM_TSAN(ignore_thread_end());
}

/* Item `index` of a list of numbers, or its last. */
static long number_setting(const char *name, int index, long fallback)
{
    const char *text = getenv(name);
    if (!text || !*text) return fallback;
    for (;; index--) {
        char *end;
        const long value = strtol(text, &end, 10);
        if (end == text || value < 0 || (*end && *end != ','))
            sim_die("%s: expected a number at '%s'", name, text);
        if (index == 0 || !*end) return value;
        text = end + 1;
    }
}

static int choice_setting(const char *name, const char *const *choices)
{
    const char *text = getenv(name);
    if (!text || !*text) return 0;
    for (int i = 0; choices[i]; i++)
        if (strcmp(text, choices[i]) == 0) return i;
    sim_die("%s: unknown value '%s'", name, text);
}

static void choose_call(const char *name, chosen_call *call)
{
    const char *text = getenv(name);
    if (!text || !*text) return;
    const char *colon = strchr(text, ':');
    if (!colon || (call->calls_left = strtol(colon + 1, NULL, 10)) < 1)
        sim_die("%s: expected FUNCTION:N, with N from 1", name);
    snprintf(call->function, sizeof call->function, "%.*s", (int)(colon - text), text);
}

static bool is_chosen(chosen_call *call, const char *function)
{
    return strcmp(function, call->function) == 0 && --call->calls_left == 0;
}

static void add_gpu(int physical)
{
    machine.gpus[machine.count++] = (sim_gpu){
        .physical = physical, .architecture = (int)number_setting("MT_SIM_ARCH", physical, 90)};
}

/* As in the real runtime, the list ends at its first unknown number, and a repeat is an error. */
static cudaError_t find_gpus(int present)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    for (int i = 0; !list && i < present; i++)
        add_gpu(i);
    for (unsigned seen = 0; list;) {
        char *end;
        const long physical = strtol(list, &end, 10);
        if (end == list || physical < 0 || physical >= present) break;
        if (seen >> physical & 1) return cudaErrorInvalidDevice;
        seen |= 1U << physical;
        add_gpu((int)physical);
        list = *end == ',' ? end + 1 : NULL;
    }
    return machine.count ? cudaSuccess : cudaErrorNoDevice;
}

static void configure(void)
{
    const long present = number_setting("MT_SIM_GPUS", 0, 2);
    if (present > SIM_MAX_DEVICES) sim_die("MT_SIM_GPUS: at most %d", SIM_MAX_DEVICES);
    machine.driver_version = present ? (int)number_setting("MT_SIM_DRIVER", 0, CUDART_VERSION) : 0;
    machine.driver_status = machine.driver_version / 1000 < CUDART_VERSION / 1000
                                ? cudaErrorInsufficientDriver
                                : find_gpus((int)present);
    machine.memory = (size_t)number_setting("MT_SIM_MEMORY", 0, 16L << 30);
    machine.peers = (sim_peers)choice_setting(
        "MT_SIM_PEERS", (const char *[]){"direct", "none", "zeros", "stall", NULL});
    machine.reverse = choice_setting("MT_SIM_ORDER", (const char *[]){"forward", "reverse", NULL});

    choose_call("MT_SIM_FAIL", &failing);
    choose_call("MT_SIM_STALL", &stalling);
    const char *trace = getenv("MT_SIM_TRACE");
    if (trace && *trace &&
        (trace_file = open(trace, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) < 0)
        sim_die("MT_SIM_TRACE: cannot write %s", trace);
}

sim_machine *sim_get_machine(void)
{
    if (__atomic_load_n(&configured, __ATOMIC_ACQUIRE)) return &machine;
    sim_lock();
    if (!configured) configure();
    __atomic_store_n(&configured, true, __ATOMIC_RELEASE);
    sim_unlock();
    return &machine;
}

void sim_trace(const char *function, cudaStream_t stream, const char *detail)
{
    const int device = sim_device();
    if (trace_file < 0) return;
    const char *name = !stream ? "-" : sim_find(SIM_STREAM, stream) ? stream->name : "?";
    sim_lock();
    if (thread_number < 0) thread_number = threads_seen++;
    dprintf(trace_file, "%d\t%d\t%s\t%s\t%s\n", thread_number, device, name, function,
            detail ? detail : "-");
    sim_unlock();
}

void sim_hang(const char *function)
{
    if (!*stalling.function) sim_die("%s: would wait for ever, behind a stalled copy", function);
    for (;;)
        pause();
}

bool sim_call(const char *function, cudaStream_t stream, const char *detail)
{
    sim_trace(function, stream, detail);
    sim_lock();
    const bool fails = is_chosen(&failing, function), stalls = is_chosen(&stalling, function);
    if (stalls && stream) stream->stalled = true;
    sim_unlock();
    if (stalls && !stream) sim_hang(function);
    return !fails;
}

void sim_add(sim_object *object)
{
    sim_lock();
    object->next = objects;
    objects = object;
    sim_unlock();
}

void sim_remove(sim_object *object)
{
    sim_lock();
    sim_object **link = &objects;
    while (*link != object)
        link = &(*link)->next;
    *link = object->next;
    free(object);
    sim_unlock();
}

sim_object *sim_find(sim_kind kind, const void *address)
{
    sim_lock();
    sim_object **link = &objects, *found;
    while ((found = *link) &&
           (found->kind != kind || (uintptr_t)address - (uintptr_t)found->start > found->bytes))
        link = &found->next;
    if (found) { /* to the front, as the next search is likely the same */
        *link = found->next;
        found->next = objects;
        objects = found;
    }
    sim_unlock();
    return found;
}

sim_object *sim_first_object(void)
{
    return objects;
}

__attribute__((destructor)) static void report_leaks(void)
{
    int left[SIM_EVENT + 1] = {0};
    for (const sim_object *o = objects; o; o = o->next) {
        if (o->kind == SIM_STREAM && ((const struct CUstream_st *)o)->stalled) return;
        left[o->kind]++;
    }
    if (!objects) return;
    fflush(NULL);
    sim_die("leaked at exit: %d device allocations, %d pinned allocations, %d streams, %d events",
            left[SIM_DEVICE_MEMORY], left[SIM_PINNED_MEMORY], left[SIM_STREAM], left[SIM_EVENT]);
}
