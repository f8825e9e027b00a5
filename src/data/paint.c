/* The loops are kept simple and free of branches, so that the compiler makes vector code of them.
 */
#include "data/paint.h"

#include "math/vectorised.h"

#include <math.h>
#include <string.h>

enum { RUN = 128 }; /* pixels */

void mt_paint_grey(mt_size frame, uint16_t grey, uint16_t *out, size_t stride)
{
    const size_t values = (size_t)frame.width * 3;
    for (size_t i = 0; i < values; i++)
        out[i] = grey;
    for (size_t y = 1; y < (size_t)frame.height; y++)
        memcpy(out + y * stride, out, values * sizeof *out);
}

/* Pixels of a row, from `first` to before `end`. */
typedef struct {
    double first, end;
} stretch;

/* What a row of an affine map gives for the centre of the first pixel in row `y`. */
static double at_row_start(const double map[3], int y)
{
    return map[0] * 0.5 + map[1] * (y + 0.5) + map[2];
}

/* Keeps the pixels that `map` takes to low <= value < high. Tiles that share an edge work it out
 * from the same numbers, so no pixel falls between them. */
static stretch narrowed(stretch pixels, const double map[3], int y, double low, double high)
{
    const double start = at_row_start(map, y), step = map[0];
    if (step == 0) return start >= low && start < high ? pixels : (stretch){0, 0};
    const double from = (low - start) / step, to = (high - start) / step;
    return (stretch){fmax(pixels.first, step > 0 ? ceil(from) : floor(to) + 1),
                     fmin(pixels.end, step > 0 ? ceil(to) : floor(from) + 1)};
}

/* Where a run of pixels reads an image along one axis, with 0 at the first pixel's centre. */
typedef struct {
    float start, step;
} track;

MT_INLINE float mixed(float a, float b, float weight)
{
    return a + weight * (b - a);
}

MT_INLINE float channel_of(uint32_t pixel, int channel)
{
    return (float)(int32_t)(pixel >> 8 * channel & 0xff);
}

/* A pixel is read as four bytes, the last of no use; an image has a spare byte for that. */
MT_VECTORISED static void blend_run(const mt_image *image, track across, track down, int count,
                                    uint16_t *restrict out)
{
    const int last_x = image->width - 1, last_y = image->height - 1, row = image->width * 3;
    int32_t offsets[RUN], right[RUN], below[RUN];
    float x_weights[RUN], y_weights[RUN];
    for (int i = 0; i < count; i++) {
        const float x = mt_at_least(across.start + across.step * (float)i, 0);
        const float y = mt_at_least(down.start + down.step * (float)i, 0);
        const int column = mt_min_int((int)x, last_x), line = mt_min_int((int)y, last_y);
        offsets[i] = line * row + column * 3;
        right[i] = column < last_x ? 3 : 0;
        below[i] = line < last_y ? row : 0;
        x_weights[i] = x - (float)column;
        y_weights[i] = y - (float)line;
    }

    uint32_t corners[4][RUN];
    const uint8_t *pixels = image->pixels;
    for (int i = 0; i < count; i++) {
        const uint8_t *at = pixels + offsets[i];
        memcpy(&corners[0][i], at, sizeof(uint32_t));
        memcpy(&corners[1][i], at + right[i], sizeof(uint32_t));
        memcpy(&corners[2][i], at + below[i], sizeof(uint32_t));
        memcpy(&corners[3][i], at + below[i] + right[i], sizeof(uint32_t));
    }

    for (int i = 0; i < count; i++)
#pragma GCC unroll 3
        for (int c = 0; c < 3; c++) {
            const float upper =
                mixed(channel_of(corners[0][i], c), channel_of(corners[1][i], c), x_weights[i]);
            const float lower =
                mixed(channel_of(corners[2][i], c), channel_of(corners[3][i], c), x_weights[i]);
            out[3 * i + c] =
                (uint16_t)(int32_t)(mixed(upper, lower, y_weights[i]) * MT_PIXEL_ONE + 0.5F);
        }
}

static track track_from(const double map[3], int x, int y, float before)
{
    return (track){(float)(at_row_start(map, y) + map[0] * x + before - 0.5), (float)map[0]};
}

void mt_paint_tile(const mt_collage *collage, const mt_tile *tile, const mt_image *image,
                   uint16_t *out, size_t stride)
{
    const mt_affine *to_canvas = &collage->to_canvas;
    const mt_affine to_image = mt_collage_to_image(
        collage, tile, (double)image->width - image->before[0] - image->after[0],
        (double)image->height - image->before[1] - image->after[1]);
    for (int y = 0; y < collage->frame.height; y++, out += stride) {
        stretch pixels = {0, collage->frame.width};
        pixels = narrowed(pixels, to_canvas->m[0], y, tile->place.x1, tile->place.x2);
        pixels = narrowed(pixels, to_canvas->m[1], y, tile->place.y1, tile->place.y2);
        if (pixels.first >= pixels.end) continue;
        for (int x = (int)pixels.first, end = (int)pixels.end; x < end; x += RUN)
            blend_run(image, track_from(to_image.m[0], x, y, image->before[0]),
                      track_from(to_image.m[1], x, y, image->before[1]), mt_min_int(end - x, RUN),
                      out + (size_t)x * 3);
    }
}

/* Hues are in sixths of the circle. */
MT_INLINE float wrapped(float hue)
{
    return hue >= 6 ? hue - 6 : hue;
}

/* `lead` is 5 for red, 3 for green and 1 for blue. */
MT_INLINE uint16_t channel_from(float hue, float chroma, float value, float lead)
{
    const float at = wrapped(hue + lead);
    const float share = mt_at_most(mt_at_least(mt_at_most(at, 4 - at), 0), 1);
    return (uint16_t)(int32_t)(value - chroma * share + 0.5F);
}

MT_VECTORISED static void recolour_row(uint16_t *pixels, size_t width, mt_colour_gains gains)
{
    for (size_t x = 0; x < width; x++) {
        uint16_t *rgb = pixels + 3 * x;
        const float r = rgb[0], g = rgb[1], b = rgb[2];
        const float top = mt_at_least(mt_at_least(r, g), b);
        const float range = top - mt_at_most(mt_at_most(r, g), b);
        const float lean = top == r ? g - b : top == g ? b - r : r - g;
        const float primary = top == r ? (g < b ? 6.0F : 0.0F) : top == g ? 2.0F : 4.0F;

        const float hue = wrapped((primary + lean / mt_at_least(range, 1)) * gains.hue);
        const float value = mt_at_most(top * gains.value, MT_PIXEL_WHITE);
        const float chroma = value * mt_at_most(range / mt_at_least(top, 1) * gains.saturation, 1);
        rgb[0] = channel_from(hue, chroma, value, 5);
        rgb[1] = channel_from(hue, chroma, value, 3);
        rgb[2] = channel_from(hue, chroma, value, 1);
    }
}

void mt_paint_colours(mt_size frame, mt_colour_gains gains, uint16_t *out, size_t stride)
{
    for (size_t y = 0; y < (size_t)frame.height; y++)
        recolour_row(out + y * stride, (size_t)frame.width, gains);
}
