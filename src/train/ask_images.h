/* ask_images.h: the images that mt_ask is given, and where their features come from: stored ones,
 * or those that are made as the model's were.
 * Ownership: set the first two fields, which are borrowed; free it in every case.
 * Threads: the session's own, while none of its workers runs. */
#ifndef MT_TRAIN_ASK_IMAGES_H
#define MT_TRAIN_ASK_IMAGES_H

#include "data/features.h"
#include "data/names.h"
#include "train/session.h"

typedef struct {
    const mt_session *session;
    const char *recipe; /* of the features that the model was trained on; "" if unknown */

    mt_features *stored; /* NULL if they are made from the files */
    mt_names names;      /* of those that can be answered about */
    uint32_t *rows;      /* of each in `stored` */
    size_t unusable;
    mt_error first_problem;
} mt_asked_images;

/* Warns of the images that cannot be used, and fails if none can. */
mt_status mt_asked_images_find(mt_asked_images *images, const char *const *sources, mt_error *err);
/* Writes the rows of `count` images, which must have the config's data.features_shape. */
mt_status mt_asked_images_features(const mt_asked_images *images, size_t first, size_t count,
                                   float *out, mt_error *err);
void mt_asked_images_free(mt_asked_images *images);

#endif
