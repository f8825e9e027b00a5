/* RoIAlign and RoI pooling. Bilinear sampling separates by axis, so a bin is a small weighted block
 * of cells, and each cell is a contiguous run of channels. */
#include "base/memory.h"
#include "cpu/kernels.h"
#include "cpu/maxima.h"

typedef struct {
    int cell;
    float weight;
} weighted_cell;

/* The cells of one axis that a bin's samples touch, each once and in rising order. */
typedef struct {
    int count;
    weighted_cell *at;
} bin_axis;

typedef struct {
    int level;
    bin_axis y[MT_MAX_POOL_SIZE], x[MT_MAX_POOL_SIZE];
} roi_bins;

/* The room that a thread's roi_bins point into. No bin has more cells than its axis. */
static size_t bins_bytes(const mt_op *op, const mt_tensor *levels)
{
    int cells = 0;
    for (int l = 0; l < mt_level_count(levels); l++)
        cells = mt_max_int(cells, levels[l].h + levels[l].w);
    return mt_round_up((size_t)op->roi.size * (size_t)cells * sizeof(weighted_cell), MT_ALIGNMENT);
}

static void add_weight(bin_axis *axis, int cell, float weight)
{
    if (weight == 0) return;
    for (int i = axis->count - 1; i >= 0 && axis->at[i].cell >= cell; i--)
        if (axis->at[i].cell == cell) {
            axis->at[i].weight += weight;
            return;
        }
    axis->at[axis->count++] = (weighted_cell){cell, weight};
}

/* Returns the rest of `room`. */
static weighted_cell *weigh_axis(bin_axis *bins, weighted_cell *room, const mt_roi_attributes *roi,
                                 float begin, float end, int cells)
{
    const mt_roi_axis axis =
        mt_roi_axis_of(begin, end, cells, roi->size, roi->samples, roi->aligned);
    for (int bin = 0; bin < roi->size; room += bins[bin++].count) {
        bins[bin] = (bin_axis){0, room};
        for (int sample = 0; sample < axis.samples; sample++) {
            const mt_roi_tap tap = mt_roi_tap_at(axis, bin, sample);
            add_weight(&bins[bin], tap.low, tap.low_weight);
            add_weight(&bins[bin], tap.high, tap.high_weight);
        }
    }
    return room;
}

/* Returns the box's level, and leaves the box in that level's cells. */
static int place_box(mt_box *box, const mt_roi_attributes *roi, const mt_tensor *levels)
{
    const int level = mt_roi_level(*box, roi->finest_stride, mt_level_count(levels));
    *box = mt_box_in_cells(*box, roi->finest_stride << level);
    return level;
}

static void weigh_bins(roi_bins *bins, weighted_cell *room, const mt_roi_attributes *roi,
                       const mt_tensor *levels, mt_box box)
{
    bins->level = place_box(&box, roi, levels);
    room = weigh_axis(bins->y, room, roi, box.y1, box.y2, levels[bins->level].h);
    weigh_axis(bins->x, room, roi, box.x1, box.x2, levels[bins->level].w);
}

size_t mt_cpu_roi_align_workspace(const mt_op *op, int threads)
{
    return (size_t)threads * bins_bytes(op, &op->in[MT_ROI_LEVELS]);
}

MT_INLINE void pool_run(void *out, size_t at, const void *map, mt_tensor level, size_t image,
                        const bin_axis *y, const bin_axis *x, size_t channel, int count)
{
    float sum[MT_LANES];
    mt_fill_lanes(sum, 0, count);
    for (int i = 0; i < y->count; i++)
        for (int j = 0; j < x->count; j++)
            mt_add_lanes(sum, y->at[i].weight * x->at[j].weight, map, level.dtype,
                         mt_position(level, image, y->at[i].cell, x->at[j].cell) + channel, count);
    mt_store_lanes(out, level.dtype, at + channel, sum, count);
}

MT_VECTORISED static void pool_rois(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    const mt_op *op = call->op;
    const mt_tensor out = op->out[0], *levels = &op->in[MT_ROI_LEVELS];
    const size_t capacity = (size_t)op->in[MT_ROI_BOXES].h, channels = (size_t)out.c;
    const size_t roi_bytes = mt_position(out, 1, 0, 0) * mt_dtype_size(out.dtype);
    void *room = (char *)call->workspace + mt_cpu_roi_align_workspace(op, thread);

    for (size_t roi = begin; roi < end; roi++) {
        const size_t image = roi / capacity;
        if ((int)(roi % capacity) >= ((const int32_t *)call->in[MT_ROI_COUNTS])[image]) {
            memset((char *)call->out[0] + roi * roi_bytes, 0, roi_bytes);
            continue;
        }
        roi_bins bins;
        weigh_bins(&bins, room, &op->roi, levels, ((const mt_box *)call->in[MT_ROI_BOXES])[roi]);
        for (int y = 0; y < op->roi.size; y++)
            for (int x = 0; x < op->roi.size; x++)
                for (size_t c = 0; c < channels; c += MT_LANES)
                    MT_ON_RUN(mt_run_length(c, channels), pool_run, call->out[0],
                              mt_position(out, roi, y, x), call->in[MT_ROI_LEVELS + bins.level],
                              levels[bins.level], image, &bins.y[y], &bins.x[x], c);
    }
}

void mt_cpu_roi_align(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, (size_t)call->op->out[0].n, pool_rois);
}

MT_INLINE void maximum_run(const mt_cpu_call *call, size_t at, int level, size_t image,
                           mt_cell_range down, mt_cell_range across, size_t channel, int count)
{
    const mt_tensor map = call->op->in[MT_ROI_LEVELS + level];
    float best[MT_LANES];
    int cells[MT_LANES];
    if (down.begin < down.end && across.begin < across.end) {
        mt_find_maxima(call->in[MT_ROI_LEVELS + level], map, image, down, across, channel, best,
                       cells, count);
    } else {
        for (int i = 0; i < count; i++)
            best[i] = 0, cells[i] = -1;
    }
    mt_store_lanes(call->out[MT_ROI_OUT_POOLED], map.dtype, at + channel, best, count);
    if (call->op->roi.winners)
        memcpy((int32_t *)call->out[MT_ROI_OUT_WINNERS] + at + channel, cells,
               (size_t)count * sizeof *cells);
}

MT_VECTORISED static void maxima_of_rois(const mt_cpu_call *call, size_t begin, size_t end,
                                         int thread)
{
    (void)thread;
    const mt_op *op = call->op;
    const mt_tensor out = op->out[MT_ROI_OUT_POOLED], *levels = &op->in[MT_ROI_LEVELS];
    const size_t capacity = (size_t)op->in[MT_ROI_BOXES].h, channels = (size_t)out.c;
    const int size = op->roi.size;

    for (size_t roi = begin; roi < end; roi++) {
        const size_t image = roi / capacity;
        const bool listed =
            (int)(roi % capacity) < ((const int32_t *)call->in[MT_ROI_COUNTS])[image];
        mt_box box = ((const mt_box *)call->in[MT_ROI_BOXES])[roi];
        const int level = place_box(&box, &op->roi, levels);
        for (int y = 0; y < size; y++) {
            const mt_cell_range down =
                listed ? mt_roi_pool_bin(box.y1, box.y2, levels[level].h, size, y)
                       : (mt_cell_range){0};
            for (int x = 0; x < size; x++) {
                const mt_cell_range across =
                    mt_roi_pool_bin(box.x1, box.x2, levels[level].w, size, x);
                for (size_t c = 0; c < channels; c += MT_LANES)
                    MT_ON_RUN(mt_run_length(c, channels), maximum_run, call,
                              mt_position(out, roi, y, x), level, image, down, across, c);
            }
        }
    }
}

void mt_cpu_roi_pool(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, (size_t)call->op->out[MT_ROI_OUT_POOLED].n, maxima_of_rois);
}

/* A thread sums one run of channels of one image's whole pyramid in floats: no two threads meet,
 * and the order of the sum is fixed. */
size_t mt_cpu_roi_grad_workspace(const mt_op *op, int threads)
{
    size_t cells = 0;
    for (int l = 0; l < mt_level_count(op->roi.levels); l++)
        cells += (size_t)op->roi.levels[l].h * (size_t)op->roi.levels[l].w;
    return (size_t)threads * (cells * MT_LANES * sizeof(float) + bins_bytes(op, op->roi.levels));
}

MT_INLINE void spread_bin(float *sums, int width, const float *gradient, const bin_axis *y,
                          const bin_axis *x, int count)
{
    for (int i = 0; i < y->count; i++)
        for (int j = 0; j < x->count; j++)
            mt_add_lanes(sums + (size_t)(y->at[i].cell * width + x->at[j].cell) * MT_LANES,
                         y->at[i].weight * x->at[j].weight, gradient, MT_F32, 0, count);
}

MT_INLINE void spread_to_samples(const mt_cpu_call *call, float *const *sums, weighted_cell *room,
                                 size_t image, size_t channel, int count)
{
    const mt_op *op = call->op;
    const mt_tensor *levels = op->roi.levels, dy = op->in[MT_ROI_DY];
    const size_t first = image * (size_t)op->in[MT_ROI_BOXES].h;
    const size_t end = first + (size_t)((const int32_t *)call->in[MT_ROI_COUNTS])[image];
    for (size_t roi = first; roi < end; roi++) {
        roi_bins bins;
        weigh_bins(&bins, room, &op->roi, levels, ((const mt_box *)call->in[MT_ROI_BOXES])[roi]);
        for (int y = 0; y < op->roi.size; y++)
            for (int x = 0; x < op->roi.size; x++) {
                float gradient[MT_LANES];
                mt_load_lanes(gradient, call->in[MT_ROI_DY], dy.dtype,
                              mt_position(dy, roi, y, x) + channel, count);
                spread_bin(sums[bins.level], levels[bins.level].w, gradient, &bins.y[y], &bins.x[x],
                           count);
            }
    }
}

MT_INLINE void spread_to_winners(const mt_cpu_call *call, float *const *sums, size_t image,
                                 size_t channel, int count)
{
    const mt_op *op = call->op;
    const mt_tensor dy = op->in[MT_ROI_DY];
    const size_t capacity = (size_t)op->in[MT_ROI_BOXES].h;
    for (size_t roi = image * capacity; roi < (image + 1) * capacity; roi++) {
        mt_box box = ((const mt_box *)call->in[MT_ROI_BOXES])[roi];
        float *map = sums[place_box(&box, &op->roi, op->roi.levels)];
        for (int bin = 0; bin < dy.h * dy.w; bin++) {
            const size_t at = mt_position(dy, roi, 0, bin) + channel;
            const int32_t *winners = (const int32_t *)call->in[MT_ROI_WINNERS] + at;
            float gradient[MT_LANES];
            mt_load_lanes(gradient, call->in[MT_ROI_DY], dy.dtype, at, count);
            for (int i = 0; i < count; i++)
                if (winners[i] >= 0) map[(size_t)winners[i] * MT_LANES + (size_t)i] += gradient[i];
        }
    }
}

MT_INLINE void spread_run(const mt_cpu_call *call, float *room, size_t image, size_t channel,
                          int count)
{
    const mt_op *op = call->op;
    const mt_tensor *levels = op->roi.levels, dy = op->in[MT_ROI_DY];
    const int level_count = mt_level_count(levels);
    float *sums[MT_MAX_LEVELS] = {room};

    for (int l = 0; l < level_count; l++) {
        sums[l] = room;
        for (int cell = 0; cell < levels[l].h * levels[l].w; cell++, room += MT_LANES)
            mt_load_lanes_or_zeros(room, call->in[MT_ROI_LEVELS + l], dy.dtype,
                                   mt_position(levels[l], image, 0, cell) + channel, count);
    }

    if (op->kind == MT_OP_ROI_POOL_GRAD)
        spread_to_winners(call, sums, image, channel, count);
    else
        spread_to_samples(call, sums, (weighted_cell *)room, image, channel, count);

    for (int l = 0; l < level_count; l++)
        for (int cell = 0; cell < levels[l].h * levels[l].w; cell++)
            mt_store_lanes(call->out[l], dy.dtype, mt_position(levels[l], image, 0, cell) + channel,
                           sums[l] + (size_t)cell * MT_LANES, count);
}

MT_VECTORISED static void spread_runs(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    const size_t channels = (size_t)call->op->out[0].c, runs = mt_run_count(channels);
    void *room = (char *)call->workspace + mt_cpu_roi_grad_workspace(call->op, thread);
    for (size_t item = begin; item < end; item++) {
        const size_t channel = item % runs * MT_LANES;
        MT_ON_RUN(mt_run_length(channel, channels), spread_run, call, room, item / runs, channel);
    }
}

void mt_cpu_roi_grad(const mt_cpu_call *call)
{
    const mt_tensor finest = call->op->out[0];
    mt_cpu_parallel(call, (size_t)finest.n * mt_run_count((size_t)finest.c), spread_runs);
}
