/* Runs a kernel's threads as fibers. Each warp runs as far as it can before the next starts, which
 * is as unfair as hardware may be. A thread keeps a fiber only while it waits, so a kernel that
 * never synchronises uses one stack for all. */
#include "races.h"
#include "runtime.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

/* The extra cache line keeps the tops of the stacks out of each other's cache sets. */
enum { STACK_STRIDE = SIM_STACK + 64 };

typedef void *jump_buffer[5];

typedef struct fiber {
    jump_buffer resume;
    char *stack;
    struct fiber *next_idle;
} fiber;

typedef enum { READY, AT_BARRIER, IN_EXCHANGE, DONE } thread_state;

typedef struct {
    thread_state state;
    fiber *fiber;
    uint3 index;
    const char *place; /* a barrier's file, or the name of a warp operation */
    int line;
    uint64_t value;
    bool orders_memory;
} kernel_thread;

typedef struct {
    jump_buffer resume;
    char *stacks;
    fiber fibers[SIM_MAX_THREADS], *idle;
    kernel_thread threads[SIM_MAX_THREADS];
    int fiber_count, thread_count, votes;
    bool reverse;
    uint64_t exchanged[SIM_WARP];
} scheduler;

_Thread_local sim_position sim_at;
static _Thread_local scheduler *self;
static pthread_key_t scheduler_key;

static void free_scheduler(void *pointer)
{
    scheduler *s = pointer;
    munmap(s->stacks, (size_t)SIM_MAX_THREADS * STACK_STRIDE);
    free(s);
    sim_races_free();
}

__attribute__((constructor)) static void create_key(void)
{
    if (pthread_key_create(&scheduler_key, free_scheduler) != 0) sim_die("no thread key is left");
}

static scheduler *new_scheduler(void)
{
    scheduler *s = sim_calloc(1, sizeof *s);
    s->stacks = mmap(NULL, (size_t)SIM_MAX_THREADS * STACK_STRIDE, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (s->stacks == MAP_FAILED || pthread_setspecific(scheduler_key, s) != 0)
        sim_die("out of host memory");
    s->reverse = sim_get_machine()->reverse;
    return s;
}

/* The compiler's own jumps make no system call, and no sanitizer intercepts them. */
__attribute__((noinline, noreturn)) static void jump(jump_buffer to)
{
    __builtin_longjmp(to, 1);
}

__attribute__((noinline)) static void switch_to(jump_buffer from, jump_buffer to)
{
    if (!__builtin_setjmp(from)) jump(to);
}

static kernel_thread *running(void)
{
    return &self->threads[sim_at.thread];
}

static void suspend(thread_state state)
{
    running()->state = state;
    switch_to(running()->fiber->resume, self->resume);
}

static void fiber_main(void)
{
    for (;;) {
        sim_at.kernel->thread(sim_at.kernel->arguments);
        suspend(DONE);
    }
}

__attribute__((noinline)) static void start_fiber(const fiber *f)
{
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = f->stack, .ss_size = SIM_STACK};
    context.uc_link = NULL;
    makecontext(&context, fiber_main, 0);
    if (!__builtin_setjmp(self->resume)) setcontext(&context);
}

static void resume(scheduler *s, int index)
{
    kernel_thread *t = &s->threads[index];
    const bool needs_new_fiber = !t->fiber && !s->idle;
    if (needs_new_fiber) {
        t->fiber = &s->fibers[s->fiber_count];
        t->fiber->stack = s->stacks + (size_t)s->fiber_count++ * STACK_STRIDE;
    } else if (!t->fiber) {
        t->fiber = s->idle;
        s->idle = s->idle->next_idle;
    }
    sim_at.thread = index;
    sim_at.stack = t->fiber->stack;
    if (needs_new_fiber)
        start_fiber(t->fiber);
    else
        switch_to(s->resume, t->fiber->resume);
    if (t->state != DONE) return;
    t->fiber->next_idle = s->idle;
    s->idle = t->fiber;
    t->fiber = NULL;
}

void sim_kernel_die(const char *format, ...)
{
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (!sim_at.kernel) sim_die("%s", message);
    sim_die("kernel %s, block (%u,%u,%u), thread %d: %s", sim_at.kernel->name, sim_at.block.x,
            sim_at.block.y, sim_at.block.z, sim_at.thread, message);
}

uint3 sim_coordinates(sim_builtin which)
{
    if (which == SIM_THREAD_INDEX) return running()->index;
    if (which == SIM_BLOCK_INDEX) return sim_at.block;
    const dim3 size = which == SIM_BLOCK_SIZE ? sim_at.kernel->block : sim_at.kernel->grid;
    return (uint3){size.x, size.y, size.z};
}

int sim_lane(void)
{
    return sim_at.thread % SIM_WARP;
}

int sim_barrier(bool vote, const char *file, int line)
{
    kernel_thread *t = running();
    t->place = file;
    t->line = line;
    t->value = vote;
    suspend(AT_BARRIER);
    return self->votes;
}

const uint64_t *sim_exchange(const char *operation, unsigned mask, uint64_t value,
                             bool orders_memory)
{
    if (mask != 0xffffffffU) sim_kernel_die("bad warp mask: %s has %#x", operation, mask);
    kernel_thread *t = running();
    t->place = operation;
    t->line = 0;
    t->value = value;
    t->orders_memory = orders_memory;
    suspend(IN_EXCHANGE);
    return self->exchanged;
}

static bool wait_together(const kernel_thread *a, const kernel_thread *b)
{
    return a->state == b->state && a->line == b->line &&
           (a->place == b->place || strcmp(a->place, b->place) == 0);
}

/* Makes the first thread of the range that is in `state`, if any, the one that messages name. */
static const kernel_thread *find_waiting(scheduler *s, int first, int end, thread_state state)
{
    for (sim_at.thread = first; sim_at.thread < end; sim_at.thread++)
        if (s->threads[sim_at.thread].state == state) return running();
    return NULL;
}

static bool complete_exchange(scheduler *s, int first, int end)
{
    const kernel_thread *waiting = find_waiting(s, first, end, IN_EXCHANGE);
    if (!waiting) return false;
    for (int i = first; i < first + SIM_WARP; i++)
        if (i >= end || !wait_together(waiting, &s->threads[i]))
            sim_kernel_die("bad warp mask: lane %d never reaches %s", i - first, waiting->place);
    for (int i = first; i < end; i++) {
        s->exchanged[i - first] = s->threads[i].value;
        s->threads[i].state = READY;
    }
    if (waiting->orders_memory) sim_at.last_syncwarp[first / SIM_WARP] = ++sim_at.now;
    return true;
}

static bool complete_barrier(scheduler *s)
{
    const kernel_thread *waiting = find_waiting(s, 0, s->thread_count, AT_BARRIER);
    if (!waiting) return false;
    for (int i = 0; i < s->thread_count; i++)
        if (!wait_together(waiting, &s->threads[i]))
            sim_kernel_die("divergent barrier: thread %d never reaches %s:%d", i, waiting->place,
                           waiting->line);
    s->votes = 0;
    for (int i = 0; i < s->thread_count; i++) {
        s->votes += (int)s->threads[i].value;
        s->threads[i].state = READY;
    }
    sim_at.last_barrier = ++sim_at.now;
    return true;
}

static void run_warp(scheduler *s, int warp)
{
    const int first = warp * SIM_WARP;
    const int end = first + SIM_WARP < s->thread_count ? first + SIM_WARP : s->thread_count;
    do {
        for (int i = first; i < end; i++)
            resume(s, s->reverse ? first + end - 1 - i : i);
    } while (complete_exchange(s, first, end));
}

static void run_block(scheduler *s)
{
    const int warps = (s->thread_count + SIM_WARP - 1) / SIM_WARP;
    sim_at.block_start = sim_at.last_barrier = ++sim_at.now;
    do {
        for (int w = 0; w < warps; w++)
            run_warp(s, s->reverse ? warps - 1 - w : w);
    } while (complete_barrier(s));
}

static uint64_t volume(dim3 size)
{
    return (uint64_t)size.x * size.y * size.z;
}

static uint3 unflatten(uint64_t i, dim3 size)
{
    return (uint3){(unsigned)(i % size.x), (unsigned)(i / size.x % size.y),
                   (unsigned)(i / size.x / size.y)};
}

static bool within(dim3 size, unsigned x, unsigned y, unsigned z)
{
    return size.x - 1 < x && size.y - 1 < y && size.z - 1 < z;
}

static void untag_arguments(const sim_kernel *kernel)
{
    for (size_t at = 0; at + sizeof(char *) <= kernel->argument_bytes; at += sizeof(char *)) {
        uintptr_t word;
        memcpy(&word, (char *)kernel->arguments + at, sizeof word);
        const char *host = sim_untag(word);
        if (host && sim_find(SIM_DEVICE_MEMORY, host))
            memcpy((char *)kernel->arguments + at, &host, sizeof host);
    }
}

void sim_launch(const sim_kernel *kernel)
{
    if (sim_enter("cudaLaunchKernel", SIM_IN_CONTEXT, kernel->stream, kernel->name) != cudaSuccess)
        return;
    if (!within(kernel->grid, INT32_MAX, 65535, 65535) || !within(kernel->block, 1024, 1024, 64) ||
        volume(kernel->block) > SIM_MAX_THREADS) {
        sim_result(cudaErrorInvalidConfiguration);
        return;
    }
    sim_begin_work_for(kernel->stream, kernel->name, __builtin_return_address(0));
    scheduler *s = self ? self : (self = new_scheduler());
    s->thread_count = (int)volume(kernel->block);
    for (int i = 0; i < s->thread_count; i++)
        s->threads[i].index = unflatten((uint64_t)i, kernel->block);
    untag_arguments(kernel);
    sim_races_begin();
    sim_at.kernel = kernel;
    const uint64_t blocks = volume(kernel->grid);
    for (uint64_t b = 0; b < blocks; b++) {
        sim_at.block = unflatten(s->reverse ? blocks - 1 - b : b, kernel->grid);
        run_block(s);
    }
    sim_at.kernel = NULL;
    sim_races_end();
    sim_end_work();
}
