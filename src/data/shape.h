/* shape.h: the upright box around a drawn shape. A box is x, y, width, height.
 * Threads: no shared state. */
#ifndef MT_DATA_SHAPE_H
#define MT_DATA_SHAPE_H

#include "data/problems.h"
#include "data/store.h"

/* Both are left out. */
extern const mt_problem_kind mt_shape_without_box, mt_shape_without_class;

/* Zeroed, it has no points. */
typedef struct {
    double low[2], high[2];
    size_t count;
} mt_outline;

void mt_outline_add(mt_outline *outline, double x, double y);
void mt_outline_box(const mt_outline *outline, double box[4]);

/* Replaces `box` by the bounds of it, or of the ellipse in it, turned about its centre. */
void mt_turn_box(double box[4], double degrees, bool ellipse);

/* It is an input error if the box is so large that it cannot be meant. */
mt_status mt_object_of_box(const double box[4], bool crowd, mt_object *object, mt_error *err);

#endif
