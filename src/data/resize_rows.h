/* resize_rows.h: the inner loops of resize.c. Each gives the same bits on every processor.
 * A row of bytes that is read by pixels must have a spare byte after it.
 * Threads: no shared state. */
#ifndef MT_DATA_RESIZE_ROWS_H
#define MT_DATA_RESIZE_ROWS_H

#include <stddef.h>
#include <stdint.h>

/* Bytes to 8.8 fixed point, in the same order of pixels or the reverse. */
void mt_row_widen(const uint8_t *row, size_t width, uint16_t *out);
void mt_row_widen_reversed(const uint8_t *row, size_t width, uint16_t *out);

/* Mixes two rows, `weight` being the second's, into floats on the scale of 8.8 fixed point. */
void mt_row_blend_down(const uint8_t *first, const uint8_t *second, float weight, size_t values,
                       float *out);
/* Pixel x mixes the pixel at row + offsets[x] with the next, whose weight is weights[x]. One more
 * float is read after that. */
void mt_row_blend_across(const float *row, const int32_t *offsets, const float *weights,
                         size_t width, uint16_t *out);

/* A filter's weights sum to 1 << MT_FILTER_BITS. Both passes round to 8 bits. */
enum { MT_FILTER_BITS = 22 };

typedef struct {
    int first, count;
} mt_filter_span;

/* Each pixel's weights are `taps` after those of the pixel before. */
void mt_row_filter_across(const uint8_t *row, const mt_filter_span *spans, const int32_t *weights,
                          size_t taps, size_t width, uint8_t *out);
/* Mixes `count` consecutive rows of `values` bytes. */
void mt_row_filter_down(const uint8_t *rows, int count, const int32_t *weights, size_t values,
                        uint16_t *out);

#endif
