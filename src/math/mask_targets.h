/* mask_targets.h: RoIAlign of a mask that is never drawn: its pixels are looked up in its runs. */
#ifndef MT_MATH_MASK_TARGETS_H
#define MT_MATH_MASK_TARGETS_H

#include "math/batch_layout.h"
#include "math/roi.h"

typedef struct {
    const uint32_t *ends; /* its own; the odd runs are the object */
    int runs, flipped;
    mt_image_info image;
    mt_mask_warp warp;
} mt_run_mask;

MT_INLINE mt_run_mask mt_run_mask_of(const uint32_t *ends, mt_mask_span span, mt_image_info image)
{
    const mt_run_mask mask = {ends + span.first, span.count, span.flipped, image, span.warp};
    return mask;
}

/* The original pixel that PyTorch's nearest resizing shows at `at`. */
MT_INLINE int mt_nearest_pixel(int at, int resized, int original)
{
    return mt_min_int((int)((float)at * ((float)original / (float)resized)), original - 1);
}

MT_INLINE uint32_t mt_mask_row(mt_run_mask mask, int y)
{
    const int row = mt_nearest_pixel(y, mask.image.height, mask.image.original_height);
    return (uint32_t)(mask.flipped & MT_FLIPPED_Y ? mask.image.original_height - 1 - row : row);
}

/* Where column `x` of the resized image begins among the mask's pixels. */
MT_INLINE uint32_t mt_mask_column(mt_run_mask mask, int x)
{
    const int column = mt_nearest_pixel(x, mask.image.width, mask.image.original_width);
    return (uint32_t)(mask.flipped & MT_FLIPPED_X ? mask.image.original_width - 1 - column
                                                  : column) *
           (uint32_t)mask.image.original_height;
}

/* The run that holds a pixel, which is known not to lie before run `low`. */
MT_INLINE int mt_mask_run_at(mt_run_mask mask, uint32_t pixel, int low)
{
    int high = mask.runs - 1;
    if (mask.ends[low] > pixel) return low;
    while (low < high) {
        const int middle = low + (high - low) / 2;
        if (mask.ends[middle] > pixel)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* A bin's vertical samples in the order of the original's rows, which flipping reverses. */
MT_INLINE mt_roi_tap mt_mask_tap(mt_run_mask mask, mt_roi_axis axis, int bin, int sample)
{
    if (!(mask.flipped & MT_FLIPPED_Y)) return mt_roi_tap_at(axis, bin, sample);
    const mt_roi_tap tap = mt_roi_tap_at(axis, bin, axis.samples - 1 - sample);
    const mt_roi_tap reversed = {tap.high, tap.low, tap.high_weight, tap.low_weight};
    return reversed;
}

/* A bin's vertical samples: the original rows that they span, and their weight together. */
typedef struct {
    mt_roi_axis axis;
    int bin;
    uint32_t first, last;
    float weight;
} mt_mask_rows;

MT_INLINE mt_mask_rows mt_mask_rows_of(mt_run_mask mask, mt_roi_axis axis, int bin)
{
    mt_mask_rows rows = {axis, bin, 0, 0, 0};
    for (int sample = 0; sample < axis.samples; sample++) {
        const mt_roi_tap tap = mt_mask_tap(mask, axis, bin, sample);
        if (tap.low_weight + tap.high_weight == 0) continue;
        if (rows.weight == 0) rows.first = mt_mask_row(mask, tap.low);
        rows.last = mt_mask_row(mask, tap.high);
        rows.weight += tap.low_weight + tap.high_weight;
    }
    return rows;
}

/* The weight of those samples that fall on the object in column `x`. Away from its outline, one
 * run holds them all. */
MT_INLINE float mt_mask_cover(mt_run_mask mask, mt_mask_rows rows, int x)
{
    const uint32_t column = mt_mask_column(mask, x);
    int run = mt_mask_run_at(mask, column + rows.first, 0);
    if (mask.ends[run] > column + rows.last) return run % 2 ? rows.weight : 0;

    float cover = 0;
    for (int sample = 0; sample < rows.axis.samples; sample++) {
        const mt_roi_tap tap = mt_mask_tap(mask, rows.axis, rows.bin, sample);
        if (tap.low_weight + tap.high_weight == 0) continue;
        run = mt_mask_run_at(mask, column + mt_mask_row(mask, tap.low), run);
        const int next = mt_mask_run_at(mask, column + mt_mask_row(mask, tap.high), run);
        cover += (run % 2 ? tap.low_weight : 0) + (next % 2 ? tap.high_weight : 0);
    }
    return cover;
}

/* 1 if the centre of the batch's pixel (x, y) falls on a warped object, else 0. `run` is a guess
 * that is kept up: neighbours mostly share one. */
MT_INLINE float mt_warped_mask_at(const mt_run_mask *mask, int x, int y, int *run)
{
    const mt_mask_warp *warp = &mask->warp;
    const float centre_x = (float)x + 0.5F, centre_y = (float)y + 0.5F;
    const float column = warp->x[0] * centre_x + warp->x[1] * centre_y + warp->x[2];
    const float row = warp->y[0] * centre_x + warp->y[1] * centre_y + warp->y[2];
    if (!(column >= warp->shown.x1 && column < warp->shown.x2 && row >= warp->shown.y1 &&
          row < warp->shown.y2))
        return 0;
    const uint32_t pixel = (uint32_t)column * (uint32_t)warp->height + (uint32_t)row;
    *run = mt_mask_run_at(*mask, pixel, *run > 0 && mask->ends[*run - 1] > pixel ? 0 : *run);
    return (float)(*run % 2);
}

/* mt_mask_cover for a warped object, whose columns need not be the batch's. */
MT_INLINE float mt_warped_mask_cover(const mt_run_mask *mask, mt_roi_axis down, int bin, int x)
{
    float cover = 0;
    for (int sample = 0, run = 0; sample < down.samples; sample++) {
        const mt_roi_tap tap = mt_roi_tap_at(down, bin, sample);
        const float low = mt_warped_mask_at(mask, x, tap.low, &run);
        cover +=
            tap.low_weight * low + tap.high_weight * mt_warped_mask_at(mask, x, tap.high, &run);
    }
    return cover;
}

/* Bin (y, x) of a box's `size` x `size` target. */
MT_INLINE float mt_mask_target(mt_run_mask mask, mt_box box, int size, bool aligned, bool rounded,
                               int y, int x)
{
    const mt_roi_axis down =
        mt_roi_axis_of(box.y1, box.y2, mask.image.height, size, MT_ADAPTIVE_SAMPLES, aligned);
    const mt_roi_axis across =
        mt_roi_axis_of(box.x1, box.x2, mask.image.width, size, MT_ADAPTIVE_SAMPLES, aligned);
    const mt_mask_rows rows = mt_mask_rows_of(mask, down, y);
    float mean = 0;
    for (int sample = 0; sample < across.samples; sample++) {
        const mt_roi_tap tap = mt_roi_tap_at(across, x, sample);
        if (mask.warp.height)
            mean += tap.low_weight * mt_warped_mask_cover(&mask, down, y, tap.low) +
                    tap.high_weight * mt_warped_mask_cover(&mask, down, y, tap.high);
        else
            mean += tap.low_weight * mt_mask_cover(mask, rows, tap.low) +
                    tap.high_weight * mt_mask_cover(mask, rows, tap.high);
    }
    if (!rounded) return mean;
    return mean >= 0.5F ? 1.0F : 0.0F;
}

#endif
