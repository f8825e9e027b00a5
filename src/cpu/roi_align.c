/* RoIAlign. Bilinear sampling separates by axis, so a bin is a small weighted block of cells, and
 * each cell is a contiguous run of channels. */
#include "cpu/kernels.h"
#include "cpu/lanes.h"
#include "math/roi.h"

/* The cells of one axis that a bin's samples touch, each once. */
typedef struct {
    int count;
    int cells[2 * MT_MAX_POOL_SAMPLES];
    float weights[2 * MT_MAX_POOL_SAMPLES];
} bin_axis;

typedef struct {
    int level;
    bin_axis y[MT_MAX_POOL_SIZE], x[MT_MAX_POOL_SIZE];
} roi_bins;

static void add_weight(bin_axis *axis, int cell, float weight)
{
    if (weight == 0) return;
    int i = 0;
    while (i < axis->count && axis->cells[i] != cell)
        i++;
    if (i == axis->count) {
        axis->cells[axis->count++] = cell;
        axis->weights[i] = 0;
    }
    axis->weights[i] += weight;
}

static void weigh_axis(bin_axis *bins, const mt_roi_attributes *roi, float begin, float end,
                       int cells)
{
    for (int bin = 0; bin < roi->size; bin++) {
        bins[bin].count = 0;
        for (int sample = 0; sample < roi->samples; sample++) {
            const mt_roi_tap tap =
                mt_roi_tap_at(begin, end, roi->size, bin, roi->samples, sample, cells);
            add_weight(&bins[bin], tap.low, tap.low_weight / (float)roi->samples);
            add_weight(&bins[bin], tap.high, tap.high_weight / (float)roi->samples);
        }
    }
}

static void weigh_bins(roi_bins *bins, const mt_roi_attributes *roi, const mt_tensor *levels,
                       mt_box box)
{
    bins->level = mt_roi_level(box, roi->finest_stride, mt_level_count(levels));
    const float scale = 1 / (float)(roi->finest_stride << bins->level);
    weigh_axis(bins->y, roi, box.y1 * scale, box.y2 * scale, levels[bins->level].h);
    weigh_axis(bins->x, roi, box.x1 * scale, box.x2 * scale, levels[bins->level].w);
}

MT_INLINE void pool_run(void *out, size_t at, const void *map, mt_tensor level, size_t image,
                        const bin_axis *y, const bin_axis *x, size_t channel, int count)
{
    float sum[MT_LANES];
    mt_fill_lanes(sum, 0, count);
    for (int i = 0; i < y->count; i++)
        for (int j = 0; j < x->count; j++)
            mt_add_lanes(sum, y->weights[i] * x->weights[j], map, level.dtype,
                         mt_position(level, image, y->cells[i], x->cells[j]) + channel, count);
    mt_store_lanes(out, level.dtype, at + channel, sum, count);
}

MT_VECTORISED static void pool_rois(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    const mt_op *op = call->op;
    const mt_tensor out = op->out[0], *levels = &op->in[MT_ROI_LEVELS];
    const size_t capacity = (size_t)op->in[MT_ROI_BOXES].h, channels = (size_t)out.c;
    const size_t roi_bytes = mt_position(out, 1, 0, 0) * mt_dtype_size(out.dtype);

    for (size_t roi = begin; roi < end; roi++) {
        const size_t image = roi / capacity;
        if ((int)(roi % capacity) >= ((const int32_t *)call->in[MT_ROI_COUNTS])[image]) {
            memset((char *)call->out[0] + roi * roi_bytes, 0, roi_bytes);
            continue;
        }
        roi_bins bins;
        weigh_bins(&bins, &op->roi, levels, ((const mt_box *)call->in[MT_ROI_BOXES])[roi]);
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

/* A thread sums one run of channels of one image's whole pyramid in floats: no two threads meet,
 * and the order of the sum is fixed. */
size_t mt_cpu_roi_align_grad_workspace(const mt_op *op, int threads)
{
    size_t cells = 0;
    for (int l = 0; l < mt_level_count(op->roi.levels); l++)
        cells += (size_t)op->roi.levels[l].h * (size_t)op->roi.levels[l].w;
    return (size_t)threads * cells * MT_LANES * sizeof(float);
}

MT_INLINE void spread_bin(float *sums, int width, const float *gradient, const bin_axis *y,
                          const bin_axis *x, int count)
{
    for (int i = 0; i < y->count; i++)
        for (int j = 0; j < x->count; j++)
            mt_add_lanes(sums + (size_t)(y->cells[i] * width + x->cells[j]) * MT_LANES,
                         y->weights[i] * x->weights[j], gradient, MT_F32, 0, count);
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

    const size_t first = image * (size_t)op->in[MT_ROI_BOXES].h;
    const size_t end = first + (size_t)((const int32_t *)call->in[MT_ROI_COUNTS])[image];
    for (size_t roi = first; roi < end; roi++) {
        roi_bins bins;
        weigh_bins(&bins, &op->roi, levels, ((const mt_box *)call->in[MT_ROI_BOXES])[roi]);
        for (int y = 0; y < op->roi.size; y++)
            for (int x = 0; x < op->roi.size; x++) {
                float gradient[MT_LANES];
                mt_load_lanes(gradient, call->in[MT_ROI_DY], dy.dtype,
                              mt_position(dy, roi, y, x) + channel, count);
                spread_bin(sums[bins.level], levels[bins.level].w, gradient, &bins.y[y], &bins.x[x],
                           count);
            }
    }

    for (int l = 0; l < level_count; l++)
        for (int cell = 0; cell < levels[l].h * levels[l].w; cell++)
            mt_store_lanes(call->out[l], dy.dtype, mt_position(levels[l], image, 0, cell) + channel,
                           sums[l] + (size_t)cell * MT_LANES, count);
}

MT_VECTORISED static void spread_runs(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    const size_t channels = (size_t)call->op->out[0].c, runs = mt_run_count(channels);
    void *room = (char *)call->workspace + mt_cpu_roi_align_grad_workspace(call->op, thread);
    for (size_t item = begin; item < end; item++) {
        const size_t channel = item % runs * MT_LANES;
        MT_ON_RUN(mt_run_length(channel, channels), spread_run, call, room, item / runs, channel);
    }
}

void mt_cpu_roi_align_grad(const mt_cpu_call *call)
{
    const mt_tensor finest = call->op->out[0];
    mt_cpu_parallel(call, (size_t)finest.n * mt_run_count((size_t)finest.c), spread_runs);
}
