/* planted.h: small kernels, each with a bug that can be switched on. */
#ifndef MT_TESTS_PLANTED_H
#define MT_TESTS_PLANTED_H

#include "sim/sim.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { PLANTED_THREADS = 64, PLANTED_BLOCKS = 2, PLANTED_INTS = PLANTED_THREADS * PLANTED_BLOCKS };

/* Runs the kernel of that name over PLANTED_INTS numbers. */
void launch_planted(const char *name, int *data, bool bug, dim3 grid, dim3 block,
                    cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
