/* blobs.h: the features of a built-in picture, made from its pixels by a fixed rule. No backbone
 * has been trained on these pictures, so this stands in for one. Like the region features of
 * photographs, they are a list of the picture's patches of one colour, each described by its
 * colour, outline, size and place. The largest comes first, and unused places are zero. Threads: no
 * shared state. */
#ifndef MT_DATA_BLOBS_H
#define MT_DATA_BLOBS_H

#include "base/config.h"
#include "base/stop.h"
#include "data/features.h"
#include "data/image.h"

enum { MT_BLOBS = 4, MT_BLOB_CHANNELS = 24 };

/* As mt_features_recipe gives it for them. */
#define MT_BLOBS_RECIPE "blobs"

static inline mt_feature_shape mt_blobs_shape(bool pooled)
{
    return (mt_feature_shape){1, pooled ? 1 : MT_BLOBS, MT_BLOB_CHANNELS};
}

/* Writes one row of that shape. */
mt_status mt_blobs_describe(const mt_image *image, bool pooled, float *row, mt_error *err);

/* Those of both splits of the built-in set, by the names of their pictures. The caller frees them.
 */
mt_status mt_builtin_features(const mt_data_config *data, bool pooled, mt_stop stop,
                              mt_features **out, mt_error *err);

#endif
