/* open.h: features from files: ours, .npy with names, a folder of .npz or .npy, or HDF5.
 * Ownership: the result is the caller's, to mt_features_free(). The request is borrowed.
 * Threads: it starts and joins threads of its own. */
#ifndef MT_IO_FEATURES_OPEN_H
#define MT_IO_FEATURES_OPEN_H

#include "base/config.h"
#include "base/stop.h"
#include "data/features.h"

typedef struct {
    bool pooled; /* rows are wanted as 1x1: a grid is averaged, unless the file has both kinds */
    const mt_log *log;
    mt_stop stop;
} mt_feature_request;

/* Opens all of data.features as one, within data.features_mb, which the first paths get first.
 * Every file's shape, type and length are checked here. */
mt_status mt_features_open(const mt_data_config *data, const mt_feature_request *request,
                           mt_features **out, mt_error *err);

#endif
