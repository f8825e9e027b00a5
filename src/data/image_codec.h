/* image_codec.h: what image.c and the decoders share. Messages here leave out the path.
 * Threads: no shared state. */
#ifndef MT_DATA_IMAGE_CODEC_H
#define MT_DATA_IMAGE_CODEC_H

#include "data/image.h"

#include <stdio.h>

/* Both read from the start of `file`, and stop after the headers when `image` is NULL. */
mt_status mt_jpeg_read(FILE *file, mt_image_header *header, mt_image *image, mt_error *err);
mt_status mt_png_read(FILE *file, mt_image_header *header, mt_image *image, mt_error *err);

mt_status mt_image_check_size(const mt_image_header *header, mt_error *err);
/* From EXIF data that starts at its TIFF header; 1 when the tag is absent or damaged. */
int mt_exif_orientation(const uint8_t *tiff, size_t size);

#endif
