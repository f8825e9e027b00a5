/* voc_reader.h: reads one Pascal VOC XML file.
 * Threads: no shared state. */
#ifndef MT_DATA_VOC_READER_H
#define MT_DATA_VOC_READER_H

#include "base/file.h"
#include "data/store_builder.h"

/* Empty or zero where the file does not say. */
typedef struct {
    char file_name[MT_PATH_MAX];
    int width, height;
} mt_voc_image;

/* Adds the file's objects to the builder, as those of `image_id`; the caller adds the image. */
mt_status mt_voc_parse(const char *path, int64_t image_id, mt_builder *builder, mt_voc_image *image,
                       mt_error *err);

/* False if the file's root element shows that it is of another format; `err` then says so. */
mt_status mt_voc_sniff(const char *path, bool *may_be_voc, mt_error *err);

#endif
