/* Images lie end to end in one block, whose pages the system provides as they are first written. */
#include "data/image_cache.h"

#include "base/memory.h"
#include "base/number.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const mt_store *store;
    size_t first_entry;
} shelf;

/* Comes before a decoded image's pixels, at any alignment. */
typedef struct {
    int shrink;
    mt_image picture;
} label;

struct mt_image_cache {
    mt_cache_kind kind;
    size_t budget, image_count;
    /* Starts with an entry for each image. One with a size but no bytes is being copied in. */
    mt_encoded *block;

    pthread_mutex_t lock; /* guards the entries and these counts */
    size_t used, held, hits, misses;

    size_t shelf_count;
    shelf shelves[];
};

mt_status mt_image_cache_create(mt_cache_kind kind, size_t budget_bytes,
                                const mt_store *const *stores, size_t count, mt_image_cache **out,
                                mt_error *err)
{
    *out = NULL;
    mt_image_cache *cache = mt_alloc(1, sizeof *cache + count * sizeof(shelf), err);
    if (!cache) return MT_ERR_MEMORY;
    cache->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    for (size_t i = 0; i < count; i++) {
        if (!stores[i] || !stores[i]->image_folder) continue;
        cache->shelves[cache->shelf_count++] = (shelf){stores[i], cache->image_count};
        cache->image_count += stores[i]->image_count;
    }
    cache->kind = kind;
    cache->budget = budget_bytes;
    cache->used = cache->image_count * sizeof *cache->block;

    const bool useful = cache->image_count > 0 && cache->used < budget_bytes;
    if (useful && (cache->block = mt_alloc(budget_bytes, 1, err))) {
        *out = cache;
        return MT_OK;
    }
    mt_image_cache_free(cache);
    if (!useful) return MT_OK;
    mt_error_prefix(err, "cannot make the image cache; lower data.cache_mb");
    return MT_ERR_MEMORY;
}

void mt_image_cache_free(mt_image_cache *cache)
{
    if (!cache) return;
    pthread_mutex_destroy(&cache->lock);
    free(cache->block);
    free(cache);
}

static mt_encoded *entry_of(const mt_image_cache *cache, mt_cache_kind kind, const mt_store *store,
                            size_t image)
{
    for (size_t i = 0; cache && cache->kind == kind && i < cache->shelf_count; i++)
        if (cache->shelves[i].store == store)
            return &cache->block[cache->shelves[i].first_entry + image];
    return NULL;
}

bool mt_image_cache_find(mt_image_cache *cache, const mt_store *store, size_t image,
                         mt_encoded *file)
{
    const mt_encoded *entry = entry_of(cache, MT_CACHE_FILES, store, image);
    if (!entry) return false;
    pthread_mutex_lock(&cache->lock);
    const bool found = entry->bytes != NULL;
    if (found) *file = *entry;
    ++*(found ? &cache->hits : &cache->misses);
    pthread_mutex_unlock(&cache->lock);
    return found;
}

/* Room for the entry's file, or NULL if it has some already or there is too little. */
static uint8_t *claim(mt_image_cache *cache, mt_encoded *entry, size_t size)
{
    uint8_t *room = NULL;
    pthread_mutex_lock(&cache->lock);
    if (entry->size == 0 && size <= cache->budget - cache->used) {
        room = (uint8_t *)cache->block + cache->used;
        cache->used += size;
        entry->size = size;
    }
    pthread_mutex_unlock(&cache->lock);
    return room;
}

static void publish(mt_image_cache *cache, mt_encoded *entry, const uint8_t *room)
{
    pthread_mutex_lock(&cache->lock);
    entry->bytes = room;
    cache->held++;
    pthread_mutex_unlock(&cache->lock);
}

void mt_image_cache_offer(mt_image_cache *cache, const mt_store *store, size_t image,
                          mt_encoded file)
{
    mt_encoded *entry = entry_of(cache, MT_CACHE_FILES, store, image);
    uint8_t *room = entry && file.size > 0 ? claim(cache, entry, file.size) : NULL;
    if (!room) return;
    memcpy(room, file.bytes, file.size);
    publish(cache, entry, room);
}

bool mt_image_cache_find_pixels(mt_image_cache *cache, const mt_store *store, size_t image,
                                int shrink, mt_image *picture)
{
    const mt_encoded *entry = entry_of(cache, MT_CACHE_PIXELS, store, image);
    if (!entry) return false;
    label kept = {0};
    pthread_mutex_lock(&cache->lock);
    if (entry->bytes) memcpy(&kept, entry->bytes, sizeof kept);
    const bool found = kept.shrink == shrink;
    ++*(found ? &cache->hits : &cache->misses);
    pthread_mutex_unlock(&cache->lock);
    if (found) *picture = kept.picture;
    return found;
}

void mt_image_cache_offer_pixels(mt_image_cache *cache, const mt_store *store, size_t image,
                                 int shrink, const mt_image *picture)
{
    mt_encoded *entry = entry_of(cache, MT_CACHE_PIXELS, store, image);
    const size_t bytes = (size_t)picture->width * (size_t)picture->height * 3, spare = 1;
    uint8_t *room = entry ? claim(cache, entry, sizeof(label) + bytes + spare) : NULL;
    if (!room) return;
    label kept = {shrink, *picture};
    kept.picture.pixels = memcpy(room + sizeof kept, picture->pixels, bytes);
    memcpy(room, &kept, sizeof kept);
    publish(cache, entry, room);
}

mt_image_cache_line mt_image_cache_summary(mt_image_cache *cache)
{
    mt_image_cache_line line;
    pthread_mutex_lock(&cache->lock);
    const size_t reads = cache->hits + cache->misses;
    mt_snprintf(
        line.text, sizeof line.text,
        "image cache: %zu of %zu images in %.1f of %.1f MB; %zu%% of %zu reads came from it",
        cache->held, cache->image_count, 1e-6 * (double)cache->used, 1e-6 * (double)cache->budget,
        reads ? 100 * cache->hits / reads : 0, reads);
    pthread_mutex_unlock(&cache->lock);
    return line;
}
