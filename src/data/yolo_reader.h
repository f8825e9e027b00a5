/* yolo_reader.h: reads one split of a YOLO data set.
 * Threads: no shared state. */
#ifndef MT_DATA_YOLO_READER_H
#define MT_DATA_YOLO_READER_H

#include "data/format.h"

/* As mt_format's `read`. The split's `labels` is a config, a list of images or a folder of label
 * files. */
mt_status mt_yolo_read(const mt_split *split, mt_problems *problems, mt_stop stop, mt_store **out,
                       mt_error *err);

#endif
