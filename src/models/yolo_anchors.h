/* yolo_anchors.h: YOLO's anchors, and how well they suit objects.
 * Threads: no shared state. */
#ifndef MT_MODELS_YOLO_ANCHORS_H
#define MT_MODELS_YOLO_ANCHORS_H

#include "data/store.h"
#include "models/kinds.h"

/* Widths and heights: those of yolo.anchors, or the published ones until `auto` is resolved. */
const double *mt_yolo_anchors(const mt_config *config);

/* An object's width and height in pixels when its image is resized for `min_size`. False for one
 * that is not trained on. */
bool mt_training_sides(const mt_config *config, const mt_image_record *image,
                       const mt_object *object, int min_size, double sides[2]);

/* For the best of `count` anchors, the least ratio of its sides to the object's or the other way
 * round: 1 for the same shape. */
double mt_anchor_likeness(const double *anchors, int count, const double sides[2]);

/* Resolves a yolo.anchors of `auto` to whole pixels, by rising area. They depend on the objects,
 * their sizes in training and train.seed alone. */
mt_status mt_yolo_fit_anchors(mt_config *config, const mt_store *store, mt_error *err);

#endif
