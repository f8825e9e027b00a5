/* Both rules sample the square bilinearly with zeros around it, and differ in where. Those places
 * are worked out in single precision, in the order that PyTorch does. */
#include "eval/paste.h"

#include "base/memory.h"

#include <math.h>
#include <stdlib.h>

/* Between cell `low` and the next. Cells count from 1; 0 and side + 1 are the zeros. */
typedef struct {
    int low;
    float share; /* of the next */
} tap;

/* One axis of the box, and the pixels from `first` to `end` that it may reach. */
typedef struct {
    const mt_paste_options *options;
    float low, high;
    int first, end;
} span;

static int clamp_pixel(float pixel, int size)
{
    return pixel <= 0 ? 0 : pixel < (float)size ? (int)pixel : size;
}

static span span_of(const mt_paste_options *options, float low, float high, int size)
{
    if (!isfinite(high - low)) return (span){.options = options};
    if (options->rule == MT_PASTE_PIXEL_CENTRES)
        return (span){options, low, high, clamp_pixel(floorf(low) - 1, size),
                      high > low ? clamp_pixel(ceilf(high) + 1, size) : 0};
    /* The box grows to hold the zeros, and includes both of its ends. */
    const float growth = (float)((options->side + 2.0) / options->side);
    const float half = (high - low) * 0.5f * growth, centre = (high + low) * 0.5f;
    low = truncf(centre - half);
    high = truncf(centre + half) + 1;
    return (span){options, low, high, clamp_pixel(low, size), clamp_pixel(high, size)};
}

static tap tap_at(const span *s, int pixel)
{
    const int side = s->options->side;
    const float offset = (float)pixel + 0.5f - s->low, length = s->high - s->low;
    float place;
    int shift = 0;
    if (s->options->rule == MT_PASTE_PIXEL_CENTRES) {
        const float from_centre = offset / length * 2 - 1;
        place = (from_centre + 1) * ((float)side / 2) - 0.5f;
        shift = 1;
    } else {
        place = (float)(side + 2) / length * offset - 0.5f;
    }
    const float cell = floorf(place);
    if (!(cell >= (float)-shift && cell <= (float)(side - shift))) return (tap){0, 0};
    return (tap){(int)cell + shift, place - cell};
}

static float mix(float low, float high, float share)
{
    return low * (1 - share) + high * share;
}

/* Fills cells 1 to side of `column`. */
static void sample_column(const float *probabilities, int side, tap across, float *column)
{
    for (int y = 0; y < side; y++) {
        const float *row = probabilities + (size_t)y * (size_t)side;
        column[y + 1] = mix(across.low > 0 ? row[across.low - 1] : 0,
                            across.low < side ? row[across.low] : 0, across.share);
    }
}

static mt_status paste(const float *probabilities, const span *xs, const span *ys, tap *rows,
                       float *column, mt_rle *mask, mt_error *err)
{
    const mt_paste_options *options = xs->options;
    const int height = ys->end - ys->first;
    /* Detectron2 takes a pixel that is at the threshold, and torchvision's users do not. */
    const float least = options->rule == MT_PASTE_PIXEL_CENTRES
                            ? options->threshold
                            : nextafterf(options->threshold, INFINITY);
    for (int y = 0; y < height; y++)
        rows[y] = tap_at(ys, ys->first + y);
    for (int x = xs->first; x < xs->end; x++) {
        const uint32_t top = (uint32_t)x * (uint32_t)options->height + (uint32_t)ys->first;
        sample_column(probabilities, options->side, tap_at(xs, x), column);
        for (int y = 0; y < height; y++) {
            const int start = y;
            while (y < height &&
                   mix(column[rows[y].low], column[rows[y].low + 1], rows[y].share) >= least)
                y++;
            if (y > start) MT_TRY(mt_rle_add(mask, top + (uint32_t)start, top + (uint32_t)y, err));
        }
    }
    return mt_rle_end(mask, err);
}

mt_status mt_paste_mask(const float *probabilities, mt_box box, const mt_paste_options *options,
                        mt_rle *mask, mt_error *err)
{
    MT_TRY(mt_rle_begin(mask, options->width, options->height, err));
    const span xs = span_of(options, box.x1, box.x2, options->width);
    const span ys = span_of(options, box.y1, box.y2, options->height);
    if (xs.first >= xs.end || ys.first >= ys.end) return mt_rle_end(mask, err);
    tap *rows = mt_alloc((size_t)(ys.end - ys.first), sizeof *rows, err);
    float *column = mt_alloc((size_t)options->side + 2, sizeof *column, err);
    const mt_status status =
        rows && column ? paste(probabilities, &xs, &ys, rows, column, mask, err) : MT_ERR_MEMORY;
    free(column);
    free(rows);
    return status;
}
