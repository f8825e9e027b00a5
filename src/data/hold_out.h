/* hold_out.h: which images of a training split to validate on, when a data set has none for that.
 * The choice depends on the seed, the file names and the labels: not on ids, order, folders or
 * pixels, so that every command makes the same one.
 * Threads: no shared state. */
#ifndef MT_DATA_HOLD_OUT_H
#define MT_DATA_HOLD_OUT_H

#include "data/names.h"
#include "data/store.h"

/* Sets `held`, one flag per image and all false at first, and counts them. Every class keeps an
 * image for training. None is held unless one with an object can be. */
mt_status mt_hold_out(const mt_store *store, double fraction, uint64_t seed, bool *held,
                      size_t *count, mt_error *err);
/* The same for images with no objects. One at least is left for training. */
mt_status mt_hold_out_names(const mt_names *names, double fraction, uint64_t seed, bool *held,
                            size_t *count, mt_error *err);

#endif
