/* lists.cuh: what the kernels on lists of boxes share: their grids, their workspaces and boxes as
 * 16-byte vectors. A grid's x is the list, and its y the blocks that share that list. */
#ifndef MT_CUDA_LISTS_CUH
#define MT_CUDA_LISTS_CUH

#include "kernels/launch.cuh"

constexpr int LIST_THREADS = 256, LIST_WARPS = LIST_THREADS / WARP;

static inline int whole_warps(int items)
{
    return mt_max_int((int)blocks_for(items, WARP), 1) * WARP;
}

/* A block no larger than `items` can keep busy. */
static inline int threads_for(int items)
{
    return mt_min_int(whole_warps(items), LIST_THREADS);
}

/* No more blocks than fill a large card a few times over: kernels stride over the rest. */
static inline dim3 list_grid(int lists, int items, int per_block)
{
    const int enough = mt_max_int(4096 / lists, 1);
    return dim3(lists, mt_max_int(mt_min_int((int)blocks_for(items, per_block), enough), 1));
}

/* Among the threads that share a list. */
static __device__ __forceinline__ int list_thread()
{
    return (int)(blockIdx.y * blockDim.x + threadIdx.x);
}

static __device__ __forceinline__ int list_threads()
{
    return (int)(gridDim.y * blockDim.x);
}

static __device__ __forceinline__ int lane_index()
{
    return (int)threadIdx.x % WARP;
}

static __device__ __forceinline__ int warp_index()
{
    return (int)threadIdx.x / WARP;
}

static __device__ __forceinline__ int block_warps()
{
    return (int)blockDim.x / WARP;
}

static __device__ __forceinline__ unsigned earlier_lanes()
{
    return (1U << lane_index()) - 1;
}

/* table[i], for a short table among a kernel's arguments. Indexing it directly would make every
 * thread copy the argument to local memory. */
template <typename T, int N> static __device__ __forceinline__ T look_up(const T (&table)[N], int i)
{
    T found = table[0];
#pragma unroll
    for (int k = 1; k < N; k++) {
        const T entry = table[k];
        found = k <= i ? entry : found;
    }
    return found;
}

/* Hands out a workspace piece by piece. With no memory it only measures, so that one function
 * gives both an op's layout and its size. */
struct mt_cuda_arena {
    void *memory;
    size_t used;

    template <typename T> T *take(size_t count)
    {
        T *piece = memory ? (T *)((char *)memory + used) : nullptr;
        used += (count * sizeof(T) + MT_ALIGNMENT - 1) / MT_ALIGNMENT * MT_ALIGNMENT;
        return piece;
    }
};

template <typename Layout> static size_t workspace_of(Layout lay_out, const mt_op *op)
{
    mt_cuda_arena arena = {nullptr, 0};
    lay_out(op, &arena);
    return arena.used;
}

static __device__ __forceinline__ mt_box unpack_box(float4 box)
{
    return {box.x, box.y, box.z, box.w};
}

static __device__ __forceinline__ float4 pack_box(mt_box box)
{
    return {box.x1, box.y1, box.x2, box.y2};
}

/* Boxes that do not meet have an IoU of 0 or NaN, so most pairs need no division. */
static __device__ __forceinline__ bool boxes_meet(mt_box a, mt_box b)
{
    return (a.x1 < b.x2) & (b.x1 < a.x2) & (a.y1 < b.y2) & (b.y1 < a.y2);
}

/* A box that meets none. */
static __device__ __forceinline__ mt_box no_box()
{
    return {INFINITY, INFINITY, -INFINITY, -INFINITY};
}

/* An input list of boxes, which all images may share, with its optional counts. */
struct box_operand {
    const float4 *boxes;
    const int *counts;
    int capacity, stride;

    __device__ __forceinline__ int count(int image) const
    {
        return counts ? counts[image] : capacity;
    }

    __device__ __forceinline__ mt_box at(int image, int i) const
    {
        return unpack_box(boxes[(size_t)image * stride + i]);
    }
};

static inline box_operand box_input(const mt_cuda_call *call, int input, const void *counts)
{
    const mt_tensor list = call->op->in[input];
    return {(const float4 *)call->in[input], (const int *)counts, list.h, list.n == 1 ? 0 : list.h};
}

#endif
