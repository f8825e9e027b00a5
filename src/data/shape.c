#include "data/shape.h"

#include <math.h>

enum { MAX_COORDINATE = 1000000000 };

const mt_problem_kind mt_shape_without_box = {
    "shape_without_box", "shapes that make no box, such as lines and points, left out"};
const mt_problem_kind mt_shape_without_class = {"shape_without_class",
                                                "shapes with no label, left out"};

void mt_outline_add(mt_outline *outline, double x, double y)
{
    const double point[2] = {x, y};
    for (int axis = 0; axis < 2; axis++) {
        if (!outline->count || point[axis] < outline->low[axis]) outline->low[axis] = point[axis];
        if (!outline->count || point[axis] > outline->high[axis]) outline->high[axis] = point[axis];
    }
    outline->count++;
}

void mt_outline_box(const mt_outline *outline, double box[4])
{
    for (int axis = 0; axis < 2; axis++) {
        box[axis] = outline->low[axis];
        box[axis + 2] = outline->high[axis] - outline->low[axis];
    }
}

void mt_turn_box(double box[4], double degrees, bool ellipse)
{
    if (degrees == 0) return;
    const double c = fabs(cos(degrees * M_PI / 180)), s = fabs(sin(degrees * M_PI / 180));
    const double sides[2] = {box[2], box[3]};
    for (int axis = 0; axis < 2; axis++) {
        const double along = sides[axis] * c, across = sides[1 - axis] * s;
        box[axis + 2] = ellipse ? hypot(along, across) : along + across;
        box[axis] += (sides[axis] - box[axis + 2]) / 2;
    }
}

mt_status mt_object_of_box(const double box[4], bool crowd, mt_object *object, mt_error *err)
{
    for (int i = 0; i < 4; i++)
        if (!(fabs(box[i]) <= MAX_COORDINATE))
            return mt_fail(err, MT_ERR_INPUT, "the box measures %g; the limit is %d", box[i],
                           MAX_COORDINATE);
    *object = (mt_object){
        .box = {box[0], box[1], box[2], box[3]}, .area = box[2] * box[3], .crowd = crowd};
    return MT_OK;
}
