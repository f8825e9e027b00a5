/* runtime.h: what the files of the stand-in runtime share. They are compiled without sanitizers. */
#ifndef MT_SIM_RUNTIME_H
#define MT_SIM_RUNTIME_H

#include "sim.h"

#include <stdint.h>

enum { SIM_MAX_DEVICES = 16, SIM_PAGE = 1024 /* allocations start on one */ };

typedef enum { SIM_PEERS_DIRECT, SIM_PEERS_NONE, SIM_PEERS_ZEROS, SIM_PEERS_STALL } sim_peers;

typedef struct {
    int physical, architecture;
    bool has_context, peer_enabled[SIM_MAX_DEVICES];
    size_t used;
    int streams_made;
} sim_gpu;

typedef struct {
    cudaError_t driver_status;
    int driver_version, count;
    size_t memory;
    sim_peers peers;
    bool reverse;
    sim_gpu gpus[SIM_MAX_DEVICES]; /* their state is changed under the lock */
} sim_machine;

sim_machine *sim_get_machine(void);

/* One lock for all shared state. ThreadSanitizer sees neither it nor what is done under it. */
void sim_lock(void);
void sim_unlock(void);

void *sim_calloc(size_t count, size_t size);

/* Keeps a failure for cudaGetLastError, and returns it. */
cudaError_t sim_result(cudaError_t status);

/* Starts a runtime function: traces it, and fails it for want of a driver or at MT_SIM_FAIL's wish.
 * Like the real ones, all but the pure queries make a context on the thread's current device. */
typedef enum { SIM_QUERY, SIM_IN_CONTEXT } sim_need;
cudaError_t sim_enter(const char *function, sim_need need, cudaStream_t stream, const char *detail);
#define SIM_ENTER(need, stream, detail)                                                            \
    do {                                                                                           \
        const cudaError_t entered = sim_enter(__func__, need, stream, detail);                     \
        if (entered != cudaSuccess) return entered;                                                \
    } while (0)

/* A wait that cannot end. That is a mistake of the program, unless MT_SIM_STALL brought it about.
 */
__attribute__((noreturn)) void sim_hang(const char *function);

void sim_make_context(int device);
void sim_trace(const char *function, cudaStream_t stream, const char *detail);

/* Everything that the program must give back. */
typedef enum { SIM_DEVICE_MEMORY, SIM_PINNED_MEMORY, SIM_STREAM, SIM_EVENT } sim_kind;
typedef struct sim_object {
    sim_kind kind;
    int device;
    char *start;
    size_t bytes;
    struct sim_object *next;
} sim_object;

void sim_add(sim_object *object);
void sim_remove(sim_object *object);
/* The object whose bytes hold or end at this host address, or NULL. */
sim_object *sim_find(sim_kind kind, const void *address);
/* Under the lock. */
sim_object *sim_first_object(void);

struct CUstream_st {
    sim_object object;
    char name[24];
    void *identity; /* ThreadSanitizer's fiber */
    bool busy, stalled;
};

/* sim_begin_work, naming the code that a race report should blame. */
void sim_begin_work_for(cudaStream_t stream, const char *function, void *caller);
const char *sim_work_name(void);
/* Tells ThreadSanitizer of an access by the current work. */
void sim_declare(const void *host, size_t bytes, bool write);
void sim_wait_for_stream(cudaStream_t stream, const char *function);
void sim_wait_for_device(int device, const char *function);

/* The host address behind a device pointer; NULL for any other number. */
char *sim_untag(uintptr_t pointer);

/* ThreadSanitizer's runtime; all are null in a program without it. */
/* NOLINTBEGIN(bugprone-reserved-identifier) */
#define SIM_WEAK __attribute__((weak))
SIM_WEAK void *__tsan_get_current_fiber(void);
SIM_WEAK void *__tsan_create_fiber(unsigned flags);
SIM_WEAK void __tsan_destroy_fiber(void *fiber);
SIM_WEAK void __tsan_switch_to_fiber(void *fiber, unsigned flags);
SIM_WEAK void __tsan_set_fiber_name(void *fiber, const char *name);
SIM_WEAK void __tsan_acquire(void *clock);
SIM_WEAK void __tsan_release(void *clock);
SIM_WEAK void __tsan_read_range(const void *address, size_t bytes);
SIM_WEAK void __tsan_write_range(const void *address, size_t bytes);
SIM_WEAK void __tsan_func_entry(void *caller);
SIM_WEAK void __tsan_func_exit(void);
SIM_WEAK void __tsan_ignore_thread_begin(void);
SIM_WEAK void __tsan_ignore_thread_end(void);
/* NOLINTEND(bugprone-reserved-identifier) */
#define SIM_HAS_TSAN (__tsan_create_fiber != NULL)
#define SIM_TSAN(call) (SIM_HAS_TSAN ? __tsan_##call : (void)0)

#endif
