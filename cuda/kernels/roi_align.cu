/* RoIAlign. Bilinear sampling separates by axis, and a cell is a contiguous row of channels.
 *
 * The gradient gathers, so it needs no float atomics and sums in the order of the RoIs. Each level
 * is cut into bands of two rows and bands of two columns. A first kernel notes which RoIs touch
 * each band, and with what weights. Where two bands cross, a thread then sums one run of channels
 * for those four cells, over the RoIs that touch both. */
#include "kernels/places.cuh"
#include "kernels/pyramid.cuh"
#include "math/roi.h"

namespace
{

constexpr int POOL_THREADS = 256, GATHER_THREADS = 128;
constexpr int SHARED_TAPS = MT_MAX_POOL_SIZE * MT_MAX_POOL_SAMPLES;
constexpr int SET_BITS = 64;
enum { DOWN, ACROSS, AXES };

struct roi_list {
    pyramid_maps maps;
    const mt_box *boxes;
    const int32_t *counts;
    divisor capacity;
    int size, samples, finest_stride;
    bool aligned;
};

__device__ __forceinline__ int level_of(const roi_list &rois, unsigned roi)
{
    return mt_roi_level(rois.boxes[roi], rois.finest_stride, rois.maps.count);
}

__device__ __forceinline__ mt_roi_axis axis_of(const roi_list &rois, unsigned roi, int level,
                                               int axis)
{
    const mt_box box = mt_box_in_cells(rois.boxes[roi], rois.finest_stride << level);
    const bool down = axis == DOWN;
    return mt_roi_axis_of(down ? box.y1 : box.x1, down ? box.y2 : box.x2,
                          down ? rois.maps.level[level].height : rois.maps.level[level].width,
                          rois.size, rois.samples, rois.aligned);
}

/* The first taps of each axis: all of them, unless a long box is sampled adaptively. */
struct alignas(VECTOR_BYTES) roi_taps {
    mt_roi_tap along[AXES][SHARED_TAPS];
    mt_roi_axis axes[AXES];
    int level;

    __device__ __forceinline__ mt_roi_tap at(int axis, int bin, int sample) const
    {
        const int point = bin * axes[axis].samples + sample;
        if (point < SHARED_TAPS) return along[axis][point];
        return mt_roi_tap_at(axes[axis], bin, sample);
    }
};

/* For a whole block. */
__device__ __forceinline__ const roi_taps &share_taps(const roi_list &rois, unsigned roi)
{
    __shared__ roi_taps taps;
    const int axis = (int)threadIdx.x / SHARED_TAPS, point = (int)threadIdx.x % SHARED_TAPS;
    if (axis < AXES) {
        const int level = level_of(rois, roi);
        const mt_roi_axis bins = axis_of(rois, roi, level, axis);
        if (point < rois.size * bins.samples)
            taps.along[axis][point] =
                mt_roi_tap_at(bins, point / bins.samples, point % bins.samples);
        if (point == 0) taps.axes[axis] = bins;
        if (threadIdx.x == 0) taps.level = level;
    }
    __syncthreads();
    return taps;
}

/* A block for each RoI. `bins` is the grid of one. */
template <class Runs>
__global__ void __launch_bounds__(POOL_THREADS)
    pool_rois(Runs runs, roi_list rois, nhwc_grid bins, void *out)
{
    const unsigned roi = blockIdx.x;
    unsigned image = roi;
    const int slot = rois.capacity.split(image);
    if (slot >= rois.counts[image]) {
        for (unsigned index = threadIdx.x; index < bins.count; index += POOL_THREADS)
            runs.store(out, roi * bins.count + index, {});
        return;
    }

    const roi_taps &taps = share_taps(rois, roi);
    const pyramid_level map = rois.maps.level[taps.level];
    for (unsigned index = threadIdx.x; index < bins.count; index += POOL_THREADS) {
        const nhwc_place bin = bins.place(index);
        const auto cell = [&](int y, int x) {
            return runs.load(map.in, run_at({(int)image, y, x, bin.run}, map.height, map.width,
                                            bins.runs.value));
        };
        floats<Runs::LENGTH> sum = {};
        for (int i = 0; i < taps.axes[DOWN].samples; i++)
#pragma unroll 1
            for (int j = 0; j < taps.axes[ACROSS].samples; j++) {
                const mt_roi_tap y = taps.at(DOWN, bin.y, i);
                const mt_roi_tap x = taps.at(ACROSS, bin.x, j);
                if (y.low_weight == 0 || x.low_weight == 0) continue; /* off the map */
                add_run(sum, y.low_weight * x.low_weight, cell(y.low, x.low));
                add_run(sum, y.low_weight * x.high_weight, cell(y.low, x.high));
                add_run(sum, y.high_weight * x.low_weight, cell(y.high, x.low));
                add_run(sum, y.high_weight * x.high_weight, cell(y.high, x.high));
            }
        runs.store(out, roi * bins.count + index, sum);
    }
}

/* The bins of a RoI that touch a band. */
struct alignas(4) bin_span {
    int16_t first, last;
};

/* The gradient's workspace. Every level has room for as many bands as the largest: those of rows
 * first, then those of columns. Spans and weights hold something only where the RoI's bit is set.
 */
struct band_tables {
    unsigned long long *sets; /* [image, level, band, word]: a bit for each RoI */
    float2 *weights;          /* [roi, band, bin]: on its two cells; zeros follow the last bin */
    bin_span *spans;          /* [roi, band] */
    int row_bands, bands, words;
};

__device__ __forceinline__ unsigned long long *
set_of(const roi_list &rois, const band_tables &tables, unsigned image, int level, int band)
{
    return tables.sets + ((image * rois.maps.count + level) * tables.bands + band) * tables.words;
}

__device__ __forceinline__ float weight_on(mt_roi_tap tap, int cell)
{
    return (tap.low == cell ? tap.low_weight : 0) + (tap.high == cell ? tap.high_weight : 0);
}

/* Unlike the clamps of src/math, these turn a NaN into a cell. */
__device__ __forceinline__ int band_at(float position, int cells)
{
    return (int)fminf(fmaxf(position, 0), (float)(cells - 1)) / 2;
}

/* A block for each RoI, a warp for each axis, a lane for each band. */
__global__ void weigh_bands(roi_list rois, band_tables tables)
{
    const unsigned roi = blockIdx.x;
    unsigned image = roi;
    const int slot = rois.capacity.split(image), axis = (int)threadIdx.x / WARP;
    if (slot >= rois.counts[image]) return;
    const int level = level_of(rois, roi);
    const mt_roi_axis bins = axis_of(rois, roi, level, axis);
    const float end = bins.begin + fmaxf((float)rois.size * bins.bin_size, 1);
    const int first = band_at(bins.begin, bins.cells),
              last = band_at(fmaxf(end, 0) + 1, bins.cells);

    for (int pair = first + (int)threadIdx.x % WARP; pair <= last; pair += WARP) {
        const int band = axis == DOWN ? pair : tables.row_bands + pair;
        const size_t entry = (size_t)roi * tables.bands + band;
        float2 *weights = tables.weights + entry * (rois.size + 1);
        bin_span span = {-1, -1};
        for (int bin = 0; bin < rois.size; bin++) {
            float2 weight = {0, 0};
#pragma unroll 1
            for (int sample = 0; sample < bins.samples; sample++) {
                const mt_roi_tap tap = mt_roi_tap_at(bins, bin, sample);
                weight.x += weight_on(tap, 2 * pair);
                weight.y += weight_on(tap, 2 * pair + 1);
            }
            weights[bin] = weight;
            if (weight.x == 0 && weight.y == 0) continue;
            if (span.first < 0) span.first = (int16_t)bin;
            span.last = (int16_t)bin;
        }
        if (span.first < 0) continue;
        weights[rois.size] = {0, 0};
        tables.spans[entry] = span;
        atomicOr(set_of(rois, tables, image, level, band) + slot / SET_BITS,
                 1ULL << slot % SET_BITS);
    }
}

struct gather_job {
    roi_list rois;
    band_tables tables;
    nhwc_grid crossings[MT_MAX_LEVELS];
    /* Coarse levels have the most RoIs to a cell, so their blocks start first. */
    unsigned first_blocks[MT_MAX_LEVELS];
    const void *dy;
};

/* Adds one RoI's part to the four cells of a crossing. Takes two by two bins at a time, which is
 * all that touch it unless the RoI is small for its level. A bin that is not finite spoils all
 * four cells, even one on which its weight is zero. */
template <class Runs>
__device__ __forceinline__ void gather_roi(Runs runs, const gather_job &job, unsigned roi,
                                           nhwc_place at, floats<Runs::LENGTH> (&sums)[4])
{
    const band_tables &tables = job.tables;
    const int size = job.rois.size;
    const size_t row_entry = (size_t)roi * tables.bands + at.y;
    const size_t column_entry = (size_t)roi * tables.bands + tables.row_bands + at.x;
    const bin_span rows = tables.spans[row_entry], columns = tables.spans[column_entry];
    const auto bin = [&](int y, int x) {
        const nhwc_place place = {(int)roi, min(y, (int)rows.last), min(x, (int)columns.last),
                                  at.run};
        return runs.load(job.dy, run_at(place, size, size, job.crossings[0].runs.value));
    };

    for (int y = rows.first; y <= rows.last; y += 2)
#pragma unroll 1
        for (int x = columns.first; x <= columns.last; x += 2) {
            const float2 *down = tables.weights + row_entry * (size + 1) + y;
            const float2 *across = tables.weights + column_entry * (size + 1) + x;
#pragma unroll
            for (int i = 0; i < 2; i++) {
                floats<Runs::LENGTH> left = {}, right = {};
#pragma unroll
                for (int j = 0; j < 2; j++) {
                    const floats<Runs::LENGTH> gradient = bin(y + i, x + j);
                    add_run(left, across[j].x, gradient);
                    add_run(right, across[j].y, gradient);
                }
                add_run(sums[0], down[i].x, left);
                add_run(sums[1], down[i].x, right);
                add_run(sums[2], down[i].y, left);
                add_run(sums[3], down[i].y, right);
            }
        }
}

template <class Runs>
__device__ __forceinline__ void store_crossing(Runs runs, pyramid_level map, nhwc_place at,
                                               unsigned cell_runs, floats<Runs::LENGTH> (&sums)[4])
{
    const auto for_cells = [&](auto visit) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const nhwc_place cell = {at.n, 2 * at.y + i / 2, 2 * at.x + i % 2, at.run};
            if (cell.y < map.height && cell.x < map.width)
                visit(i, run_at(cell, map.height, map.width, cell_runs));
        }
    };
    typename Runs::stored addends[4] = {};
    if (map.in) for_cells([&](int i, unsigned run) { addends[i] = runs.fetch(map.in, run); });
    for_cells([&](int i, unsigned run) {
        add_run(sums[i], runs.widen(addends[i]));
        runs.store(map.out, run, sums[i]);
    });
}

/* Unless told that four blocks are enough, the assembler spills to fit in one more. */
template <class Runs>
__global__ void __launch_bounds__(GATHER_THREADS, 4) gather_rois(Runs runs, gather_job job)
{
    int level = 0;
    for (int l = 0; l < MT_MAX_LEVELS - 1; l++)
        level += blockIdx.x < job.first_blocks[l];
    const unsigned index = (blockIdx.x - job.first_blocks[level]) * GATHER_THREADS + threadIdx.x;
    if (index >= job.crossings[level].count) return;
    const nhwc_place at = job.crossings[level].place(index);
    const unsigned long long *in_rows = set_of(job.rois, job.tables, at.n, level, at.y);
    const unsigned long long *in_columns =
        set_of(job.rois, job.tables, at.n, level, job.tables.row_bands + at.x);

    floats<Runs::LENGTH> sums[4] = {};
    bool touched = false;
#pragma unroll 1
    for (int word = 0; word < job.tables.words; word++)
        for (unsigned long long set = in_rows[word] & in_columns[word]; set; set &= set - 1) {
            const int slot = word * SET_BITS + __ffsll((long long)set) - 1;
            gather_roi(runs, job, at.n * job.rois.capacity.value + slot, at, sums);
            touched = true;
        }
    const pyramid_level map = job.rois.maps.level[level];
    if (touched || map.in != map.out)
        store_crossing(runs, map, at, job.crossings[0].runs.value, sums);
}

roi_list rois_of(const mt_cuda_call *call, const pyramid_maps &maps)
{
    const mt_roi_attributes *roi = &call->op->roi;
    return {maps,
            (const mt_box *)call->in[MT_ROI_BOXES],
            (const int32_t *)call->in[MT_ROI_COUNTS],
            divisor_of(call->op->in[MT_ROI_BOXES].h),
            roi->size,
            roi->samples,
            roi->finest_stride,
            roi->aligned};
}

int bands_over(int cells)
{
    return (cells + 1) / 2;
}

/* The tables without their addresses, and the size of each. */
struct table_plan {
    band_tables tables;
    size_t set_bytes, weight_bytes, span_bytes;
};

table_plan plan_tables(const mt_op *op)
{
    const mt_tensor boxes = op->in[MT_ROI_BOXES];
    const int levels = mt_level_count(op->roi.levels);
    int rows = 0, columns = 0;
    for (int l = 0; l < levels; l++) {
        rows = mt_max_int(rows, bands_over(op->roi.levels[l].h));
        columns = mt_max_int(columns, bands_over(op->roi.levels[l].w));
    }
    const int bands = rows + columns, words = (int)blocks_for(boxes.h, SET_BITS);
    const size_t entries = mt_rows(boxes) * bands;
    return {{nullptr, nullptr, nullptr, rows, bands, words},
            (size_t)boxes.n * levels * bands * words * sizeof(unsigned long long),
            entries * (op->roi.size + 1) * sizeof(float2),
            entries * sizeof(bin_span)};
}

} // namespace

void mt_cuda_roi_align(const mt_cuda_call *call)
{
    const mt_tensor out = call->op->out[0];
    const roi_list rois =
        rois_of(call, pyramid_of(&call->op->in[MT_ROI_LEVELS], &call->in[MT_ROI_LEVELS]));
    if (out.n == 0) return;
    with_runs(out.dtype, out.c, rois.maps.aligned && vector_aligned(call->out[0]), [&](auto runs) {
        MT_LAUNCH(pool_rois<decltype(runs)>, out.n, POOL_THREADS, call->stream, runs, rois,
                  grid_of(1, out.h, out.w, out.c / runs.LENGTH), call->out[0]);
    });
}

size_t mt_cuda_roi_align_grad_workspace(const mt_op *op)
{
    const table_plan plan = plan_tables(op);
    return plan.set_bytes + plan.weight_bytes + plan.span_bytes;
}

void mt_cuda_roi_align_grad(const mt_cuda_call *call)
{
    const mt_tensor *levels = call->op->roi.levels, dy = call->op->in[MT_ROI_DY];
    const table_plan plan = plan_tables(call->op);
    char *room = (char *)call->workspace;
    gather_job job = {};
    job.rois = rois_of(call, pyramid_of(levels, &call->in[MT_ROI_LEVELS], call->out));
    job.tables = plan.tables;
    job.tables.sets = (unsigned long long *)room;
    job.tables.weights = (float2 *)(room + plan.set_bytes);
    job.tables.spans = (bin_span *)(room + plan.set_bytes + plan.weight_bytes);
    job.dy = call->in[MT_ROI_DY];
    if (dy.n > 0) {
        cudaMemsetAsync(job.tables.sets, 0, plan.set_bytes, call->stream);
        MT_LAUNCH(weigh_bands, dy.n, AXES * WARP, call->stream, job.rois, job.tables);
    }

    with_runs(dy.dtype, dy.c, job.rois.maps.aligned && vector_aligned(job.dy), [&](auto runs) {
        unsigned blocks = 0;
        for (int l = job.rois.maps.count - 1; l >= 0; l--) {
            job.crossings[l] = grid_of(levels[l].n, bands_over(levels[l].h),
                                       bands_over(levels[l].w), dy.c / runs.LENGTH);
            job.first_blocks[l] = blocks;
            blocks += blocks_for(job.crossings[l].count, GATHER_THREADS);
        }
        MT_LAUNCH(gather_rois<decltype(runs)>, blocks, GATHER_THREADS, call->stream, runs, job);
    });
}
