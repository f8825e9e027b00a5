/* collage.h: where a sample's images, and the boxes on them, end up in its frame.
 * The images lie side by side on a canvas, which is never drawn, and the frame is a view of it.
 * Points are in pixels from the top left corner, so the first pixel's centre is at 0.5.
 * Threads: no shared state. */
#ifndef MT_DATA_COLLAGE_H
#define MT_DATA_COLLAGE_H

#include "data/sample.h"

/* Coordinate `axis` of the result is m[axis][0] * x + m[axis][1] * y + m[axis][2]. */
typedef struct {
    double m[2][3];
} mt_affine;

typedef struct {
    uint32_t image; /* index in the store */
    mt_size original, size;
    int left, top;
    mt_box place; /* the part of it that is on the canvas */
} mt_tile;

typedef struct {
    mt_size frame;
    mt_affine to_frame, to_canvas;
    int count;
    mt_tile tiles[MT_MOSAIC_IMAGES]; /* those in view */
} mt_collage;

mt_collage mt_collage_of(const mt_store *store, const mt_sample *sample);

/* From the frame to a tile's image, if that were of this size. */
mt_affine mt_collage_to_image(const mt_collage *collage, const mt_tile *tile, double width,
                              double height);
/* From the image as annotated to the canvas, cut at its edge. */
mt_box mt_tile_box(const mt_tile *tile, mt_box box);
/* From the canvas to the frame: the upright box around the four corners, cut at its edge. */
mt_box mt_collage_box(const mt_collage *collage, mt_box box);
mt_mask_warp mt_collage_mask_warp(const mt_collage *collage, const mt_tile *tile);

#endif
