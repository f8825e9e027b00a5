/* RoI pooling. The gradient gathers, so it needs no float atomics and sums in the order of the
 * RoIs: a warp takes one cell, finds the bins over it for 32 RoIs at a time, and asks each of those
 * bins whether this cell won. */
#include "kernels/lists.cuh"
#include "kernels/maxima.cuh"
#include "kernels/pyramid.cuh"

namespace
{

struct roi_list {
    const float4 *boxes;
    divisor capacity;
    int size, finest_stride, levels;
};

/* In the cells of its level. */
struct placed_box {
    mt_box box;
    int level;
};

__device__ __forceinline__ placed_box place_box(const roi_list &rois, unsigned roi)
{
    const mt_box box = unpack_box(rois.boxes[roi]);
    const int level = mt_roi_level(box, rois.finest_stride, rois.levels);
    return {mt_box_in_cells(box, rois.finest_stride << level), level};
}

/* A thread for each run of each bin. */
template <class Runs>
__global__ void __launch_bounds__(PLACE_THREADS)
    pool_bins(Runs runs, roi_list rois, pyramid_maps maps, const int *counts, nhwc_grid bins,
              void *pooled, pack<int, Runs::LENGTH> *winners)
{
    const unsigned index = thread_index();
    if (index >= bins.count) return;
    const nhwc_place bin = bins.place(index);
    unsigned image = bin.n;
    const int slot = rois.capacity.split(image);

    window_maxima<Runs::LENGTH> best = {};
    for (int &cell : best.cells.at)
        cell = -1;
    if (slot < counts[image]) {
        const auto [box, level] = place_box(rois, bin.n);
        const pyramid_level map = look_up(maps.level, level);
        const mt_cell_range down = mt_roi_pool_bin(box.y1, box.y2, map.height, rois.size, bin.y);
        const mt_cell_range across = mt_roi_pool_bin(box.x1, box.x2, map.width, rois.size, bin.x);
        const unsigned origin =
            run_at({(int)image, 0, 0, bin.run}, map.height, map.width, bins.runs.value);
        if (down.begin < down.end && across.begin < across.end)
            best = find_maxima(runs, map.in, origin, map.width, bins.runs.value, down, across);
    }
    runs.store(pooled, index, best.values);
    if (winners) winners[index] = best.cells;
}

struct gather_job {
    roi_list rois;
    pyramid_level map;
    int level;
    nhwc_grid lanes; /* each cell has whole warps, so some may have no run */
    unsigned cell_runs;
    const int *winners;
    const void *dy;
};

static_assert(2 * MT_MAX_POOL_SIZE <= 32, "a word has a bit for each bin of both axes");

/* A bit for each bin that holds the cell. */
__device__ __forceinline__ unsigned bins_over(float begin, float end, int cells, int bins, int cell)
{
    unsigned bits = 0;
    for (int bin = 0; bin < bins; bin++) {
        const mt_cell_range range = mt_roi_pool_bin(begin, end, cells, bins, bin);
        bits |= (unsigned)(range.begin <= cell && cell < range.end) << bin;
    }
    return bits;
}

/* A RoI's rows of bins over the cell in the low half, and its columns in the high; or 0. */
__device__ __forceinline__ unsigned bins_over(const gather_job &job, unsigned roi, nhwc_place at,
                                              int run_length)
{
    const int size = job.rois.size;
    const auto [box, level] = place_box(job.rois, roi);
    if (level != job.level) return 0;
    const unsigned rows = bins_over(box.y1, box.y2, job.map.height, size, at.y);
    const unsigned columns = bins_over(box.x1, box.x2, job.map.width, size, at.x);
    if (!rows || !columns) return 0;
    /* Padding has no winners, and would otherwise give all its bins to the first cell's warps. */
    const nhwc_place first = {(int)roi, __ffs((int)rows) - 1, __ffs((int)columns) - 1, 0};
    if (job.winners[run_at(first, size, size, job.cell_runs * run_length)] < 0) return 0;
    return rows | columns << MT_MAX_POOL_SIZE;
}

template <class Runs>
__device__ __forceinline__ void gather_roi(Runs runs, const gather_job &job, int roi, unsigned bins,
                                           nhwc_place at, floats<Runs::LENGTH> &sum)
{
    using cells = pack<int, Runs::LENGTH>;
    for (unsigned rows = bins % (1U << MT_MAX_POOL_SIZE); rows; rows &= rows - 1)
        for (unsigned columns = bins >> MT_MAX_POOL_SIZE; columns; columns &= columns - 1) {
            const unsigned run =
                run_at({roi, __ffs((int)rows) - 1, __ffs((int)columns) - 1, at.run}, job.rois.size,
                       job.rois.size, job.cell_runs);
            const cells winners = ((const cells *)job.winners)[run];
            const floats<Runs::LENGTH> gradient = runs.load(job.dy, run);
            for (int i = 0; i < Runs::LENGTH; i++)
                if (winners.at[i] == at.y * job.map.width + at.x) sum.at[i] += gradient.at[i];
        }
}

template <class Runs>
__global__ void __launch_bounds__(PLACE_THREADS) gather_winnings(Runs runs, gather_job job)
{
    const unsigned index = thread_index();
    if (index >= job.lanes.count) return;
    const nhwc_place at = job.lanes.place(index);
    const bool has_run = (unsigned)at.run < job.cell_runs;
    const unsigned own = run_at(at, job.map.height, job.map.width, job.cell_runs);
    const int end = (at.n + 1) * (int)job.rois.capacity.value;

    floats<Runs::LENGTH> sum = {};
    if (has_run && job.map.in) sum = runs.load(job.map.in, own);
    for (int first = at.n * (int)job.rois.capacity.value; first < end; first += WARP) {
        const int roi = first + lane_index();
        const unsigned found = roi < end ? bins_over(job, roi, at, Runs::LENGTH) : 0;
        for (unsigned lanes = __ballot_sync(ALL_LANES, found != 0); lanes; lanes &= lanes - 1) {
            const int lane = __ffs((int)lanes) - 1;
            const unsigned bins = __shfl_sync(ALL_LANES, found, lane);
            if (has_run) gather_roi(runs, job, first + lane, bins, at, sum);
        }
    }
    if (has_run) runs.store(job.map.out, own, sum);
}

roi_list rois_of(const mt_cuda_call *call, int levels)
{
    return {(const float4 *)call->in[MT_ROI_BOXES], divisor_of(call->op->in[MT_ROI_BOXES].h),
            call->op->roi.size, call->op->roi.finest_stride, levels};
}

} // namespace

void mt_cuda_roi_pool(const mt_cuda_call *call)
{
    const mt_tensor out = call->op->out[MT_ROI_OUT_POOLED];
    const pyramid_maps maps = pyramid_of(&call->op->in[MT_ROI_LEVELS], &call->in[MT_ROI_LEVELS]);
    void *pooled = call->out[MT_ROI_OUT_POOLED], *winners = call->out[MT_ROI_OUT_WINNERS];
    with_runs(out.dtype, out.c, maps.aligned && vector_aligned(pooled, winners), [&](auto runs) {
        using Runs = decltype(runs);
        const nhwc_grid bins = grid_of(out, out.c / Runs::LENGTH);
        MT_LAUNCH_EACH(pool_bins<Runs>, bins.count, call->stream, runs, rois_of(call, maps.count),
                       maps, (const int *)call->in[MT_ROI_COUNTS], bins, pooled,
                       (pack<int, Runs::LENGTH> *)winners);
    });
}

void mt_cuda_roi_pool_grad(const mt_cuda_call *call)
{
    const mt_tensor *levels = call->op->roi.levels, dy = call->op->in[MT_ROI_DY];
    const pyramid_maps maps = pyramid_of(levels, &call->in[MT_ROI_LEVELS], call->out);
    gather_job job = {};
    job.rois = rois_of(call, maps.count);
    job.winners = (const int *)call->in[MT_ROI_WINNERS];
    job.dy = call->in[MT_ROI_DY];
    with_runs(dy.dtype, dy.c, maps.aligned && vector_aligned(job.winners, job.dy), [&](auto runs) {
        job.cell_runs = dy.c / runs.LENGTH;
        for (job.level = 0; job.level < maps.count; job.level++) {
            job.map = maps.level[job.level];
            job.lanes = grid_of(levels[job.level], whole_warps((int)job.cell_runs));
            MT_LAUNCH_EACH(gather_winnings<decltype(runs)>, job.lanes.count, call->stream, runs,
                           job);
        }
    });
}
