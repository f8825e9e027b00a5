/* softmax.cuh: mt_softmax_of, by a warp. */
#ifndef MT_CUDA_SOFTMAX_CUH
#define MT_CUDA_SOFTMAX_CUH

#include "kernels/lists.cuh"
#include "math/losses.h"

/* The lanes share the loads and the exponentials. One adds them up, in the order that the CPU does,
 * so that near ties and thresholds fall alike. A NaN logit reaches the sum. */
static __device__ __forceinline__ mt_softmax warp_softmax(const float *logits, int count)
{
    __shared__ float staged[LIST_WARPS][WARP];
    float *terms = staged[warp_index()];
    float top = -INFINITY, sum = 0;
    for (int i = lane_index(); i < count; i += WARP)
        top = fmaxf(top, logits[i]);
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, distance));

    for (int first = 0; first < count; first += WARP) {
        const int i = first + lane_index();
        terms[lane_index()] = i < count ? expf(logits[i] - top) : 0;
        __syncwarp();
        if (lane_index() == 0)
            for (int lane = 0; lane < WARP; lane++)
                sum += terms[lane];
        __syncwarp();
    }
    return {top, __shfl_sync(ALL_LANES, sum, 0)};
}

#endif
