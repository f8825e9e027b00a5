/* rle.h: a mask as COCO's run lengths. They go down each column in turn, from the left: first a run
 * of pixels outside the mask, which alone may be empty, then one inside, and so on to the last
 * pixel. Ownership: a zeroed mt_rle is ready. Whatever fills one uses its room again; mt_rle_free
 * ends it. Threads: no shared state. */
#ifndef MT_DATA_RLE_H
#define MT_DATA_RLE_H

#include "base/text.h"

#include <stdint.h>

typedef struct {
    int32_t width, height; /* of the image */
    uint32_t *runs;
    size_t count, capacity;
} mt_rle;

void mt_rle_free(mt_rle *rle);

/* To make one: begin, add stretches from first to last, and end. Pixel (x, y) is at x * height + y,
 * and a stretch stops before `end`. It is an input error if the image has 2^32 pixels or more. */
mt_status mt_rle_begin(mt_rle *rle, int width, int height, mt_error *err);
/* No stretch starts before an earlier one does. It may be empty, or overlap those. */
mt_status mt_rle_add(mt_rle *rle, uint32_t start, uint32_t end, mt_error *err);
mt_status mt_rle_end(mt_rle *rle, mt_error *err);

/* Bitmaps are [height, width], in rows, with 0 outside and 1 inside. */
mt_status mt_rle_from_bitmap(mt_rle *rle, const uint8_t *bitmap, int width, int height,
                             mt_error *err);
void mt_rle_to_bitmap(const mt_rle *rle, uint8_t *bitmap);

/* From the run lengths themselves, of which any may be empty. They must fill the image. */
mt_status mt_rle_from_counts(mt_rle *rle, const int64_t *counts, size_t count, int width,
                             int height, mt_error *err);
/* COCO's string form, which is also the compact way to keep many masks. It has only the characters
 * from '0' to 'o', among them the backslash. Runs that do not fill the image are an input error. */
mt_status mt_rle_from_string(mt_rle *rle, const char *string, size_t length, int width, int height,
                             mt_error *err);
/* Appends that, with no quotes or escapes. */
void mt_rle_to_string(const mt_rle *rle, mt_text *out);
/* Appends {"size":[height,width],"counts":"..."} for such a string. */
void mt_rle_json(mt_text *json, const char *string, int width, int height);

uint32_t mt_rle_area(const mt_rle *rle);
/* x, y, width, height of the pixels inside; zeros if there are none. */
void mt_rle_box(const mt_rle *rle, double box[4]);
/* Both have one size. With a crowd, it is the share of `mask` that lies inside. */
double mt_rle_iou(const mt_rle *mask, const mt_rle *truth, bool crowd);

#endif
