/* store_masks.h: the masks of a store's objects. They are read only if mt_data_config.masks is set.
 * Ownership: the store is only read.
 * Threads: any number at once, each with its own mt_rle. */
#ifndef MT_DATA_STORE_MASKS_H
#define MT_DATA_STORE_MASKS_H

#include "data/rle.h"
#include "data/store.h"

/* Whether any object has a mask of its own. */
bool mt_store_has_masks(const mt_store *store);

/* It is an input error if the object has run lengths of another size than its image. */
mt_status mt_store_check_mask(const mt_store *store, size_t image, size_t object, mt_error *err);

/* The pixels of store->objects[object], which is on that image, at the image's annotated size:
 * those that pycocotools gives. An object with no mask of its own fills its box; reading has warned
 * of it. A mask may be empty, and may reach outside its object's box. */
mt_status mt_store_mask(const mt_store *store, size_t image, size_t object, mt_rle *mask,
                        mt_error *err);

/* No fewer than the runs that mt_store_mask gives, without drawing it. */
size_t mt_store_mask_run_bound(const mt_store *store, size_t image, size_t object);

#endif
