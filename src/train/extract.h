/* extract.h: a backbone's features of a few pictures, made in memory on the session's devices.
 * Ownership: the features are the caller's, to mt_features_free().
 * Threads: the session's own, while none of its workers runs. The session needs its devices; its
 *   model and `start` are left alone. */
#ifndef MT_TRAIN_EXTRACT_H
#define MT_TRAIN_EXTRACT_H

#include "data/features.h"
#include "train/session.h"

/* Row i is of paths[i], and pooled if the session's model needs no grid. `recipe` is what
 * mt_features_recipe gave for the features that it was trained on; the session's extract.weights,
 * if set, says where those weights are now. It is an input error if they have changed. With "",
 * the session's config says how. */
mt_status mt_extract_files(const mt_session *session, const char *recipe, const char *const *paths,
                           size_t count, mt_features **out, mt_error *err);

#endif
