/* cvat_mask.h: the pixels of CVAT's <mask>. Messages leave out the place.
 * Threads: no shared state. */
#ifndef MT_DATA_CVAT_MASK_H
#define MT_DATA_CVAT_MASK_H

#include "data/rle.h"

/* `runs` is its rle attribute: lengths with commas between, which go along the rows of `box`. What
 * lies outside the image is cut off. */
mt_status mt_cvat_mask(const char *runs, const double box[4], int width, int height, mt_rle *mask,
                       mt_error *err);

#endif
