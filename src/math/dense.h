/* dense.h: element maths of the ops that turn maps into maps. */
#ifndef MT_MATH_DENSE_H
#define MT_MATH_DENSE_H

#include "math/roi.h"

/* The slope of a leaky ReLU at x. */
MT_INLINE float mt_leaky_slope(float x, float leak)
{
    return x > 0 ? 1.0F : leak;
}

/* Along one axis of a map and its bilinear double: the cells of the other map that `cell` is
 * linked with, and the weight of one such link. */
MT_INLINE mt_cell_range mt_bilinear_links(int cell, bool is_coarse, int other_side)
{
    return is_coarse ? mt_cells_within(2 * cell - 1, 2 * cell + 3, other_side)
                     : mt_cells_within((cell + 1) / 2 - 1, (cell + 1) / 2 + 1, other_side);
}

MT_INLINE float mt_bilinear_share(int cell, int other, bool is_coarse)
{
    return (is_coarse ? other / 2 == cell : cell / 2 == other) ? 0.75F : 0.25F;
}

#endif
