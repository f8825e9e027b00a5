#include "data/resize.h"

#include "base/memory.h"
#include "data/resize_rows.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static int at_least_one(double side)
{
    return side < 1 ? 1 : (int)side;
}

/* The order of the operations is the originals': it decides which way a size like 799.99 falls. */
mt_size mt_resized_size(mt_size original, int min_size, int max_size, mt_resize_kind kind)
{
    const double short_side = fmin(original.width, original.height);
    const double long_side = fmax(original.width, original.height);
    double new_short, new_long;
    if (kind == MT_RESIZE_BILINEAR) {
        const double scale = fmin(min_size / short_side, max_size / long_side);
        new_short = short_side * scale;
        new_long = long_side * scale;
    } else {
        const double unlimited = min_size / short_side * long_side;
        const double shrink = unlimited > max_size ? max_size / unlimited : 1;
        new_short = min_size * shrink + 0.5;
        new_long = unlimited * shrink + 0.5;
    }
    const int a = at_least_one(new_short), b = at_least_one(new_long);
    return original.width < original.height ? (mt_size){a, b} : (mt_size){b, a};
}

void mt_resizer_free(mt_resizer *resizer)
{
    free(resizer->memory);
    *resizer = (mt_resizer){0};
}

/* Divides the resizer's memory into `count` buffers of the given sizes. */
static mt_status carve(mt_resizer *resizer, size_t count, const size_t *bytes, void **buffers,
                       mt_error *err)
{
    enum { ALIGNMENT = 64 };
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += mt_round_up(bytes[i], ALIGNMENT);
    MT_TRY(mt_reserve(&resizer->memory, &resizer->capacity, total, 1, err));
    for (size_t i = 0, at = 0; i < count; at += mt_round_up(bytes[i++], ALIGNMENT))
        buffers[i] = resizer->memory + at;
    return MT_OK;
}

static int mirrored(int index, int count, bool flip)
{
    return flip ? count - 1 - index : index;
}

static const uint8_t *row_of(const mt_image *image, int y)
{
    return image->pixels + (size_t)y * (size_t)image->width * 3;
}

/* A row or column of `size` pixels, in which the picture starts at `start`. */
typedef struct {
    int size;
    float start, length;
} axis;

static axis axis_of(const mt_image *image, int index)
{
    const int size = index == 0 ? image->width : image->height;
    return (axis){size, image->before[index],
                  (float)size - image->before[index] - image->after[index]};
}

static void copy(const mt_image *image, const mt_transform *to, uint16_t *out, size_t stride)
{
    for (int y = 0; y < image->height; y++, out += stride) {
        const uint8_t *row = row_of(image, mirrored(y, image->height, to->flip_y));
        (to->flip_x ? mt_row_widen_reversed : mt_row_widen)(row, (size_t)image->width, out);
    }
}

/* Plain bilinear, as torch.nn.functional.interpolate without align_corners. */

typedef struct {
    int first, second;
    float weight; /* of the second */
} blend;

static blend blend_at(int index, axis from, int to)
{
    /* In float like PyTorch, whose rounding shows at large coordinates. */
    const float at = fmaxf(from.length / (float)to * ((float)index + 0.5F) - 0.5F + from.start, 0);
    const int first = (int)at < from.size ? (int)at : from.size - 1;
    return (blend){first, first + 1 < from.size ? first + 1 : first, fminf(at - (float)first, 1)};
}

static mt_status bilinear(mt_resizer *resizer, const mt_image *image, const mt_transform *to,
                          uint16_t *out, size_t stride, mt_error *err)
{
    const int width = to->size.width, height = to->size.height;
    const size_t values = (size_t)image->width * 3;
    const size_t bytes[] = {(size_t)width * sizeof(int32_t), (size_t)width * sizeof(float),
                            (values + 4) * sizeof(float)};
    void *buffers[MT_COUNT(bytes)];
    MT_TRY(carve(resizer, MT_COUNT(bytes), bytes, buffers, err));
    int32_t *offsets = buffers[0];
    float *weights = buffers[1], *row = buffers[2];

    for (int x = 0; x < width; x++) {
        const blend column = blend_at(mirrored(x, width, to->flip_x), axis_of(image, 0), width);
        offsets[x] = column.first * 3;
        weights[x] = column.weight;
    }
    row[values + 3] = 0;
    for (int y = 0; y < height; y++, out += stride) {
        const blend rows = blend_at(mirrored(y, height, to->flip_y), axis_of(image, 1), height);
        mt_row_blend_down(row_of(image, rows.first), row_of(image, rows.second), rows.weight,
                          values, row);
        memcpy(row + values, row + values - 3, 3 * sizeof *row); /* the last pixel's neighbour */
        mt_row_blend_across(row, offsets, weights, (size_t)width, out);
    }
    return MT_OK;
}

/* Pillow's BILINEAR: a triangle filter that widens as the image shrinks, in fixed point, across
 * and then down, rounded to 8 bits after each pass. */

static size_t most_taps(int from, int to)
{
    return (size_t)((from + to - 1) / to) * 2 + 1;
}

static double triangle(int source, double centre, double radius)
{
    return fmax(1 - fabs((source - centre + 0.5) * (1 / radius)), 0);
}

static mt_filter_span filter_at(int index, axis from, int to, int32_t *weights)
{
    const double scale = (double)from.length / to, radius = fmax(scale, 1);
    const double centre = from.start + (index + 0.5) * scale;
    const int first = (int)fmax(centre - radius + 0.5, 0);
    const int count = (int)fmin(centre + radius + 0.5, from.size) - first;
    double total = 0;
    for (int i = 0; i < count; i++)
        total += triangle(first + i, centre, radius);
    for (int i = 0; i < count; i++)
        weights[i] =
            (int32_t)round(triangle(first + i, centre, radius) / total * (1 << MT_FILTER_BITS));
    return (mt_filter_span){first, count};
}

static mt_status antialias(mt_resizer *resizer, const mt_image *image, const mt_transform *to,
                           uint16_t *out, size_t stride, mt_error *err)
{
    const int width = to->size.width, height = to->size.height;
    const size_t taps = most_taps(image->width, width), values = (size_t)width * 3;
    const size_t bytes[] = {
        (size_t)width * sizeof(mt_filter_span), (size_t)width * taps * sizeof(int32_t),
        most_taps(image->height, height) * sizeof(int32_t), values * (size_t)image->height};
    void *buffers[MT_COUNT(bytes)];
    MT_TRY(carve(resizer, MT_COUNT(bytes), bytes, buffers, err));
    mt_filter_span *columns = buffers[0];
    int32_t *column_weights = buffers[1], *row_weights = buffers[2];
    uint8_t *narrowed = buffers[3];

    for (int x = 0; x < width; x++)
        columns[x] = filter_at(mirrored(x, width, to->flip_x), axis_of(image, 0), width,
                               column_weights + (size_t)x * taps);
    for (int y = 0; y < image->height; y++)
        mt_row_filter_across(row_of(image, y), columns, column_weights, taps, (size_t)width,
                             narrowed + (size_t)y * values);
    for (int y = 0; y < height; y++, out += stride) {
        const mt_filter_span rows =
            filter_at(mirrored(y, height, to->flip_y), axis_of(image, 1), height, row_weights);
        mt_row_filter_down(narrowed + (size_t)rows.first * values, rows.count, row_weights, values,
                           out);
    }
    return MT_OK;
}

mt_status mt_resize(mt_resizer *resizer, const mt_image *image, const mt_transform *transform,
                    uint16_t *out, size_t stride, mt_error *err)
{
    if (transform->size.width == image->width && transform->size.height == image->height) {
        copy(image, transform, out, stride);
        return MT_OK;
    }
    return transform->kind == MT_RESIZE_BILINEAR
               ? bilinear(resizer, image, transform, out, stride, err)
               : antialias(resizer, image, transform, out, stride, err);
}
