/* paint.h: draws a sample's frame in a batch's pixels, whose rows are `stride` values apart.
 * Every processor gives the same bits.
 * Threads: no shared state. */
#ifndef MT_DATA_PAINT_H
#define MT_DATA_PAINT_H

#include "data/collage.h"

void mt_paint_grey(mt_size frame, uint16_t grey, uint16_t *out, size_t stride);
/* The pixels whose centres fall on the tile, bilinearly from `image`, which may be of any size. */
void mt_paint_tile(const mt_collage *collage, const mt_tile *tile, const mt_image *image,
                   uint16_t *out, size_t stride);
/* Multiplies hue, saturation and value. The hue wraps around, and the others are capped. */
void mt_paint_colours(mt_size frame, mt_colour_gains gains, uint16_t *out, size_t stride);

#endif
