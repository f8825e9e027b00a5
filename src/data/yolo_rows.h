/* yolo_rows.h: reads the label file of one image: a row of numbers for each object.
 * Threads: no shared state. */
#ifndef MT_DATA_YOLO_ROWS_H
#define MT_DATA_YOLO_ROWS_H

#include "data/store_builder.h"
#include "data/yolo_config.h"

/* Adds the file's objects to the builder, as those of `image_id` and in fractions of its size. The
 * caller adds the image. If the config gives no classes, any number is a class, and `*class_count`
 * rises above it. Bad rows and oddities go to the builder's problems. */
mt_status mt_yolo_parse_rows(const char *path, const mt_yolo_config *config, int64_t image_id,
                             mt_builder *builder, size_t *class_count, mt_error *err);

/* What a .txt file seems to hold, by its first lines. */
typedef enum {
    MT_TEXT_OTHER, /* or it cannot be read */
    MT_TEXT_EMPTY,
    MT_TEXT_YOLO_ROWS,
    MT_TEXT_IMAGE_LIST
} mt_text_content;

mt_status mt_yolo_sniff(const char *path, mt_text_content *content, mt_error *err);

#endif
