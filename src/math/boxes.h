/* boxes.h: box geometry, in torchvision's order of operations so that thresholds fall alike. */
#ifndef MT_MATH_BOXES_H
#define MT_MATH_BOXES_H

#include "math/inline.h"

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    float x1, y1, x2, y2;
} mt_box;

/* A move of the centre, in box sides, and the logarithm of a change of size. */
typedef struct {
    float x, y, width, height;
} mt_deltas;

/* What deltas are multiplied by, to bring them near unit variance. */
typedef struct {
    float centre, size;
} mt_delta_weights;

MT_INLINE float mt_box_area(mt_box box)
{
    return (box.x2 - box.x1) * (box.y2 - box.y1);
}

MT_INLINE float mt_box_iou(mt_box a, mt_box b)
{
    const float width = mt_at_least(mt_at_most(a.x2, b.x2) - mt_at_least(a.x1, b.x1), 0);
    const float height = mt_at_least(mt_at_most(a.y2, b.y2) - mt_at_least(a.y1, b.y1), 0);
    const float shared = width * height;
    return shared / (mt_box_area(a) + mt_box_area(b) - shared);
}

MT_INLINE mt_box mt_box_within(mt_box box, mt_box frame)
{
    const mt_box clipped = {mt_at_most(mt_at_least(box.x1, frame.x1), frame.x2),
                            mt_at_most(mt_at_least(box.y1, frame.y1), frame.y2),
                            mt_at_most(mt_at_least(box.x2, frame.x1), frame.x2),
                            mt_at_most(mt_at_least(box.y2, frame.y1), frame.y2)};
    return clipped;
}

MT_INLINE mt_box mt_box_clip(mt_box box, float width, float height)
{
    const mt_box frame = {0, 0, width, height};
    return mt_box_within(box, frame);
}

/* False for a box with a NaN in it. */
MT_INLINE bool mt_box_has_sides(mt_box box, float least)
{
    return box.x2 - box.x1 >= least && box.y2 - box.y1 >= least;
}

MT_INLINE mt_deltas mt_box_encode(mt_box from, mt_box to, mt_delta_weights weights)
{
    const float width = from.x2 - from.x1, height = from.y2 - from.y1;
    const float to_width = to.x2 - to.x1, to_height = to.y2 - to.y1;
    const mt_deltas deltas = {
        weights.centre * ((to.x1 + 0.5F * to_width) - (from.x1 + 0.5F * width)) / width,
        weights.centre * ((to.y1 + 0.5F * to_height) - (from.y1 + 0.5F * height)) / height,
        weights.size * logf(to_width / width), weights.size * logf(to_height / height)};
    return deltas;
}

#define MT_LARGEST_GROWTH 4.135166556742356F /* ln(1000 / 16) */

MT_INLINE mt_box mt_box_decode(mt_box from, const float deltas[4], mt_delta_weights weights)
{
    const float width = from.x2 - from.x1, height = from.y2 - from.y1;
    const float x = deltas[0] / weights.centre * width + (from.x1 + 0.5F * width);
    const float y = deltas[1] / weights.centre * height + (from.y1 + 0.5F * height);
    const float half_width =
        0.5F * (expf(mt_at_most(deltas[2] / weights.size, MT_LARGEST_GROWTH)) * width);
    const float half_height =
        0.5F * (expf(mt_at_most(deltas[3] / weights.size, MT_LARGEST_GROWTH)) * height);
    const mt_box box = {x - half_width, y - half_height, x + half_width, y + half_height};
    return box;
}

/* A key whose rising order is falling score, then rising index. Total even with NaNs. */
MT_INLINE uint64_t mt_rank_key(float score, uint32_t index)
{
    uint32_t bits;
    score += 0.0F; /* -0 ties with +0 */
    memcpy(&bits, &score, sizeof bits);
    return (uint64_t)(bits >> 31 ? bits : bits ^ 0x7fffffffU) << 32 | index;
}

MT_INLINE uint32_t mt_rank_index(uint64_t key)
{
    return (uint32_t)key;
}

#endif
