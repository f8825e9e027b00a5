/* places.cuh: grids that give each thread one run of an NHWC array, neighbours to neighbours.
 * An array has fewer than 2^32 runs. */
#ifndef MT_CUDA_PLACES_CUH
#define MT_CUDA_PLACES_CUH

#include "kernels/launch.cuh"

constexpr int PLACE_THREADS = 256;

/* GPUs have no integer divider, so multiply instead (Granlund and Montgomery 1994, section 4). */
struct divisor {
    unsigned value, multiplier, shift;

    __device__ __forceinline__ unsigned quotient(unsigned number) const
    {
        return (unsigned)((((uint64_t)number * multiplier >> 32) + number) >> shift);
    }

    /* Leaves the quotient in `number` and returns the remainder. */
    __device__ __forceinline__ int split(unsigned &number) const
    {
        const unsigned whole = number;
        number = quotient(whole);
        return (int)(whole - number * value);
    }
};

static inline divisor divisor_of(int value)
{
    divisor by = {(unsigned)mt_max_int(value, 1), 0, 0};
    while (1U << by.shift < by.value)
        by.shift++;
    by.multiplier = (unsigned)(((uint64_t)((1U << by.shift) - by.value) << 32) / by.value + 1);
    return by;
}

struct nhwc_place {
    int n, y, x, run;
};

struct nhwc_grid {
    divisor height, width, runs;
    unsigned count;

    __device__ __forceinline__ nhwc_place place(unsigned index) const
    {
        const int run = runs.split(index), x = width.split(index), y = height.split(index);
        return {(int)index, y, x, run};
    }
};

static inline nhwc_grid grid_of(int n, int height, int width, int runs)
{
    return {divisor_of(height), divisor_of(width), divisor_of(runs),
            (unsigned)n * (unsigned)height * (unsigned)width * (unsigned)runs};
}

static inline nhwc_grid grid_of(mt_tensor tensor, int runs)
{
    return grid_of(tensor.n, tensor.h, tensor.w, runs);
}

static __device__ __forceinline__ unsigned thread_index()
{
    return blockIdx.x * PLACE_THREADS + threadIdx.x;
}

/* The number of a run in an array of maps of this size. */
static __device__ __forceinline__ unsigned run_at(nhwc_place at, int height, int width,
                                                  unsigned runs)
{
    return (((unsigned)at.n * height + at.y) * width + at.x) * runs + at.run;
}

/* Starts at least `count` threads. */
#define MT_LAUNCH_EACH(kernel, count, stream, ...)                                                 \
    MT_LAUNCH(kernel, blocks_for((count) > 0 ? (count) : 1, PLACE_THREADS), PLACE_THREADS, stream, \
              __VA_ARGS__)

#endif
