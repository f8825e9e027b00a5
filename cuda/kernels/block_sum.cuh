/* block_sum.cuh: a sum over the LIST_THREADS threads of a block. */
#ifndef MT_CUDA_BLOCK_SUM_CUH
#define MT_CUDA_BLOCK_SUM_CUH

#include "kernels/lists.cuh"

/* In a fixed order. Whole blocks call this. */
static __device__ __forceinline__ double sum_over_block(double own)
{
    __shared__ double sums[LIST_THREADS];
    const int thread = (int)threadIdx.x;
    sums[thread] = own;
    __syncthreads();
    for (int width = LIST_THREADS / 2; width > 0; width /= 2) {
        if (thread < width) sums[thread] += sums[thread + width];
        __syncthreads();
    }
    return sums[0];
}

#endif
