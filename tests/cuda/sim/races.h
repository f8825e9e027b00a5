/* races.h: checks each memory access of the kernel that runs on the calling thread. */
#ifndef MT_SIM_RACES_H
#define MT_SIM_RACES_H

#include "kernel.h"

enum { SIM_MAX_THREADS = 1024, SIM_STACK = 64 * 1024 };

/* What the scheduler tells the check. Time moves on at each block, barrier and __syncwarp. */
typedef struct {
    const sim_kernel *kernel; /* NULL between kernels */
    uint3 block;
    int thread;
    const char *stack; /* the running thread's */
    uint64_t now, block_start, last_barrier, last_syncwarp[SIM_MAX_THREADS / SIM_WARP];
} sim_position;

extern _Thread_local sim_position sim_at;

void sim_races_begin(void);
/* Also tells ThreadSanitizer what the kernel read and wrote. */
void sim_races_end(void);
void sim_races_free(void);

/* sim_die, naming the kernel, block and thread. */
__attribute__((noreturn, format(printf, 1, 2))) void sim_kernel_die(const char *format, ...);

#endif
