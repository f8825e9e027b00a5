/* image_codec.h: what image.c and the decoders share. Messages here leave out the path.
 * Threads: no shared state. */
#ifndef MT_DATA_IMAGE_CODEC_H
#define MT_DATA_IMAGE_CODEC_H

#include "data/image.h"

#include <stdio.h>

/* Headers are read from a stream, which spares reading the rest. Pixels are decoded from memory,
 * where libjpeg-turbo takes its fast path. */
typedef struct {
    FILE *stream;    /* at its start; or NULL */
    mt_encoded file; /* with a stream, the size alone */
    int shrink;      /* JPEG: 2, 4 or 8 divides each side, rounding up; 0 or 1 does not */
} mt_image_source;

/* These stop after the headers when `image` is NULL. The first chooses between the others. */
mt_status mt_image_parse(mt_image_source source, mt_image_header *header, mt_image *image,
                         mt_error *err);
mt_status mt_jpeg_read(mt_image_source source, mt_image_header *header, mt_image *image,
                       mt_error *err);
mt_status mt_png_read(mt_image_source source, mt_image_header *header, mt_image *image,
                      mt_error *err);

enum { MT_SIGNATURE_BYTES = 160 };
/* The error for a file that is neither, which says what it is if its first bytes tell. */
mt_status mt_image_refuse_foreign(const char start[MT_SIGNATURE_BYTES], mt_error *err);

mt_status mt_image_check_size(const mt_image_header *header, mt_error *err);
/* From EXIF data that starts at its TIFF header; 1 when the tag is absent or damaged. */
int mt_exif_orientation(const uint8_t *tiff, size_t size);

#endif
