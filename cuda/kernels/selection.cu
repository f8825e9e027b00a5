/* Radix selection over many blocks. Each pass counts one digit of the keys that are still in
 * doubt; the next launch reads those counts, every block for itself, to narrow the doubt. */
#include "kernels/selection.cuh"

/* Keys that begin with less than `prefix` are taken, and those that begin with it are in doubt.
 * With no digits yet, all are in doubt. */
struct mt_cuda_cut {
    uint64_t prefix;
    int digits, taken;
    bool settled; /* the pool has room for those in doubt too */
};

namespace
{

constexpr int DIGIT_BITS = 11, BINS = 1 << DIGIT_BITS, BINS_PER_THREAD = BINS / LIST_THREADS;
constexpr int KEYS_PER_THREAD = 8;

/* A pool has this much spare room, so the last bits of a key never need a pass, and usually all is
 * settled after two. */
constexpr int SPARE_BITS = 10;

/* Lists up to this long, as the box head's proposals are, are ranked whole to save the launches. */
constexpr int SHORT_LIST = 3072;

struct key_span {
    const rank_key *keys;
    int length;
};

__device__ __forceinline__ key_span list_of_block(const mt_cuda_key_lists &from)
{
    const int image = (int)blockIdx.x / from.parts, part = (int)blockIdx.x % from.parts;
    const int first = look_up(from.first, part), total = look_up(from.first, from.parts);
    return {from.keys + (size_t)image * total + first, look_up(from.first, part + 1) - first};
}

/* The grid is as wide as the longest list needs. */
__device__ __forceinline__ bool block_has_keys(key_span list)
{
    return (int)(blockIdx.y * blockDim.x) * KEYS_PER_THREAD < list.length;
}

template <typename Visit> __device__ __forceinline__ void for_each_key(key_span list, Visit visit)
{
    const int step = (int)blockDim.x, tile = step * KEYS_PER_THREAD;
    for (int first = (int)blockIdx.y * tile + (int)threadIdx.x; first < list.length;
         first += (int)gridDim.y * tile) {
        rank_key keys[KEYS_PER_THREAD]; /* all loads are in flight before the first atomic */
#pragma unroll
        for (int i = 0; i < KEYS_PER_THREAD; i++)
            keys[i] = first + i * step < list.length ? list.keys[first + i * step] : NO_KEY;
#pragma unroll
        for (int i = 0; i < KEYS_PER_THREAD; i++)
            if (keys[i] != NO_KEY) visit(keys[i]);
    }
}

/* Leaves out the upper bits of the index, which are always zero. */
__device__ __forceinline__ uint64_t leading_digits(rank_key key, int index_bits, int digits)
{
    return ((key >> 32 << index_bits) | mt_rank_index(key)) >>
           (32 + index_bits - digits * DIGIT_BITS);
}

struct running_sum {
    int before, total;
};

__device__ __forceinline__ running_sum sum_over_block(int value)
{
    __shared__ int warp_totals[LIST_WARPS];
    int through = value;
    for (int distance = 1; distance < WARP; distance *= 2) {
        const int other = __shfl_up_sync(ALL_LANES, through, distance);
        if (lane_index() >= distance) through += other;
    }
    if (lane_index() == WARP - 1) warp_totals[warp_index()] = through;
    __syncthreads();

    running_sum sum = {through - value, 0};
    for (int warp = 0; warp < LIST_WARPS; warp++) {
        if (warp < warp_index()) sum.before += warp_totals[warp];
        sum.total += warp_totals[warp];
    }
    return sum;
}

/* What the passes before `pass` have found. Whole blocks call this, once. */
__device__ __forceinline__ mt_cuda_cut cut_before(const mt_cuda_selection &s, int pass)
{
    __shared__ mt_cuda_cut narrowed;
    if (pass == 0) return {0, 0, 0, false};
    const size_t previous = (size_t)blockIdx.x * s.passes + pass - 1;
    const mt_cuda_cut cut = s.cuts[previous];
    if (cut.settled) return cut;

    const int first_bin = (int)threadIdx.x * BINS_PER_THREAD;
    int counts[BINS_PER_THREAD], own = 0;
#pragma unroll
    for (int i = 0; i < BINS_PER_THREAD; i++)
        own += counts[i] = s.histograms[previous * BINS + first_bin + i];
    const running_sum sum = sum_over_block(own);
    if (cut.taken + sum.total <= s.pools.capacity) return {cut.prefix, cut.digits, cut.taken, true};

    int taken = cut.taken + sum.before;
#pragma unroll
    for (int i = 0; i < BINS_PER_THREAD; i++) {
        if (taken < s.wanted && taken + counts[i] >= s.wanted)
            narrowed = {cut.prefix * BINS + first_bin + i, cut.digits + 1, taken,
                        taken + counts[i] <= s.pools.capacity};
        taken += counts[i];
    }
    __syncthreads();
    return narrowed;
}

__global__ void __launch_bounds__(LIST_THREADS) count_digits(mt_cuda_selection s, int pass)
{
    __shared__ int histogram[BINS];
    const key_span list = list_of_block(s.from);
    if (!block_has_keys(list)) return;
    const size_t current = (size_t)blockIdx.x * s.passes + pass;
    const mt_cuda_cut cut = cut_before(s, pass);
    if (list_thread() == 0) s.cuts[current] = cut;
    if (cut.settled) return;

    for (int bin = (int)threadIdx.x; bin < BINS; bin += LIST_THREADS)
        histogram[bin] = 0;
    __syncthreads();
    for_each_key(list, [&](rank_key key) {
        const uint64_t digits = leading_digits(key, s.index_bits, cut.digits + 1);
        if (digits / BINS == cut.prefix) atomicAdd(&histogram[digits % BINS], 1);
    });
    __syncthreads();
    for (int bin = (int)threadIdx.x; bin < BINS; bin += LIST_THREADS)
        if (histogram[bin]) atomicAdd(&s.histograms[current * BINS + bin], histogram[bin]);
}

__global__ void __launch_bounds__(LIST_THREADS) fill_pools(mt_cuda_selection s)
{
    const key_span list = list_of_block(s.from);
    if (!block_has_keys(list)) return;
    const mt_cuda_cut cut = cut_before(s, s.passes);
    for_each_key(list, [&](rank_key key) {
        if (leading_digits(key, s.index_bits, cut.digits) <= cut.prefix)
            s.pools.add((int)blockIdx.x, key);
    });
}

} // namespace

mt_cuda_selection mt_cuda_plan_selection(mt_cuda_key_lists from, int wanted, mt_cuda_arena *arena)
{
    mt_cuda_selection s = {};
    s.from = from;
    s.wanted = wanted;
    for (int part = 0; part < from.parts; part++)
        s.longest = mt_max_int(s.longest, from.first[part + 1] - from.first[part]);
    while ((int64_t)1 << s.index_bits < from.indices)
        s.index_bits++;
    s.pools.lists = from.images * from.parts;
    s.pools.capacity =
        s.longest <= SHORT_LIST ? s.longest : mt_min_int(s.longest, wanted + (1 << SPARE_BITS));
    if (s.longest > s.pools.capacity)
        s.passes = (int)blocks_for(32 + s.index_bits - SPARE_BITS, DIGIT_BITS);

    const size_t lists = s.pools.lists;
    s.from.keys = arena->take<rank_key>((size_t)from.images * from.first[from.parts]);
    s.pools.keys = arena->take<rank_key>(lists * s.pools.capacity);
    const size_t before_counters = arena->used;
    s.pools.counts = arena->take<int>(lists);
    s.histograms = arena->take<int>(lists * s.passes * BINS);
    s.counter_bytes = arena->used - before_counters;
    s.cuts = arena->take<mt_cuda_cut>(lists * s.passes);
    return s;
}

void mt_cuda_select(const mt_cuda_selection &s, cudaStream_t stream)
{
    const int threads = s.passes ? LIST_THREADS : threads_for(s.longest / KEYS_PER_THREAD);
    const dim3 grid = list_grid(s.pools.lists, s.longest, threads * KEYS_PER_THREAD);
    cudaMemsetAsync(s.pools.counts, 0, s.counter_bytes, stream);
    for (int pass = 0; pass < s.passes; pass++)
        MT_LAUNCH(count_digits, grid, threads, stream, s, pass);
    MT_LAUNCH(fill_pools, grid, threads, stream, s);
}
