/* image_cache.h: keeps images in memory, as files or decoded, for all loaders of a process.
 * It keeps the first that fit and never drops one. A shuffled epoch reads every image once,
 * so this hits as often as the share it holds, where dropping the oldest would hit far less.
 * Ownership: the cache borrows its stores, and must outlive the loaders that use it.
 * Threads: any thread may call anything but mt_image_cache_free. */
#ifndef MT_DATA_IMAGE_CACHE_H
#define MT_DATA_IMAGE_CACHE_H

#include "base/config.h"
#include "data/image.h"
#include "data/store.h"

typedef struct mt_image_cache mt_image_cache;

/* The budget covers the cache's index too. Stores that are NULL or have no files are passed over.
 * Gives NULL, which is no cache, when there is nothing to keep or no room for anything. */
mt_status mt_image_cache_create(mt_cache_kind kind, size_t budget_bytes,
                                const mt_store *const *stores, size_t count, mt_image_cache **out,
                                mt_error *err);
/* Accepts NULL. */
void mt_image_cache_free(mt_image_cache *cache);

/* These four accept NULL, a cache of the other kind, and a store that it was not made for. What is
 * found is read-only, and stays valid until the cache is freed. */
bool mt_image_cache_find(mt_image_cache *cache, const mt_store *store, size_t image,
                         mt_encoded *file);
void mt_image_cache_offer(mt_image_cache *cache, const mt_store *store, size_t image,
                          mt_encoded file);
/* An image is kept at the first `shrink` that it is offered with, and found at that one only. */
bool mt_image_cache_find_pixels(mt_image_cache *cache, const mt_store *store, size_t image,
                                int shrink, mt_image *picture);
void mt_image_cache_offer_pixels(mt_image_cache *cache, const mt_store *store, size_t image,
                                 int shrink, const mt_image *picture);

typedef struct {
    char text[160];
} mt_image_cache_line;
/* "image cache: 90 of 120 images in 14.5 of 16.0 MB; 71% of 2400 reads came from it" */
mt_image_cache_line mt_image_cache_summary(mt_image_cache *cache);

#endif
