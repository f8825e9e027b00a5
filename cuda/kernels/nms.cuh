/* nms.cuh: greedy non-maximum suppression of many lists at once. */
#ifndef MT_CUDA_NMS_CUH
#define MT_CUDA_NMS_CUH

#include "kernels/selection.cuh"

/* Per list, boxes by rising key. */
struct mt_cuda_ranked_boxes {
    rank_key *keys;
    float4 *boxes;
    int *counts;
    int capacity;

    __device__ __forceinline__ size_t at(int list, int rank) const
    {
        return (size_t)list * capacity + rank;
    }
};

struct mt_cuda_suppression {
    mt_cuda_ranked_boxes candidates; /* from rank_candidates; NO_KEY marks one that is out */
    mt_cuda_ranked_boxes kept;       /* with NO_KEY past the count */
    unsigned *overlaps;
    int lists, chunk;
    float iou, min_side;
};

/* For lists of up to `candidates`, each of which keeps up to `limit`. The caller provides
 * kept.keys. */
mt_cuda_suppression mt_cuda_plan_suppression(int lists, int candidates, int limit, float iou,
                                             float min_side, mt_cuda_arena *arena);

/* Keeps each candidate whose IoU with every better kept one is at most `iou`. */
void mt_cuda_suppress(const mt_cuda_suppression &suppression, cudaStream_t stream);

/* Makes candidates of the best keys of each pool, as rank_pool; box_of(index) gives a key's box. */
template <typename BoxOf>
static __device__ __forceinline__ void rank_candidates(const mt_cuda_pools &pools,
                                                       const mt_cuda_suppression &s, BoxOf box_of)
{
    const int list = (int)blockIdx.x;
    const int count = rank_pool(pools, s.candidates.capacity, [&](int rank, rank_key key) {
        const mt_box box = box_of((int)mt_rank_index(key));
        const size_t at = s.candidates.at(list, rank);
        s.candidates.keys[at] = mt_box_has_sides(box, s.min_side) ? key : NO_KEY;
        s.candidates.boxes[at] = pack_box(box);
    });
    if (list_thread() == 0) s.candidates.counts[list] = count;
}

#endif
