/* image_weights.h: how often each image is drawn, where a plain shuffle gives each a weight of 1.
 * Crowds count as no objects. Both calls fill one weight per image. Threads: no shared state. */
#ifndef MT_DATA_IMAGE_WEIGHTS_H
#define MT_DATA_IMAGE_WEIGHTS_H

#include "data/store.h"

/* The sum over an image's objects of (1 - the class's AP)^2 / the class's objects, scaled to a mean
 * of 1. An image without objects has 1. `class_ap` is NULL before any evaluation; a class with a
 * negative entry has no AP, and takes the mean of the rest. */
mt_status mt_image_weights(const mt_store *store, const double *class_ap, double *weights,
                           mt_error *err);

/* The largest of 1 and sqrt(threshold / the share of images that have the class), over an image's
 * classes (Gupta, Dollar and Girshick 2019). */
mt_status mt_repeat_factors(const mt_store *store, double threshold, double *weights,
                            mt_error *err);

#endif
