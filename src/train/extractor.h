/* extractor.h: a backbone, and the workers that run pictures through it.
 * Pictures go in batches of one shape, whose members depend on the list alone. So the features
 * depend on neither the device count nor where the work was taken up again.
 * Ownership: an extractor has a session of its own, which borrows the job and the log of the one
 *   that it was made from. A zeroed one is empty; close it also after a failure.
 * Threads: one sets it up and runs it. That starts and joins a worker per device. */
#ifndef MT_TRAIN_EXTRACTOR_H
#define MT_TRAIN_EXTRACTOR_H

#include "data/features.h"
#include "train/extract_pictures.h"

enum { MT_EXTRACT_MOST_BATCH = 16 };

typedef struct {
    mt_session *session;
    mt_text recipe;
    uint32_t checksum; /* of the weights */
    mt_batch_shape batch;
    mt_feature_shape grid, shape; /* from the backbone, and as it is given */
} mt_extractor;

/* Copies the config and the devices. The caller may change the config before it loads. */
mt_status mt_extractor_create(mt_extractor *extractor, const mt_session *from, mt_error *err);
/* Reads extract.weights. With `adapt`, they set the model's keys that the user has not. */
mt_status mt_extractor_load(mt_extractor *extractor, bool adapt, mt_error *err);
void mt_extractor_close(mt_extractor *extractor);

/* Applies a recipe to the config, before loading. */
mt_status mt_extractor_follow(mt_extractor *extractor, const char *recipe, mt_error *err);
/* Whether the weights that are loaded are those of that recipe. */
bool mt_extractor_has_weights_of(const mt_extractor *extractor, const char *recipe);

typedef struct {
    void *context;
    /* On many threads at once. `slot` is worker * MT_EXTRACT_MOST_BATCH + place in the batch. */
    mt_status (*take)(void *context, size_t slot, size_t picture, const float *values,
                      mt_error *err);
    /* For one batch after another, in the list's order, once all of it is taken. May be NULL. */
    mt_status (*commit)(void *context, size_t first_slot, size_t count, mt_error *err);
} mt_feature_sink;

/* From picture `first`, which starts a batch, to the last. Once only. */
mt_status mt_extractor_run(mt_extractor *extractor, const mt_pictures *pictures, size_t first,
                           const mt_feature_sink *sink, mt_error *err);

#endif
