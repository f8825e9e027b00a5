/* sums.cuh: gradient sums, which are int64_t or float, and which threads move in quads. */
#ifndef MT_CUDA_SUMS_CUH
#define MT_CUDA_SUMS_CUH

#include "kernels/launch.cuh"

constexpr int QUAD = 4;

template <class Launch> static void with_sum_type(mt_dtype dtype, Launch launch)
{
    if (dtype == MT_I64)
        launch(int64_t());
    else
        launch(float());
}

#endif
