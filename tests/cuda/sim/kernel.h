/* kernel.h: what kernels compiled for the host call, through prelude.cuh. */
#ifndef MT_SIM_KERNEL_H
#define MT_SIM_KERNEL_H

#include "sim.h"

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { SIM_WARP = 32 };

typedef struct {
    const char *name;
    dim3 grid, block;
    cudaStream_t stream;
    void (*thread)(const void *arguments);
    void *arguments; /* device pointers among them are replaced by their host addresses */
    size_t argument_bytes;
} sim_kernel;

/* Runs every block, one after another. A failure shows in cudaGetLastError. */
void sim_launch(const sim_kernel *kernel);

/* The rest is for the threads of a running kernel; for each of them this is constant. */
typedef enum { SIM_THREAD_INDEX, SIM_BLOCK_INDEX, SIM_BLOCK_SIZE, SIM_GRID_SIZE } sim_builtin;
__attribute__((const)) uint3 sim_coordinates(sim_builtin which);
__attribute__((const)) int sim_lane(void);

/* Returns how many threads of the block voted yes. */
int sim_barrier(bool vote, const char *file, int line);

/* Returns each lane's value, lent until the caller's next call. Only `orders_memory` makes the
 * lanes' earlier accesses visible to each other. */
const uint64_t *sim_exchange(const char *operation, unsigned mask, uint64_t value,
                             bool orders_memory);

/* Precedes an atomic operation. */
void sim_atomic(const void *address, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif
