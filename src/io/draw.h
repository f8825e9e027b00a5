/* draw.h: labelled boxes and masks on a picture.
 * Threads: any number may draw with one font, each on a picture of its own. */
#ifndef MT_IO_DRAW_H
#define MT_IO_DRAW_H

#include "data/image.h"
#include "data/rle.h"
#include "io/font.h"

#include <stdbool.h>

typedef struct {
    uint8_t red, green, blue;
} mt_colour;

/* For the class at that place in its list, from 0. Neighbours are far apart. */
mt_colour mt_class_colour(size_t class_index);

typedef struct {
    float x1, y1, x2, y2; /* in the picture's pixels; what lies outside is clipped */
    mt_colour colour;
    bool dashed;
    const char *label; /* UTF-8; or NULL */
    float score;       /* follows the label, with two decimals, if above 0 */
} mt_drawn_box;

/* Lines and text grow with the picture. Earlier boxes lie on top, and their labels get the better
 * places. With a NULL font there are no labels. */
mt_status mt_draw_boxes(mt_image *picture, const mt_drawn_box *boxes, size_t count, mt_font *font,
                        mt_error *err);

/* Tints the mask's pixels, and draws its edge in full colour. The picture may be smaller than the
 * mask's image. */
mt_status mt_draw_mask(mt_image *picture, const mt_rle *mask, mt_colour colour, mt_error *err);

#endif
