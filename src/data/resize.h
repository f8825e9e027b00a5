/* resize.h: scales and flips an 8-bit image into a batch's 8.8 fixed-point pixels.
 * Ownership: a zeroed mt_resizer is ready. It keeps its buffers; mt_resizer_free releases them.
 * Threads: one thread per mt_resizer. */
#ifndef MT_DATA_RESIZE_H
#define MT_DATA_RESIZE_H

#include "base/config.h"
#include "data/image.h"

typedef struct {
    mt_resize_kind kind;
    mt_size size;
    bool flip_x, flip_y;
} mt_transform;

typedef struct {
    char *memory;
    size_t capacity;
} mt_resizer;

/* Brings the short side to `min_size`, or else the long side to `max_size`, rounding as
 * torchvision (bilinear) or Detectron2 (antialias) does. No side is below 1. */
mt_size mt_resized_size(mt_size original, int min_size, int max_size, mt_resize_kind kind);

/* Writes transform->size pixels, with rows `stride` values apart. */
mt_status mt_resize(mt_resizer *resizer, const mt_image *image, const mt_transform *transform,
                    uint16_t *out, size_t stride, mt_error *err);
void mt_resizer_free(mt_resizer *resizer);

#endif
