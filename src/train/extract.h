/* extract.h: a backbone's features of pictures, made in memory on the session's devices.
 * They depend on the recipe, the precision and the kind of device, and not on the device count.
 * Ownership: the features are the caller's, to mt_features_free().
 * Threads: the session's own, while none of its workers runs. Each rank makes all the features for
 *   itself. The session needs its devices; its model and `start` are left alone. */
#ifndef MT_TRAIN_EXTRACT_H
#define MT_TRAIN_EXTRACT_H

#include "data/features.h"
#include "train/session.h"

/* Row by row, the images of each store in turn, under their file names and ids; a store may be
 * NULL. The config's model.backbone, model.width and [extract] keys say how. */
mt_status mt_extract_stores(const mt_session *session, const mt_store *const *stores, size_t count,
                            mt_features **out, mt_error *err);

/* Row i is of paths[i]. `recipe` is what mt_features_recipe gave for the features that a model was
 * trained on; an extract.weights that the user chose says where those weights are now. It is an
 * input error if they have changed. With "", the session's config says how. */
mt_status mt_extract_files(const mt_session *session, const char *recipe, const char *const *paths,
                           size_t count, mt_features **out, mt_error *err);

#endif
