/* sim.h: what the stand-in CUDA runtime offers to the stand-in libraries and to tests.
 * Work runs when it is enqueued, on the calling thread, but under its stream's own identity, so
 * ThreadSanitizer sees only the order that streams, events and synchronisation promise. A device
 * pointer carries its owner in its top bits, so it faults when host code follows it.
 * Misuse that real hardware would answer with undefined behaviour ends the process: see sim_die.
 * So does memory, a stream or an event that is left at exit. Only the runtime functions in use
 * exist.
 *
 * The environment describes the machine:
 *   MT_SIM_GPUS    how many devices (2); 0 for no driver. CUDA_VISIBLE_DEVICES picks among them.
 *   MT_SIM_ARCH    their architecture (90), or a list with one for each
 *   MT_SIM_MEMORY  bytes on each (16 GiB)
 *   MT_SIM_DRIVER  the driver's CUDA version, such as 11080 (that of the headers)
 *   MT_SIM_PEERS   direct, none, or what goes wrong with direct copies: zeros or stall
 *   MT_SIM_ORDER   forward or reverse: the order in which blocks and their threads run
 *   MT_SIM_FAIL    FUNCTION:N fails the N-th call of a function; a launch is cudaLaunchKernel
 *   MT_SIM_STALL   FUNCTION:N makes that call's work never finish, and waits for it never return;
 *                  a call without a stream does not return itself
 *   MT_SIM_TRACE   a file that lists the calls: see sim_call
 * Threads: any. */
#ifndef MT_SIM_SIM_H
#define MT_SIM_SIM_H

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Prints "simulator: " and the message on standard error, and aborts. */
__attribute__((noreturn, format(printf, 1, 2))) void sim_die(const char *format, ...);

/* Notes one call in MT_SIM_TRACE, as the tab-separated line
 *   thread, device, stream, function, detail
 * Threads count from 0 in order of their first call. The device is the thread's current one. A
 * stream is "DEVICE.N", the N-th made on that device from 0, or "-" for NULL. `detail` is a
 * kernel's name or a number of bytes; NULL gives "-". The making of a context is the function
 * "context", and a copy that keeps the host waiting for want of pinned memory adds the function
 * "pageable". Returns false if MT_SIM_FAIL wants this call to fail. */
bool sim_call(const char *function, cudaStream_t stream, const char *detail);

/* The calling thread's current device, as the program numbers it; -1 with no driver. */
int sim_device(void);
/* Its architecture: 75, 80, 90... */
int sim_architecture(void);
/* Makes its context if there is none yet, as creating a library handle does. */
void sim_need_context(void);

/* What the calling thread does between these two is work of `stream`, which must be a named stream
 * of the current device. They do not nest. ThreadSanitizer sees the work as later than all that the
 * host did before, and as concurrent with all that it does until it waits for the stream. Of the
 * work's memory accesses it sees only those declared with sim_read and sim_write. */
void sim_begin_work(cudaStream_t stream, const char *function);
void sim_end_work(void);

/* Inside work: the host address of `bytes` at a device pointer. They must lie in one live
 * allocation of the current device. ThreadSanitizer is told that all of them are read, or written,
 * so the loops that follow need no instrumentation. No bytes give NULL. */
const void *sim_read(const void *device, size_t bytes);
void *sim_write(void *device, size_t bytes);

/* New device memory is filled with this byte: a NaN in every floating type, -1 as an integer. */
enum { SIM_POISON = 0xff };

#ifdef __cplusplus
}
#endif

#endif
