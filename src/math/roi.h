/* roi.h: where RoIAlign and RoI pooling look (in torchvision's order of operations). */
#ifndef MT_MATH_ROI_H
#define MT_MATH_ROI_H

#include "math/boxes.h"

/* The least side of a box on the second map; it doubles for each further one. */
MT_INLINE float mt_roi_second_level_side(int finest_stride)
{
    return 28.0F * (float)finest_stride * 0.9999993F; /* torchvision's 1e-6 of slack */
}

/* The map, counted from the finest, that a box is pooled from: a box of 224 pixels takes the map
 * of stride 16 (Lin et al. 2017, equation 1). Compares instead of taking a logarithm, which
 * processors round differently. */
MT_INLINE int mt_roi_level(mt_box box, int finest_stride, int levels)
{
    const float side = sqrtf(mt_box_area(box));
    float next_side = mt_roi_second_level_side(finest_stride);
    int level = 0;
    for (; level + 1 < levels && side >= next_side; level++)
        next_side *= 2;
    return level;
}

MT_INLINE mt_box mt_box_in_cells(mt_box box, int stride)
{
    const float scale = 1 / (float)stride;
    const mt_box cells = {box.x1 * scale, box.y1 * scale, box.x2 * scale, box.y2 * scale};
    return cells;
}

enum { MT_ADAPTIVE_SAMPLES = 0 };

/* A box's bins along one axis, in the cells of a map that has `cells` of them. */
typedef struct {
    float begin, bin_size;
    int samples, cells;
} mt_roi_axis;

/* `begin` and `end` are the box's edges in pixels, divided by the map's stride. */
MT_INLINE mt_roi_axis mt_roi_axis_of(float begin, float end, int cells, int bins, int samples,
                                     bool aligned)
{
    const float most_samples = 4096; /* a bin as long as the largest image, at stride 4 */
    const float shift = aligned ? 0.5F : 0, length = (end - shift) - (begin - shift);
    mt_roi_axis axis = {begin - shift, mt_at_least(length, aligned ? 0 : 1) / (float)bins, samples,
                        cells};
    if (samples == MT_ADAPTIVE_SAMPLES && axis.bin_size > 0)
        axis.samples = (int)ceilf(mt_at_most(axis.bin_size, most_samples));
    return axis;
}

/* One sample along one axis: two neighbouring cells, and their weights in the mean of the bin. */
typedef struct {
    int low, high;
    float low_weight, high_weight;
} mt_roi_tap;

MT_INLINE mt_roi_tap mt_roi_tap_at(mt_roi_axis axis, int bin, int sample)
{
    const float samples = (float)axis.samples;
    float at =
        axis.begin + (float)bin * axis.bin_size + ((float)sample + 0.5F) * axis.bin_size / samples;
    mt_roi_tap tap = {0, 0, 0, 0};
    if (!(at >= -1 && at <= (float)axis.cells)) return tap;

    at = mt_at_most(mt_at_least(at, 0), (float)(axis.cells - 1));
    tap.low = (int)at;
    tap.high = mt_min_int(tap.low + 1, axis.cells - 1);
    tap.high_weight = (at - (float)tap.low) / samples;
    tap.low_weight = (1 - (at - (float)tap.low)) / samples;
    return tap;
}

typedef struct {
    int begin, end;
} mt_cell_range;

MT_INLINE mt_cell_range mt_cells_within(int begin, int end, int cells)
{
    const mt_cell_range range = {mt_min_int(mt_max_int(begin, 0), cells),
                                 mt_min_int(mt_max_int(end, 0), cells)};
    return range;
}

/* Also for an edge that is no number, or that no integer could hold. */
MT_INLINE int mt_nearest_cell(float edge)
{
    return (int)roundf(fminf(fmaxf(edge, -1e6F), 1e6F));
}

/* The cells, if any, of one of RoI pooling's bins. The edges are as for mt_roi_axis_of(). */
MT_INLINE mt_cell_range mt_roi_pool_bin(float begin, float end, int cells, int bins, int bin)
{
    const int first = mt_nearest_cell(begin);
    const float bin_size = (float)mt_max_int(mt_nearest_cell(end) - first + 1, 1) / (float)bins;
    return mt_cells_within(first + (int)floorf((float)bin * bin_size),
                           first + (int)ceilf((float)(bin + 1) * bin_size), cells);
}

#endif
