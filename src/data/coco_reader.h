/* coco_reader.h: streams a COCO annotation file into a builder.
 * Threads: no shared state. */
#ifndef MT_DATA_COCO_READER_H
#define MT_DATA_COCO_READER_H

#include "base/file.h"
#include "base/json.h"
#include "data/store_builder.h"

/* The builder needs its `problems`. `image_folder` is the file's key of that name, or "". */
mt_status mt_coco_parse(const char *path, mt_builder *builder, char image_folder[MT_PATH_MAX],
                        mt_error *err);

/* An image's id: a whole number as it is, and any other string as a 53-bit hash. */
bool mt_coco_image_id(const mt_json_event *event, int64_t *id);

#endif
