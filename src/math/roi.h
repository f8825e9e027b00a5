/* roi.h: where RoIAlign samples (torchvision's, with aligned = false). */
#ifndef MT_MATH_ROI_H
#define MT_MATH_ROI_H

#include "math/boxes.h"

/* The map, counted from the finest, that a box is pooled from: a box of 224 pixels takes the map
 * of stride 16 (Lin et al. 2017, equation 1). Compares instead of taking a logarithm, which
 * processors round differently. */
MT_INLINE int mt_roi_level(mt_box box, int finest_stride, int levels)
{
    const float side = sqrtf(mt_box_area(box));
    float next_side = 28.0F * (float)finest_stride * 0.9999993F; /* torchvision's 1e-6 of slack */
    int level = 0;
    for (; level + 1 < levels && side >= next_side; level++)
        next_side *= 2;
    return level;
}

/* One sample along one axis: two neighbouring cells and their weights. */
typedef struct {
    int low, high;
    float low_weight, high_weight;
} mt_roi_tap;

/* `begin` and `end` are the box's edges in cells of a map that has `cells` of them. */
MT_INLINE mt_roi_tap mt_roi_tap_at(float begin, float end, int bins, int bin, int samples,
                                   int sample, int cells)
{
    const float bin_size = mt_at_least(end - begin, 1) / (float)bins;
    float at = begin + (float)bin * bin_size + ((float)sample + 0.5F) * bin_size / (float)samples;
    mt_roi_tap tap = {0, 0, 0, 0};
    if (!(at >= -1 && at <= (float)cells)) return tap;

    at = mt_at_most(mt_at_least(at, 0), (float)(cells - 1));
    tap.low = (int)at;
    tap.high = mt_min_int(tap.low + 1, cells - 1);
    tap.high_weight = at - (float)tap.low;
    tap.low_weight = 1 - tap.high_weight;
    return tap;
}

#endif
