/* coco_writer.h: writes a store as a COCO annotation file that reads back to the same store.
 * Threads: no shared state. */
#ifndef MT_DATA_COCO_WRITER_H
#define MT_DATA_COCO_WRITER_H

#include "base/stop.h"
#include "data/store.h"

/* Beside COCO's fields, the file gives the way from its own folder to the images, and each image's
 * split. Annotations are numbered from 1. */
mt_status mt_coco_write(const mt_store *store, const char *path, mt_stop stop, mt_error *err);

#endif
