/* Suppression by bit masks. Many blocks mark which better candidates overlap each candidate; a
 * block per list then settles who survives, 32 at a time, reading only those bits.
 * The marks grow with the square of a list, so long lists go in chunks, each checked against itself
 * and against what earlier chunks kept. The usual sizes take one chunk. */
#include "kernels/nms.cuh"

namespace
{

constexpr int LARGEST_CHUNK = 2048;
constexpr size_t MARK_BYTES = 32 << 20; /* chunks shrink to fit, down to a block's width */

/* Bit b of word w * chunk + j: candidate 32 w + b of the chunk is better than j and overlaps it. */
__host__ __device__ __forceinline__ size_t words_per_list(int chunk)
{
    return (size_t)chunk * chunk / WARP;
}

/* A list's state when the chunk from candidate `first` begins. */
struct chunk_state {
    int length, kept;
};

__device__ __forceinline__ chunk_state chunk_at(const mt_cuda_suppression &s, int list, int first)
{
    const int kept = first == 0 ? 0 : s.kept.counts[list];
    return {kept < s.kept.capacity ? min(s.candidates.counts[list] - first, s.chunk) : 0, kept};
}

/* A bit for each of the first 32 or `count` of `others` that would suppress `box`. */
__device__ __forceinline__ unsigned overlap_bits(const float4 *others, int count, mt_box box,
                                                 float iou)
{
    unsigned bits = 0;
#pragma unroll 4
    for (int i = 0; i < min(count, WARP); i++) {
        const mt_box other = unpack_box(others[i]);
        if (boxes_meet(other, box) && mt_box_iou(other, box) > iou) bits |= 1U << i;
    }
    return bits;
}

/* A block takes 32 candidates, one per lane, and its warps share the better ones. */
__global__ void __launch_bounds__(LIST_THREADS) mark_overlaps(mt_cuda_suppression s, int first)
{
    const int list = (int)blockIdx.x;
    const chunk_state chunk = chunk_at(s, list, first);
    const float4 *boxes = s.candidates.boxes + s.candidates.at(list, first);
    unsigned *overlaps = s.overlaps + list * words_per_list(s.chunk);

    for (int group = (int)blockIdx.y; group * WARP < chunk.length; group += (int)gridDim.y) {
        const int j = group * WARP + lane_index();
        const mt_box box = j < chunk.length ? unpack_box(boxes[j]) : no_box();
        for (int word = warp_index(); word <= group; word += block_warps()) {
            const unsigned bits =
                overlap_bits(boxes + word * WARP, chunk.length - word * WARP, box, s.iou);
            overlaps[word * s.chunk + j] = word == group ? bits & earlier_lanes() : bits;
        }

        unsigned covered = 0;
        for (int k = warp_index() * WARP; k < chunk.kept && !covered; k += (int)blockDim.x)
            covered = overlap_bits(s.kept.boxes + s.kept.at(list, k), chunk.kept - k, box, s.iou);
        if (covered)
            atomicExch((unsigned long long *)&s.candidates.keys[s.candidates.at(list, first + j)],
                       (unsigned long long)NO_KEY);
    }
}

/* The survivors among a warp's candidates. Each round makes at least one more lane final, so this
 * ends at the greedy answer, after as many rounds as the longest chain of overlaps. */
__device__ __forceinline__ unsigned settle_warp(bool out, unsigned better_overlaps)
{
    unsigned alive = ALL_LANES, before;
    do {
        before = alive;
        alive = __ballot_sync(ALL_LANES, !out && !(better_overlaps & before));
    } while (alive != before);
    return alive;
}

/* A thread per candidate, a block's width at a time. */
__global__ void __launch_bounds__(LIST_THREADS) sweep_overlaps(mt_cuda_suppression s, int first)
{
    __shared__ unsigned alive[LARGEST_CHUNK / WARP];
    const int list = (int)blockIdx.x;
    const chunk_state chunk = chunk_at(s, list, first);
    const unsigned *overlaps = s.overlaps + list * words_per_list(s.chunk);
    int kept = chunk.kept;

    for (int begin = 0; begin < chunk.length && kept < s.kept.capacity; begin += (int)blockDim.x) {
        const int j = begin + (int)threadIdx.x, settled = begin / WARP;
        const size_t from = s.candidates.at(list, first + j);
        const rank_key key = j < chunk.length ? s.candidates.keys[from] : NO_KEY;

        /* Marks from this warp, from the warps before it, and from all that is settled. */
        unsigned out = key == NO_KEY, unsettled[LIST_WARPS];
        const unsigned own = out ? 0 : overlaps[(settled + warp_index()) * s.chunk + j];
#pragma unroll
        for (int w = 0; w < LIST_WARPS; w++)
            unsettled[w] = !out && w < warp_index() ? overlaps[(settled + w) * s.chunk + j] : 0;
        if (!out) {
#pragma unroll 8
            for (int word = 0; word < settled; word++)
                out |= overlaps[word * s.chunk + j] & alive[word];
        }

        int rank = 0;
#pragma unroll
        for (int w = 0; w < LIST_WARPS; w++) {
            if (w >= block_warps()) break;
            if (w == warp_index()) {
                const unsigned survivors = settle_warp(out != 0, own);
                out |= own & survivors;
                if (lane_index() == 0) alive[settled + w] = survivors;
                rank = kept + __popc(survivors & earlier_lanes());
            }
            __syncthreads();
            out |= unsettled[w] & alive[settled + w];
            kept += __popc(alive[settled + w]);
        }
        if (!out && rank < s.kept.capacity) {
            s.kept.keys[s.kept.at(list, rank)] = key;
            s.kept.boxes[s.kept.at(list, rank)] = s.candidates.boxes[from];
        }
    }

    if (first == 0)
        for (int rank = kept + (int)threadIdx.x; rank < s.kept.capacity; rank += (int)blockDim.x)
            s.kept.keys[s.kept.at(list, rank)] = NO_KEY;
    /* A later chunk with no candidates has no barrier between reading the count and this write. */
    if (threadIdx.x == 0 && (first == 0 || chunk.length > 0))
        s.kept.counts[list] = min(kept, s.kept.capacity);
}

mt_cuda_ranked_boxes take_boxes(size_t lists, int capacity, mt_cuda_arena *arena)
{
    float4 *boxes = arena->take<float4>(lists * capacity);
    return {nullptr, boxes, arena->take<int>(lists), capacity};
}

} // namespace

mt_cuda_suppression mt_cuda_plan_suppression(int lists, int candidates, int limit, float iou,
                                             float min_side, mt_cuda_arena *arena)
{
    int chunk = mt_min_int(whole_warps(candidates), LARGEST_CHUNK);
    while (chunk > LIST_THREADS && lists * words_per_list(chunk) * sizeof(unsigned) > MARK_BYTES)
        chunk -= WARP;

    mt_cuda_suppression s = {take_boxes(lists, candidates, arena),
                             take_boxes(lists, mt_min_int(candidates, limit), arena),
                             arena->take<unsigned>(lists * words_per_list(chunk)),
                             lists,
                             chunk,
                             iou,
                             min_side};
    s.candidates.keys = arena->take<rank_key>((size_t)lists * candidates);
    return s;
}

void mt_cuda_suppress(const mt_cuda_suppression &s, cudaStream_t stream)
{
    const int threads = threads_for(s.chunk);
    int first = 0;
    do {
        MT_LAUNCH(mark_overlaps, list_grid(s.lists, s.chunk, WARP), threads, stream, s, first);
        MT_LAUNCH(sweep_overlaps, s.lists, threads, stream, s, first);
        first += s.chunk;
    } while (first < s.candidates.capacity);
}
