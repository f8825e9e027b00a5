/* selection.cuh: the lowest keys of many lists at once, in order. A radix selection cuts each list
 * down to a pool of little more than the number wanted, and a key's rank in its pool is then found
 * by counting. The keys of a list differ, so neither depends on the order in which blocks run. */
#ifndef MT_CUDA_SELECTION_CUH
#define MT_CUDA_SELECTION_CUH

#include "kernels/lists.cuh"

/* What decides the order in the upper half and an index in the lower, as from mt_rank_key. */
using rank_key = uint64_t;
constexpr rank_key NO_KEY = UINT64_MAX; /* an empty place */

/* Per list, keys in no order. */
struct mt_cuda_pools {
    rank_key *keys;
    int *counts;
    int lists, capacity;

    __device__ __forceinline__ void add(int list, rank_key key) const
    {
        keys[(size_t)list * capacity + atomicAdd(&counts[list], 1)] = key;
    }
};

/* Each image has `parts` lists of keys, end to end. List numbers go by image, then part. */
struct mt_cuda_key_lists {
    rank_key *keys;
    int images, parts;
    int first[MT_MAX_LEVELS + 1]; /* of each part; then an image's total */
    int indices;                  /* more than any key's index */
};

struct mt_cuda_cut;
struct mt_cuda_selection {
    mt_cuda_key_lists from; /* the caller fills its keys */
    mt_cuda_pools pools;
    int wanted, longest, index_bits, passes;
    mt_cuda_cut *cuts; /* these two by list and pass */
    int *histograms;
    size_t counter_bytes; /* from pools.counts: all that starts at zero */
};

mt_cuda_selection mt_cuda_plan_selection(mt_cuda_key_lists from, int wanted, mt_cuda_arena *arena);

/* Leaves in each pool its list's `wanted` lowest keys, or all of them, and maybe the next few. */
void mt_cuda_select(const mt_cuda_selection &selection, cudaStream_t stream);

/* Whole blocks call this, each warp with the same key per lane. The first warp gets the answer. */
static __device__ __forceinline__ int count_lower_keys(const rank_key *keys, int count,
                                                       rank_key key)
{
    __shared__ int partial[LIST_WARPS][WARP];
    const int share = (count + block_warps() - 1) / block_warps();
    const int begin = warp_index() * share, end = min(begin + share, count);
    int lower = 0;
#pragma unroll 8
    for (int i = begin; i < end; i++)
        lower += keys[i] < key;

    partial[warp_index()][lane_index()] = lower;
    __syncthreads();
    if (warp_index() == 0)
        for (int warp = 1; warp < block_warps(); warp++)
            lower += partial[warp][lane_index()];
    __syncthreads();
    return lower;
}

/* Calls place(rank, key) once for each of the `limit` lowest keys in the pool of this block's list,
 * and returns their number. For kernels launched with ranking_grid and ranking_threads. */
template <typename Place>
static __device__ __forceinline__ int rank_pool(const mt_cuda_pools &pools, int limit, Place place)
{
    const rank_key *keys = pools.keys + (size_t)blockIdx.x * pools.capacity;
    const int count = pools.counts[blockIdx.x];
    for (int first = (int)blockIdx.y * WARP; first < count; first += (int)gridDim.y * WARP) {
        const rank_key key = first + lane_index() < count ? keys[first + lane_index()] : NO_KEY;
        const int rank = count_lower_keys(keys, count, key);
        if (warp_index() == 0 && key != NO_KEY && rank < limit) place(rank, key);
    }
    return min(count, limit);
}

static inline dim3 ranking_grid(const mt_cuda_pools &pools)
{
    return list_grid(pools.lists, pools.capacity, WARP);
}

/* A warp for every 256 keys to compare with. */
static inline int ranking_threads(const mt_cuda_pools &pools)
{
    return threads_for(pools.capacity / (256 / WARP));
}

#endif
