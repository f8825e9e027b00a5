/* store_check.h: holds a freshly read store against its image files, and looks over its boxes.
 * `labels` is the annotations' path, for messages.
 * Threads: mt_check_images uses several threads inside the call. */
#ifndef MT_DATA_STORE_CHECK_H
#define MT_DATA_STORE_CHECK_H

#include "base/stop.h"
#include "data/store.h"

/* Reads every image's header, and fills in the sizes that the annotations lack. */
mt_status mt_check_images(mt_store *store, const char *labels, const mt_log *log, mt_stop stop,
                          mt_error *err);

/* Warns of boxes that training will clip or leave out. It is an input error if none remains. */
mt_status mt_check_training_boxes(const mt_store *store, const char *labels, const mt_log *log,
                                  mt_error *err);

#endif
