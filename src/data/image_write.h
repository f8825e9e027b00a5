/* image_write.h: an image as the bytes of a JPEG or PNG file, in memory.
 * Ownership: the bytes are appended to the caller's text, which is unspecified after a failure.
 * Threads: no shared state. */
#ifndef MT_DATA_IMAGE_WRITE_H
#define MT_DATA_IMAGE_WRITE_H

#include "base/text.h"
#include "data/image.h"

enum { MT_JPEG_MAX_SIDE = 65500 };

/* `quality` is from 1 to 100. Colour is kept at full resolution, so that thin lines stay sharp. */
mt_status mt_image_encode_jpeg(const mt_image *image, int quality, mt_text *file, mt_error *err);
mt_status mt_image_encode_png(const mt_image *image, mt_text *file, mt_error *err);

#endif
