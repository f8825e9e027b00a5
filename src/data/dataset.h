/* dataset.h: reads a split of the data sets that a config names, joined into one store.
 * A data set with no validation split has one held out of its training split.
 * Unless a call says otherwise, every image file is checked to exist and to have a header that we
 * can decode. Each call returns MT_STOPPED soon after `stop` asks; any of the threads may ask it.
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

/* Reads the split called `name`, or with an empty name the usual one for `role`. For the first two
 * roles, `name` is the config's. An absent MT_SPLIT_VAL that was not asked for by name gives MT_OK
 * and NULL. */
mt_status mt_dataset_read(const mt_data_config *data, mt_split_role role, const char *name,
                          const mt_log *log, mt_stop stop, mt_store **out, mt_error *err);

/* Both of a run's splits, with each file read once. `val` may be NULL, and so may `*val` be. */
mt_status mt_dataset_read_training(const mt_data_config *data, const mt_log *log, mt_stop stop,
                                   mt_store **train, mt_store **val, mt_error *err);

/* The fingerprints of the splits that a model was trained with; zero where unknown. */
typedef struct {
    uint64_t train, val;
} mt_trained_on;

/* As MT_SPLIT_EVAL; but with no name, a model gets its own validation images from its own data. */
mt_status mt_dataset_read_evaluation(const mt_data_config *data, const char *name,
                                     mt_trained_on model, const mt_log *log, mt_stop stop,
                                     mt_store **out, mt_error *err);

/* As MT_SPLIT_EVAL, for scoring: it opens no image, unless masks or fractions need its size. */
mt_status mt_dataset_read_labels(const mt_data_config *data, const char *name, const mt_log *log,
                                 mt_stop stop, mt_store **out, mt_error *err);
/* The same for one path, with nothing held out. */
mt_status mt_dataset_read_truth(const char *path, const char *split, const mt_log *log,
                                mt_store **out, mt_error *err);

#endif
