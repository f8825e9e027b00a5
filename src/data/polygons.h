/* polygons.h: the polygons of one object, and the pixels that pycocotools gives them.
 * Ownership: a zeroed mt_polygons is empty; mt_polygons_free ends it.
 * Threads: no shared state. */
#ifndef MT_DATA_POLYGONS_H
#define MT_DATA_POLYGONS_H

#include "data/rle.h"

enum { MT_MIN_POLYGON_NUMBERS = 6, MT_MAX_POLYGON_COORDINATE = 100000000 };

typedef struct {
    double *numbers; /* x, y, x, y, ... of one polygon after another */
    size_t *ends;    /* of each polygon in `numbers` */
    size_t number_count, count, number_capacity, capacity;
} mt_polygons;

void mt_polygons_free(mt_polygons *polygons);
/* Empties it, and keeps its room. */
void mt_polygons_clear(mt_polygons *polygons);

/* Adds a coordinate to the open polygon. It is an input error if it is over the limit. */
mt_status mt_polygons_add(mt_polygons *polygons, double number, mt_error *err);
/* How many that polygon has. */
size_t mt_polygons_open_numbers(const mt_polygons *polygons);
/* Closes it. One of fewer than three points is dropped, and so is an x with no y. */
mt_status mt_polygons_close(mt_polygons *polygons, mt_error *err);

/* x, y, width, height; zeros if there are none. */
void mt_polygons_box(const mt_polygons *polygons, double box[4]);

/* Polygons are drawn on a grid of fifths of a pixel. */
int32_t mt_polygon_fifths(double coordinate);
/* The first of `size` pixels whose centre is not before that coordinate, or `size`. */
int mt_polygon_pixel(double coordinate, int size);
/* The pixels inside any of them. */
mt_status mt_polygons_draw(const mt_polygons *polygons, int width, int height, mt_rle *mask,
                           mt_error *err);
/* Those of a box of any size, as of its four corners. */
mt_status mt_box_draw(const double box[4], int width, int height, mt_rle *mask, mt_error *err);

#endif
