/* builtin.h: a small data set of coloured shapes, generated from a fixed seed.
 * Its store has no image folder: the pictures are rendered when they are needed.
 * Ownership: the caller frees the store with mt_store_free.
 * Threads: no shared state. */
#ifndef MT_DATA_BUILTIN_H
#define MT_DATA_BUILTIN_H

#include "base/config.h"
#include "data/image.h"
#include "data/scene.h"
#include "data/store.h"

typedef struct {
    int64_t id;
    char name[32];
    mt_scene scene;
} mt_builtin_picture;

/* `size` is data.builtin_size. */
mt_builtin_picture mt_builtin_picture_at(const char *split, int index, int size);

/* `split` is "train" or "val". */
mt_status mt_builtin_store(const mt_data_config *data, const char *split, mt_store **out,
                           mt_error *err);

/* The picture of image `index` of such a store. */
mt_status mt_builtin_render(const mt_store *store, size_t index, mt_image *image, mt_error *err);

#endif
