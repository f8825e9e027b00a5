/* At each of 36 points, a pass is one matrix product between two of these:
 *   inputs   tiles x input channels
 *   filters  input channels x output channels; their gradient is the other way round
 *   outputs  tiles x output channels
 * They are made for a block of tiles and a chunk of output channels at a time, to stay in cache.
 * The data gradient is a forward pass over dy, with the filter transposed and its taps reversed. */
#include "cpu/simd/winograd.h"

#include "base/memory.h"
#include "cpu/lanes.h"
#include "cpu/simd/strip.h"
#include "cpu/simd/winograd_transforms.h"

#include <string.h>

enum { MOST_TILES = 144, CHUNK = 64, CHANNEL_UNIT = 32, FEWEST_TILES = 12 };

/* 36 matrices, cut into panels or (with a panel step of PANEL) into plain rows. */
typedef struct {
    float *start;
    size_t point_step, panel_step, row_step;
} planes;

typedef struct {
    mt_cpu_call call; /* first, so that a thread finds the job from it */
    mt_op_kind kind;
    mt_tensor in, out;
    int tiles_down, tiles_across, all_tiles, block_size;
    planes inputs, filters, outputs;
    size_t chunk_step; /* between the filters of two chunks; 0 if a single block uses them up */
    int first_tile, tiles, first_channel, channels; /* the block and the chunk in hand */
} job;

static job job_of(const mt_op *op)
{
    job j = {.kind = op->kind, .in = op->in[0], .out = op->out[0]};
    if (op->kind == MT_OP_CONV_FILTER_GRAD) {
        j.in = op->in[MT_FILTER_GRAD_X];
        j.out = op->in[MT_FILTER_GRAD_DY];
    }
    j.tiles_down = parts_of(j.out.h, TILE);
    j.tiles_across = parts_of(j.out.w, TILE);
    j.all_tiles = j.out.n * j.tiles_down * j.tiles_across;
    j.block_size = even_part(j.all_tiles, MOST_TILES, STRIP);
    return j;
}

bool mt_winograd_suits(const mt_op *op)
{
    const mt_tensor filter = mt_conv_operands_of(op).filter;
    if (filter.h != TAPS || filter.w != TAPS || op->conv.stride != 1 || op->conv.pad != 1 ||
        filter.n % CHANNEL_UNIT != 0 || filter.c % CHANNEL_UNIT != 0)
        return false;
    const job j = job_of(op);
    /* Few tiles do not repay the filter's transform, nor half-empty ones their own. */
    return j.all_tiles >= FEWEST_TILES && 2 * mt_rows(j.out) > (size_t)j.all_tiles * TILE * TILE;
}

/* An odd number of cache lines between planes, and between panels, spreads them over the cache. */
static size_t spread(size_t floats)
{
    return mt_round_up(floats, 2 * (size_t)CACHE_LINE) + CACHE_LINE;
}

static planes in_rows(int rows, int columns)
{
    return (planes){NULL, spread((size_t)rows * (size_t)columns), PANEL, (size_t)columns};
}

static planes in_panels(int rows, int columns)
{
    const size_t panel = spread((size_t)rows * PANEL);
    return (planes){NULL, spread((size_t)columns / PANEL * panel), panel, PANEL};
}

/* Returns the floats that the three take together. */
static size_t lay_out(job *j)
{
    const int chunk = mt_min_int(CHUNK, j->out.c);
    if (j->kind == MT_OP_CONV_FILTER_GRAD) {
        j->inputs = in_panels(j->block_size, j->in.c);
        j->outputs = in_panels(j->block_size, chunk);
        j->filters = in_rows(chunk, j->in.c);
    } else {
        j->inputs = in_rows(j->block_size, j->in.c);
        j->outputs = in_rows(j->block_size, chunk);
        j->filters = in_panels(j->in.c, chunk);
    }
    j->chunk_step = j->all_tiles > j->block_size ? POINTS * j->filters.point_step : 0;
    return POINTS * (j->inputs.point_step + j->outputs.point_step + j->filters.point_step) +
           (size_t)(parts_of(j->out.c, CHUNK) - 1) * j->chunk_step;
}

size_t mt_winograd_workspace(const mt_op *op)
{
    job j = job_of(op);
    return lay_out(&j) * sizeof(float);
}

MT_INLINE float *cell(planes p, size_t point, int row, int column)
{
    return p.start + point * p.point_step + (size_t)row * p.row_step +
           (size_t)column / PANEL * p.panel_step + (size_t)column % PANEL;
}

MT_INLINE square points_at(planes p, int row, int column)
{
    return (square){cell(p, 0, row, column), SIDE * p.point_step, p.point_step};
}

/* The same, and starts to fetch what lies two runs on in each plane: 36 streams are
 * more than a processor follows by itself. */
MT_INLINE square points_fetching(planes p, int row, int column)
{
    const square points = points_at(p, row, column);
    const size_t ahead = 2 * (size_t)PANEL;
    for (size_t point = 0; point < POINTS; point++)
        for (size_t at = 0; at < PANEL; at += CACHE_LINE)
            __builtin_prefetch(points.start + point * p.point_step + ahead + at, 0, 2);
    return points;
}

typedef struct {
    size_t image;
    int y, x;
} corner;

/* Of the outputs of the block's tile. */
MT_INLINE corner corner_of(const job *j, size_t tile)
{
    const int number = j->first_tile + (int)tile, line = number / j->tiles_across;
    return (corner){(size_t)(line / j->tiles_down), line % j->tiles_down * TILE,
                    number % j->tiles_across * TILE};
}

/* The square of the map at this corner: where it lies, or a copy if it reaches past the map or
 * is in bf16. */
MT_INLINE square square_on(const void *data, mt_tensor map, corner at, int side, int channel,
                           float room[SIDE][SIDE][PANEL])
{
    if (map.dtype == MT_F32 && at.y >= 0 && at.x >= 0 && at.y + side <= map.h &&
        at.x + side <= map.w)
        return (square){(float *)data + mt_position(map, at.image, at.y, at.x) + channel,
                        mt_position(map, 0, 1, 0), (size_t)map.c};
    for (int y = at.y; y < at.y + side; y++)
        for (int x = at.x; x < at.x + side; x++) {
            const bool on_map = y >= 0 && x >= 0 && y < map.h && x < map.w;
            for (int i = 0; i < PANEL; i += WIDTH)
                store(&room[y - at.y][x - at.x][i],
                      on_map
                          ? load_as(map.dtype, data, mt_position(map, at.image, y, x) + channel + i)
                          : (vector){0});
        }
    return (square){room[0][0], (size_t)SIDE * PANEL, PANEL};
}

MT_INLINE void fetch_run(mt_dtype dtype, const void *data, size_t at)
{
    if (dtype == MT_BF16)
        __builtin_prefetch((const uint16_t *)data + at, 0, 2);
    else
        for (int i = 0; i < PANEL; i += CACHE_LINE)
            __builtin_prefetch((const float *)data + at + i, 0, 2);
}

/* Starts to fetch a run of channels from each place of a tile that is on the map. */
MT_INLINE void fetch_tile(const void *data, mt_tensor map, corner at, int down, int channel)
{
    for (int y = mt_max_int(at.y, 0); y < mt_min_int(at.y + down, map.h); y++)
        for (int x = at.x; x < mt_min_int(at.x + TILE, map.w); x++)
            fetch_run(map.dtype, data, mt_position(map, at.image, y, x) + channel);
}

/* Over the block's tiles. */
static void transform_inputs(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    const job *j = (const job *)call;
    const void *x = call->in[j->kind == MT_OP_CONV_FILTER_GRAD ? MT_FILTER_GRAD_X : 0];
    _Alignas(64) float room[SIDE][SIDE][PANEL];
    for (size_t tile = begin; tile < end; tile++) {
        const corner out = corner_of(j, tile), at = {out.image, out.y - 1, out.x - 1};
        for (int c = 0; c < j->in.c; c += PANEL) {
            fetch_tile(x, j->in, (corner){at.image, at.y, at.x + SIDE}, SIDE, c);
            transform_square(inputs_to_points, points_fetching(j->inputs, (int)tile, c), SIDE,
                             square_on(x, j->in, at, SIDE, c, room), SIDE);
        }
    }
}

/* Over the block's tiles. */
static void transform_output_grads(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    const job *j = (const job *)call;
    const void *dy = call->in[MT_FILTER_GRAD_DY];
    _Alignas(64) float room[SIDE][SIDE][PANEL];
    for (size_t tile = begin; tile < end; tile++) {
        const corner at = corner_of(j, tile);
        for (int c = 0; c < j->channels; c += PANEL) {
            const int channel = j->first_channel + c;
            fetch_tile(dy, j->out, (corner){at.image, at.y, at.x + TILE}, TILE, channel);
            transform_square(outputs_to_points, points_fetching(j->outputs, (int)tile, c), SIDE,
                             square_on(dy, j->out, at, TILE, channel, room), TILE);
        }
    }
}

/* A panel whose columns are a unit of channels from each of PANEL rows of the filter. */
MT_INLINE void panel_of_filter(float *panel, mt_dtype dtype, const void *filter, size_t at,
                               size_t row)
{
    if (dtype == MT_F32) {
        mt_panel_from_columns(panel, (const float *)filter + at, row, PANEL, CHANNEL_UNIT);
        return;
    }
    _Alignas(64) float widened[PANEL][CHANNEL_UNIT];
    for (size_t k = 0; k < PANEL; k++)
        for (size_t i = 0; i < CHANNEL_UNIT; i += WIDTH)
            store(&widened[k][i], load_as(dtype, filter, at + k * row + i));
    mt_panel_from_columns(panel, widened[0], CHANNEL_UNIT, PANEL, CHANNEL_UNIT);
}

/* Over units of input channels. */
static void transform_filters(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    const job *j = (const job *)call;
    const size_t channels = (size_t)j->in.c, row = (size_t)TAPS * TAPS * channels;
    _Alignas(64) float taps[TAPS * TAPS][CHANNEL_UNIT][PANEL];
    for (int k = 0; k < j->channels; k += PANEL)
        for (size_t first = begin * CHANNEL_UNIT; first < end * CHANNEL_UNIT;
             first += CHANNEL_UNIT) {
            const size_t at = (size_t)(j->first_channel + k) * row + first;
            for (size_t tap = 0; tap < (size_t)TAPS * TAPS; tap++)
                panel_of_filter(taps[tap][0], j->in.dtype, call->in[MT_CONV_FILTER],
                                at + tap * channels, row);
            const size_t step = (size_t)CHANNEL_UNIT * PANEL;
            for (int c = 0; c < CHANNEL_UNIT; c++)
                transform_square(taps_to_points, points_fetching(j->filters, (int)first + c, k),
                                 SIDE, (square){taps[0][c], TAPS * step, step}, TAPS);
        }
}

/* Over units of input channels, which here are the filter's rows. */
static void transform_reversed_filters(const mt_cpu_call *call, size_t begin, size_t end,
                                       int thread)
{
    (void)thread;
    enum { LAST = TAPS * TAPS - 1, AHEAD = 2 };
    const job *j = (const job *)call;
    const size_t channels = (size_t)j->out.c, row = (LAST + 1) * channels;
    const void *filter = call->in[MT_DATA_GRAD_FILTER];
    _Alignas(64) float taps[LAST + 1][PANEL];
    for (size_t k = begin * CHANNEL_UNIT; k < end * CHANNEL_UNIT; k++)
        for (int c = 0; c < j->channels; c += PANEL) {
            const size_t ahead = k + AHEAD < (size_t)j->in.c ? AHEAD * row : 0;
            for (size_t tap = 0; tap <= LAST; tap++) {
                const size_t run = k * row + tap * channels + (size_t)(j->first_channel + c);
                fetch_run(j->in.dtype, filter, run + ahead);
                for (size_t at = 0; at < PANEL; at += WIDTH)
                    store(&taps[LAST - tap][at], load_as(j->in.dtype, filter, run + at));
            }
            transform_square(taps_to_points, points_fetching(j->filters, (int)k, c), SIDE,
                             (square){taps[0], (size_t)TAPS * PANEL, PANEL}, TAPS);
        }
}

/* Over the chunk's channels, which are the filter's rows. */
static void finish_filter_grads(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    const job *j = (const job *)call;
    const size_t channels = (size_t)j->in.c;
    for (size_t k = begin; k < end; k++) {
        float *row = (float *)call->out[MT_FILTER_GRAD_OUT_FILTER] +
                     ((size_t)j->first_channel + k) * TAPS * TAPS * channels;
        for (int c = 0; c < j->in.c; c += PANEL)
            transform_square(points_to_taps, (square){row + c, TAPS * channels, channels}, TAPS,
                             points_fetching(j->filters, (int)k, c), SIDE);
    }
}

/* Over the block's tiles. */
static void finish_outputs(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    const job *j = (const job *)call;
    const bool forward = j->kind == MT_OP_CONV, relu = forward && call->op->conv.relu;
    const float *bias = forward ? call->in[MT_CONV_BIAS] : NULL;
    const void *addend = call->in[forward ? MT_CONV_ADDEND : MT_DATA_GRAD_ADDEND];
    const mt_tensor map = j->out;
    void *out = call->out[0];
    _Alignas(64) float sums[TILE][TILE][PANEL];
    for (size_t tile = begin; tile < end; tile++) {
        const corner at = corner_of(j, tile), next = {at.image, at.y, at.x + TILE};
        const int down = mt_min_int(TILE, map.h - at.y), across = mt_min_int(TILE, map.w - at.x);
        for (int c = 0; c < j->channels; c += PANEL) {
            const int channel = j->first_channel + c;
            fetch_tile(out, map, next, TILE, channel);
            if (addend && addend != out) fetch_tile(addend, map, next, TILE, channel);
            transform_square(points_to_outputs, (square){sums[0][0], (size_t)TILE * PANEL, PANEL},
                             TILE, points_fetching(j->outputs, (int)tile, c), SIDE);
            for (int y = 0; y < down; y++)
                for (int x = 0; x < across; x++)
                    for (int i = 0; i < PANEL; i += WIDTH) {
                        const size_t to =
                            mt_position(map, at.image, at.y + y, at.x + x) + (size_t)(channel + i);
                        vector sum = load(&sums[y][x][i]);
                        if (bias) sum += load(bias + channel + i);
                        if (addend) sum += load_as(map.dtype, addend, to);
                        store_as(map.dtype, out, to, relu ? rectify(sum) : sum);
                    }
        }
    }
}

/* c = a * b at one point, or with `transposed`, a' * b. The next point's b is fetched meanwhile. */
MT_INLINE void multiply_point(size_t point, planes c, planes a, bool transposed, planes b, int rows,
                              mt_strip s, bool adds)
{
    enum { SPANS = STRIP / 2 }; /* for each of a and b */
    const int spans = parts_of(rows, STRIP) * SPANS;
    const int a_span = (int)a.point_step / spans, b_span = (int)b.point_step / spans;
    s.a_step = transposed ? a.row_step : 1;
    s.b = cell(b, point, 0, 0);
    s.panel_step = b.panel_step;
    for (int first = 0; first < rows; first += STRIP) {
        s.rows = mt_min_int(STRIP, rows - first);
        for (int i = 0; i < STRIP; i++) {
            const int row = first + (i < s.rows ? i : 0);
            s.a[i] = transposed ? cell(a, point, 0, row) : cell(a, point, row, 0);
            s.c[i] = cell(c, point, row, 0);
            s.addend[i] = adds ? s.c[i] : NULL;
        }
        for (int i = 0; i < SPANS && point + 1 < POINTS; i++) {
            const ptrdiff_t span = first / STRIP * SPANS + i;
            s.soon[i] = (mt_span){cell(a, point + 1, 0, 0) + span * a_span, a_span};
            s.soon[SPANS + i] = (mt_span){cell(b, point + 1, 0, 0) + span * b_span, b_span};
        }
        mt_strip_multiply(&s);
    }
}

/* Over points. */
static void multiply(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    const job *j = (const job *)call;
    for (size_t point = begin; point < end; point++)
        if (j->kind == MT_OP_CONV_FILTER_GRAD)
            multiply_point(point, j->filters, j->outputs, true, j->inputs, j->channels,
                           (mt_strip){.columns = j->in.c, .depth = j->tiles}, j->first_tile > 0);
        else
            multiply_point(point, j->outputs, j->inputs, false, j->filters, j->tiles,
                           (mt_strip){.columns = j->channels, .depth = j->in.c}, false);
}

static void run_chunk(const job *j)
{
    if (j->kind == MT_OP_CONV_FILTER_GRAD) {
        mt_cpu_parallel(&j->call, (size_t)j->tiles, transform_output_grads);
        mt_cpu_parallel(&j->call, POINTS, multiply);
        if (j->first_tile + j->tiles == j->all_tiles)
            mt_cpu_parallel(&j->call, (size_t)j->channels, finish_filter_grads);
        return;
    }
    if (j->first_tile == 0)
        mt_cpu_parallel(&j->call, (size_t)j->in.c / CHANNEL_UNIT,
                        j->kind == MT_OP_CONV ? transform_filters : transform_reversed_filters);
    mt_cpu_parallel(&j->call, POINTS, multiply);
    mt_cpu_parallel(&j->call, (size_t)j->tiles, finish_outputs);
}

void mt_winograd_run(const mt_cpu_call *call)
{
    job j = job_of(call->op);
    j.call = *call;
    lay_out(&j);
    j.inputs.start = call->workspace;
    j.outputs.start = j.inputs.start + POINTS * j.inputs.point_step;
    float *filters = j.outputs.start + POINTS * j.outputs.point_step;
    for (j.first_tile = 0; j.first_tile < j.all_tiles; j.first_tile += j.block_size) {
        j.tiles = mt_min_int(j.block_size, j.all_tiles - j.first_tile);
        mt_cpu_parallel(&j.call, (size_t)j.tiles, transform_inputs);
        for (j.first_channel = 0; j.first_channel < j.out.c; j.first_channel += CHUNK) {
            j.channels = mt_min_int(CHUNK, j.out.c - j.first_channel);
            j.filters.start = filters + (size_t)(j.first_channel / CHUNK) * j.chunk_step;
            run_chunk(&j);
        }
    }
}
