/* dataset.h: finds out what a --data path holds and reads its splits.
 * Ownership: the caller frees each store with mt_store_free.
 * Threads: no shared state; reading may use several threads inside the call. */
#ifndef MT_DATA_DATASET_H
#define MT_DATA_DATASET_H

#include "base/config.h"
#include "base/stop.h"
#include "data/store.h"

typedef enum {
    MT_SPLIT_TRAIN,
    MT_SPLIT_VAL, /* for use during training; there may be none, and it is never the test split */
    MT_SPLIT_EVAL /* val, else test, else the only split */
} mt_split_role;

/* Reads the split of data->path called `name`, or with an empty name the usual one for `role`.
 * Every image file is checked to exist and to have a header that we can decode.
 * An absent MT_SPLIT_VAL that was not asked for by name gives MT_OK and NULL.
 * Returns MT_STOPPED soon after `stop` asks; any of the threads may ask it. */
mt_status mt_dataset_read(const mt_data_config *data, mt_split_role role, const char *name,
                          const mt_log *log, mt_stop stop, mt_store **out, mt_error *err);

/* Reads the annotations alone, for scoring: `path` is a COCO file or a data set's folder. */
mt_status mt_dataset_read_truth(const char *path, const char *split, const mt_log *log,
                                mt_store **out, mt_error *err);

#endif
