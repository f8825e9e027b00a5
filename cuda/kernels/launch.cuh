/* launch.cuh: the one way to start a kernel, so that a simulator can run the same source. */
#ifndef MT_CUDA_LAUNCH_CUH
#define MT_CUDA_LAUNCH_CUH

#include "kernels/kernels.h"

#ifndef MT_START_KERNEL
#define MT_START_KERNEL(kernel, grid, block, stream, ...)                                          \
    kernel<<<(grid), (block), 0, (stream)>>>(__VA_ARGS__)
#endif

/* `grid` and `block` convert to dim3 and are never empty. Shared memory is static. Put a kernel
 * with several template arguments in parentheses. Once a call of an op has failed, its later
 * kernels do not start: they would take stale memory for counts and indices. */
#define MT_LAUNCH(...)                                                                             \
    do {                                                                                           \
        if (cudaPeekAtLastError() == cudaSuccess) MT_START_KERNEL(__VA_ARGS__);                    \
    } while (0)

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffU;

MT_INLINE unsigned blocks_for(size_t items, size_t per_block)
{
    return (unsigned)((items + per_block - 1) / per_block);
}

#endif
