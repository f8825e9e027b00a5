/* geometry.h: reference box arithmetic. A box is four doubles: x1, y1, x2, y2. */
#ifndef MT_TESTS_OPS_GEOMETRY_H
#define MT_TESTS_OPS_GEOMETRY_H

#include "arrays.h"

/* Along axis 0 (x) or 1 (y). */
static inline double side(const double *box, int axis)
{
    return box[axis + 2] - box[axis];
}

static inline double centre(const double *box, int axis)
{
    return (box[axis] + box[axis + 2]) / 2;
}

static inline void set_box(double *box, double x1, double y1, double x2, double y2)
{
    memcpy(box, (double[]){x1, y1, x2, y2}, 4 * sizeof *box);
}

/* Rounded to fp32, in which thresholds are given. For boxes on a grid of whole pixels every step
 * but the division is exact in fp32 too, so ties and thresholds fall alike. */
static inline double iou(const double *a, const double *b)
{
    double shared = 1;
    for (int axis = 0; axis < 2; axis++) {
        const double from = a[axis] > b[axis] ? a[axis] : b[axis];
        const double to = a[axis + 2] < b[axis + 2] ? a[axis + 2] : b[axis + 2];
        if (to <= from) return 0;
        shared *= to - from;
    }
    return (float)(shared / (side(a, 0) * side(a, 1) + side(b, 0) * side(b, 1) - shared));
}

/* Corners within `extent` and sides of up to `longest`, all multiples of `step`. */
static inline array *grid_boxes(pool *p, int images, int items, int extent, int longest, int step)
{
    array *boxes = zeros(p, mt_list(MT_F32, images, items, 4));
    for (double *box = boxes->v; box < boxes->v + boxes->count; box += 4)
        for (int axis = 0; axis < 2; axis++) {
            box[axis] = step * below(p, extent / step);
            box[axis + 2] = box[axis] + step * (1 + below(p, longest / step));
        }
    return boxes;
}

/* Scores, or their gradient, with a background's column for each of the first `anchors`. The two
 * are those multiples of the one. */
static inline array *paired(pool *p, const array *single, int anchors, double background,
                            double object)
{
    mt_tensor shape = single->shape;
    shape.c += anchors;
    array *pairs = zeros(p, shape);
    for (size_t i = 0; i < pairs->count; i++) {
        const size_t row = i / (size_t)shape.c, k = i % (size_t)shape.c, a = (size_t)anchors;
        const size_t from = row * (size_t)single->shape.c + (k < a ? k : k - a);
        const double factor = k < a ? background : k < 2 * a ? object : 1;
        expect(pairs, i, factor * single->v[from], single->error[from]);
    }
    return pairs;
}

#endif
