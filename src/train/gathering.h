/* gathering.h: the detections of a split, kept image by image and then joined over the ranks.
 * Ownership: zeroed, both structs are empty. Free them also after a failure.
 * Threads: workers may keep different images at once; the rest is for one thread. */
#ifndef MT_TRAIN_GATHERING_H
#define MT_TRAIN_GATHERING_H

#include "train/detect.h"

typedef struct mt_image_results mt_image_results;

typedef struct {
    const mt_session *session;
    const mt_store *store;
    mt_image_results *images;
} mt_gathering;

/* By image, and within one by falling score. */
typedef struct {
    mt_detection *detections;
    size_t count;
    const char **masks; /* as in mt_results; they lie in `strings` */
    char *strings;
} mt_gathered;

mt_status mt_gathering_create(mt_gathering *gathering, const mt_session *session,
                              const mt_store *store, mt_error *err);
void mt_gathering_free(mt_gathering *gathering);

/* Label k is the store's class `store_class[k - 1]`, and is dropped if that is -1. */
mt_status mt_gathering_keep(mt_gathering *gathering, uint32_t image, mt_found found,
                            const int32_t *store_class, mt_error *err);
/* For all ranks. It leaves the gathering without results. */
mt_status mt_gathering_join(mt_gathering *gathering, mt_gathered *all, mt_error *err);
void mt_gathered_free(mt_gathered *all);

#endif
