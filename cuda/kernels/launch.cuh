/* launch.cuh: the one way to start a kernel, so that a simulator can run the same source. */
#ifndef MT_CUDA_LAUNCH_CUH
#define MT_CUDA_LAUNCH_CUH

#include "kernels/kernels.h"

/* `grid` and `block` convert to dim3 and are never empty. Shared memory is static. Put a kernel
 * with several template arguments in parentheses. */
#ifndef MT_LAUNCH
#define MT_LAUNCH(kernel, grid, block, stream, ...)                                                \
    kernel<<<(grid), (block), 0, (stream)>>>(__VA_ARGS__)
#endif

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffU;

MT_INLINE unsigned blocks_for(size_t items, size_t per_block)
{
    return (unsigned)((items + per_block - 1) / per_block);
}

#endif
