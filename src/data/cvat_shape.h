/* cvat_shape.h: the numbers in the attributes of CVAT's elements. Messages leave out the place.
 * Threads: no shared state. */
#ifndef MT_DATA_CVAT_SHAPE_H
#define MT_DATA_CVAT_SHAPE_H

#include "data/polygons.h"
#include "data/xml.h"

#include <stdbool.h>

/* The bounds of a box, an ellipse, a polygon or a mask. Other shapes have none. If `outline` is not
 * NULL, a polygon, an ellipse or a turned box is added to it. */
mt_status mt_cvat_shape_box(const mt_xml_element *shape, bool *has_box, double box[4],
                            mt_polygons *outline, mt_error *err);
/* From 0 to INT32_MAX. `text` is the value of what is called `name`; NULL and "" give 0. */
mt_status mt_cvat_whole(const char *name, const char *text, int *value, mt_error *err);

#endif
