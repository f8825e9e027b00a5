/* features.h: the stored features of images, one row of [height, width, channels] for each.
 * io/features/open.h opens files of them, and train/extract.h makes them from pictures.
 * Ownership: the object owns its files and memory, and the text that it gives.
 * Threads: read-only once made, so every worker and loader shares the one copy. */
#ifndef MT_DATA_FEATURES_H
#define MT_DATA_FEATURES_H

#include "base/error.h"
#include "math/batch_layout.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct mt_features mt_features;

/* Takes over `values`, which are `count` rows for free(), even on failure. Copies the rest.
 * Without `ids`, each is the number that ends its name. `recipe` may be NULL. */
mt_status mt_features_from_memory(mt_feature_shape shape, float *values, const char *const *names,
                                  const int64_t *ids, size_t count, const char *recipe,
                                  mt_features **out, mt_error *err);
/* Accepts NULL. */
void mt_features_free(mt_features *features);

mt_feature_shape mt_features_shape(const mt_features *features);
size_t mt_features_count(const mt_features *features);
const char *mt_features_name(const mt_features *features, uint32_t row);
/* COCO_train2014_000000000009.jpg has the id 9, unless its file says otherwise. -1: it has none. */
int64_t mt_features_id(const mt_features *features, uint32_t row);
/* INI text of the keys with which mtrain extracted them, or "" if something else did. */
const char *mt_features_recipe(const mt_features *features);

/* Looks for the image by `name`, unless that is NULL, and then by `id`, unless that is negative.
 * A name may lack its folders or its extension. No row, or several, is an input error that names
 * the image and the files. */
mt_status mt_features_find(const mt_features *features, const char *name, int64_t id, uint32_t *row,
                           mt_error *err);

/* Writes `count` rows, one after another. It asks the disk for all of them before it waits for
 * one, so pass a whole batch. A file that is damaged, or has changed, is an input error. */
mt_status mt_features_copy(const mt_features *features, const uint32_t *rows, size_t count,
                           float *out, mt_error *err);

/* A hash of the shape, and of the values of a few of `rows`; the kind of file does not count. */
mt_status mt_features_fingerprint(const mt_features *features, const uint32_t *rows, size_t count,
                                  uint64_t *fingerprint, mt_error *err);

typedef struct {
    char text[200];
} mt_features_line;
/* "82783 images of 14x14x2048, 66.5 GB; 16.0 GB stay in memory and the rest is read ahead" */
mt_features_line mt_features_summary(const mt_features *features);

#endif
