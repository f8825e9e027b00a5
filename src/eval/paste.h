/* paste.h: turns a mask head's square of probabilities into a mask of the image.
 * Threads: no shared state. */
#ifndef MT_EVAL_PASTE_H
#define MT_EVAL_PASTE_H

#include "base/config.h"
#include "data/rle.h"
#include "math/boxes.h"

typedef struct {
    mt_paste_rule rule;
    int side;          /* of the square */
    float threshold;   /* usually 0.5 */
    int width, height; /* of the image */
} mt_paste_options;

/* `probabilities` is [side, side], in rows, and spans `box`, which is in the image's pixels. */
mt_status mt_paste_mask(const float *probabilities, mt_box box, const mt_paste_options *options,
                        mt_rle *mask, mt_error *err);

#endif
