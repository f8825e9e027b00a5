/* Batch norm with the statistics of the micro-batch.
 *
 * Both passes go through the map twice, in the order of memory: for two sums per channel, and to
 * write the result. The map is read as lines, each of one row or, with few channels, of as many as
 * fill a run. The lines are dealt to slices, whose number depends on the shape alone. A slice sums
 * a few lines at a time in floats, and those sums in doubles. */
#include "cpu/kernels.h"
#include "cpu/lanes.h"
#include "math/dense.h"

enum { MOST_SLICES = 64, BLOCK_LINES = 16, LEAST_BLOCKS = 4 };

/* The arrays of floats hold a number for each element of a line. */
typedef struct {
    size_t elements, width, lines, slices;
    float leak;                /* 1 for none */
    double *sums;              /* [slices][2][width]: of v and of v * (x - mean) */
    float *mean, *gain, *beta; /* the norm is (x - mean) * gain + beta */
    float *mean_dy, *slope;
} norm_plan;

static norm_plan sizes_of(const mt_op *op)
{
    const size_t channels = (size_t)op->out[0].c;
    norm_plan p = {.elements = mt_elements(op->out[0]),
                   .width = MT_LANES % channels == 0 ? MT_LANES : channels,
                   .leak = op->norm.leak != 0 ? op->norm.leak : 1};
    p.lines = (p.elements + p.width - 1) / p.width;
    p.slices = p.lines / BLOCK_LINES / LEAST_BLOCKS + 1;
    if (p.slices > MOST_SLICES) p.slices = MOST_SLICES;
    return p;
}

size_t mt_cpu_batch_norm_workspace(const mt_op *op, int threads)
{
    (void)threads;
    const norm_plan p = sizes_of(op);
    return p.width * (2 * p.slices * sizeof(double) + 5 * sizeof(float));
}

static norm_plan plan_of(const mt_cpu_call *call)
{
    norm_plan p = sizes_of(call->op);
    p.sums = call->workspace;
    p.mean = (float *)(p.sums + 2 * p.slices * p.width);
    p.gain = p.mean + p.width;
    p.beta = p.gain + p.width;
    p.mean_dy = p.beta + p.width;
    p.slope = p.mean_dy + p.width;
    return p;
}

/* Repeats the channels' numbers along a line. */
static void fill_line(float *line, const norm_plan *p, size_t channels)
{
    for (size_t i = channels; i < p->width; i++)
        line[i] = line[i - channels];
}

/* Loads x - mean and, in the backward pass, dy as it is before the leaky ReLU. */
MT_INLINE void load_terms(const mt_cpu_call *call, const norm_plan *p, mt_dtype dtype,
                          bool backward, size_t at, size_t column, float *restrict centred,
                          float *restrict dy, int count)
{
    const float *mean = p->mean + column, *gain = p->gain + column, *beta = p->beta + column;
    mt_load_lanes(centred, call->in[backward ? MT_NORM_GRAD_X : MT_NORM_X], dtype, at, count);
    for (int i = 0; i < count; i++)
        centred[i] -= mean[i];
    if (!backward) return;
    mt_load_lanes(dy, call->in[MT_NORM_GRAD_DY], dtype, at, count);
    for (int i = 0; i < count; i++)
        dy[i] *= mt_leaky_slope(centred[i] * gain[i] + beta[i], p->leak);
}

/* v is dy, or in the forward pass x - mean. */
MT_INLINE void sum_run(const mt_cpu_call *call, const norm_plan *p, mt_dtype dtype, bool backward,
                       double *totals, size_t first, size_t end, size_t column, int count)
{
    float sums[MT_LANES] = {0}, products[MT_LANES] = {0};
    for (size_t line = first; line < end; line++) {
        float centred[MT_LANES], dy[MT_LANES];
        load_terms(call, p, dtype, backward, line * p->width + column, column, centred, dy, count);
        for (int i = 0; i < count; i++) {
            const float v = backward ? dy[i] : centred[i];
            sums[i] += v;
            products[i] += v * centred[i];
        }
    }
    for (int i = 0; i < count; i++)
        (totals + column)[i] += sums[i];
    for (int i = 0; i < count; i++)
        (totals + p->width + column)[i] += products[i];
}

MT_INLINE void sum_slice(mt_dtype dtype, bool backward, const mt_cpu_call *call, const norm_plan *p,
                         size_t slice)
{
    double *totals = p->sums + 2 * slice * p->width;
    const size_t whole = p->elements / p->width, end = whole * (slice + 1) / p->slices;
    memset(totals, 0, 2 * p->width * sizeof *totals);
    for (size_t first = whole * slice / p->slices; first < end; first += BLOCK_LINES)
        for (size_t column = 0; column < p->width; column += MT_LANES)
            MT_ON_RUN(mt_run_length(column, p->width), sum_run, call, p, dtype, backward, totals,
                      first, end - first < BLOCK_LINES ? end : first + BLOCK_LINES, column);
    if (slice == 0 && whole < p->lines)
        sum_run(call, p, dtype, backward, totals, whole, p->lines, 0,
                (int)(p->elements % p->width));
}

MT_VECTORISED static void sum_slices(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    const norm_plan p = plan_of(call);
    const bool backward = call->op->kind != MT_OP_BATCH_NORM;
    for (size_t slice = begin; slice < end; slice++)
        MT_ON_TYPE_AND_PASS(call->op->out[0].dtype, backward, sum_slice, call, &p, slice);
}

/* Leaves each channel's two sums at the start of the first slice's. */
static void sum_channels(const mt_cpu_call *call, const norm_plan *p)
{
    const size_t channels = (size_t)call->op->out[0].c, length = 2 * p->width;
    mt_cpu_parallel(call, p->slices, sum_slices);
    for (size_t slice = 1; slice < p->slices; slice++)
        for (size_t i = 0; i < length; i++)
            p->sums[i] += p->sums[slice * length + i];
    for (size_t i = channels; i < p->width; i++) {
        p->sums[i % channels] += p->sums[i];
        p->sums[p->width + i % channels] += p->sums[p->width + i];
    }
}

MT_INLINE void write_run(const mt_cpu_call *call, const norm_plan *p, mt_dtype dtype, bool backward,
                         size_t at, size_t column, int count)
{
    const float *gain = p->gain + column, *beta = p->beta + column;
    float lanes[MT_LANES], dy[MT_LANES];
    load_terms(call, p, dtype, backward, at, column, lanes, dy, count);
    if (backward) {
        const float *mean_dy = p->mean_dy + column, *slope = p->slope + column;
        for (int i = 0; i < count; i++)
            lanes[i] = (dy[i] - mean_dy[i] - lanes[i] * slope[i]) * gain[i];
    } else {
        for (int i = 0; i < count; i++) {
            const float normed = lanes[i] * gain[i] + beta[i];
            lanes[i] = normed * mt_leaky_slope(normed, p->leak);
        }
        if (call->in[MT_NORM_ADDEND])
            mt_add_lanes(lanes, 1, call->in[MT_NORM_ADDEND], dtype, at, count);
        if (call->op->norm.relu)
            for (int i = 0; i < count; i++)
                lanes[i] = mt_at_least(lanes[i], 0);
    }
    mt_store_lanes(call->out[0], dtype, at, lanes, count);
}

MT_INLINE void write_range(mt_dtype dtype, bool backward, const mt_cpu_call *call,
                           const norm_plan *p, size_t begin, size_t end)
{
    for (size_t line = begin; line < end; line++) {
        const size_t first = line * p->width, left = p->elements - first;
        const size_t length = left < p->width ? left : p->width;
        for (size_t column = 0; column < length; column += MT_LANES)
            MT_ON_RUN(mt_run_length(column, length), write_run, call, p, dtype, backward,
                      first + column, column);
    }
}

MT_VECTORISED static void write_lines(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    const norm_plan p = plan_of(call);
    const bool backward = call->op->kind != MT_OP_BATCH_NORM;
    MT_ON_TYPE_AND_PASS(call->op->out[0].dtype, backward, write_range, call, &p, begin, end);
}

/* The mean of a few rows from all over the map. Measuring from there keeps the variance from
 * cancelling against a large mean. */
static void guess_means(const mt_cpu_call *call, const norm_plan *p)
{
    enum { SAMPLES = 8 };
    const mt_tensor x = call->op->in[MT_NORM_X];
    mt_fill_lanes(p->mean, 0, x.c);
    for (size_t i = 1; i <= SAMPLES; i++)
        mt_add_lanes(p->mean, 1.0F / SAMPLES, call->in[MT_NORM_X], x.dtype,
                     mt_rows(x) * i / (SAMPLES + 1) * (size_t)x.c, x.c);
    fill_line(p->mean, p, (size_t)x.c);
}

static void set_norm(const norm_plan *p, size_t channels, const float *mean,
                     const float *inverse_spread, const float *gamma, const float *beta)
{
    for (size_t i = 0; i < p->width; i++) {
        const size_t c = i % channels;
        p->mean[i] = mean[c];
        p->gain[i] = gamma[c] * inverse_spread[c];
        p->beta[i] = beta ? beta[c] : 0;
    }
}

void mt_cpu_batch_norm(const mt_cpu_call *call)
{
    const norm_plan p = plan_of(call);
    const size_t channels = (size_t)call->op->out[0].c;
    const double rows = (double)mt_rows(call->op->out[0]);
    float *mean = call->out[MT_NORM_OUT_MEAN], *variance = call->out[MT_NORM_OUT_VARIANCE];
    float *inverse_spread = call->out[MT_NORM_OUT_INVERSE_SPREAD];
    guess_means(call, &p);
    sum_channels(call, &p);
    for (size_t c = 0; c < channels; c++) {
        const double shift = p.sums[c] / rows, rest = p.sums[p.width + c] - p.sums[c] * shift;
        const double deviation = rest < 0 ? 0 : rest;
        mean[c] = (float)(p.mean[c] + shift);
        variance[c] = rows > 1 ? (float)(deviation / (rows - 1)) : 0;
        inverse_spread[c] = (float)(1 / sqrt(deviation / rows + call->op->norm.eps));
    }
    set_norm(&p, channels, mean, inverse_spread, call->in[MT_NORM_GAMMA], call->in[MT_NORM_BETA]);
    mt_cpu_parallel(call, p.lines, write_lines);
}

void mt_cpu_batch_norm_grad(const mt_cpu_call *call)
{
    const norm_plan p = plan_of(call);
    const size_t channels = (size_t)call->op->out[0].c;
    const double rows = (double)mt_rows(call->op->out[0]);
    const float *inverse_spread = call->in[MT_NORM_GRAD_INVERSE_SPREAD];
    set_norm(&p, channels, call->in[MT_NORM_GRAD_MEAN], inverse_spread,
             call->in[MT_NORM_GRAD_GAMMA], call->in[MT_NORM_GRAD_BETA]);
    sum_channels(call, &p);
    for (size_t c = 0; c < channels; c++) {
        const double dgamma = p.sums[p.width + c] * inverse_spread[c];
        ((float *)call->out[MT_NORM_GRAD_OUT_GAMMA])[c] = (float)dgamma;
        ((float *)call->out[MT_NORM_GRAD_OUT_BETA])[c] = (float)p.sums[c];
        p.mean_dy[c] = (float)(p.sums[c] / rows);
        p.slope[c] = (float)(dgamma * inverse_spread[c] / rows);
    }
    fill_line(p.mean_dy, &p, channels);
    fill_line(p.slope, &p, channels);
    mt_cpu_parallel(call, p.lines, write_lines);
}
