/* image.h: JPEG and PNG files as 8-bit RGB, with the pixels that Pillow gives.
 * The content of a file decides its decoder, never its name. Messages start with the path.
 * Ownership: a zeroed mt_image is empty. It keeps its memory from one picture to the next;
 *   mt_image_free releases it.
 * Threads: no shared state; one thread per mt_image. */
#ifndef MT_DATA_IMAGE_H
#define MT_DATA_IMAGE_H

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

enum { MT_IMAGE_MAX_PIXELS = 1 << 28, MT_IMAGE_MAX_FILE_BYTES = 2000000000 };

typedef struct {
    int width, height;
} mt_size;

typedef struct {
    int width, height; /* stored */
    int orientation;   /* EXIF 1..8 */
    int bit_depth;     /* per sample, in the file */
} mt_image_header;

typedef struct {
    int width, height;
    uint8_t *pixels; /* [height, width, 3] */
    size_t capacity;
    /* How much of the first and last column [0] and row [1] lies outside the picture: zero unless
     * it was decoded at a fraction that does not divide its size. */
    float before[2], after[2];
} mt_image;

/* A whole file, borrowed. */
typedef struct {
    const uint8_t *bytes;
    size_t size;
} mt_encoded;

/* Room for one file after another. Zeroed it is empty; free `bytes`. */
typedef struct {
    uint8_t *bytes;
    size_t capacity;
} mt_file_buffer;

/* Reads the headers alone, so damage further on is not seen. */
mt_status mt_image_probe(const char *path, mt_image_header *header, mt_error *err);
/* Also decodes a file that does not end as a whole one does, which finds those cut short. */
mt_status mt_image_check(const char *path, mt_image_header *header, mt_error *err);
/* The pixels as stored, whatever the orientation. A file that lacks some of them is an error. */
mt_status mt_image_decode(const char *path, mt_image_header *header, mt_image *image,
                          mt_error *err);

/* The size after turning as the file's orientation says. */
mt_size mt_image_upright_size(const mt_image_header *header);
/* The orientation that gives an image annotated as `width` by `height`: the file's own if its
 * upright size is that, else 1 if its stored size is, else 0. */
int mt_image_orientation_for(const mt_image_header *header, int width, int height);
/* `file` is valid until the buffer is used again. */
mt_status mt_image_read(const char *path, mt_file_buffer *buffer, mt_encoded *file, mt_error *err);
/* Decodes and applies that orientation; a size other than `annotated` is an input error. A JPEG
 * comes at a half, a quarter or an eighth of its size if that is no smaller than `at_least`.
 * `path` is for messages and `spare` is scratch. */
mt_status mt_image_load(const char *path, mt_encoded file, mt_size annotated, mt_size at_least,
                        mt_image *image, mt_image *spare, mt_error *err);
/* Of 1, 2, 4 and 8, the one that mt_image_load divides a JPEG's sides by. */
int mt_image_largest_shrink(mt_size annotated, mt_size at_least);

/* Sets the size; the pixels are then unspecified. A spare byte follows the last. */
mt_status mt_image_reshape(mt_image *image, int width, int height, mt_error *err);
void mt_image_free(mt_image *image);

#endif
