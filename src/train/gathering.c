#include "train/gathering.h"

#include "base/memory.h"

#include <stdlib.h>

struct mt_image_results {
    mt_detection *detections;
    size_t count;
    mt_text masks; /* a NUL follows each */
};

mt_status mt_gathering_create(mt_gathering *g, const mt_session *session, const mt_store *store,
                              mt_error *err)
{
    *g = (mt_gathering){session, store, mt_alloc(store->image_count, sizeof *g->images, err)};
    return g->images ? MT_OK : MT_ERR_MEMORY;
}

static void forget(mt_image_results *image)
{
    free(image->detections);
    mt_text_free(&image->masks);
    *image = (mt_image_results){0};
}

void mt_gathering_free(mt_gathering *g)
{
    for (size_t i = 0; g->images && i < g->store->image_count; i++)
        forget(&g->images[i]);
    free(g->images);
    *g = (mt_gathering){0};
}

mt_status mt_gathering_keep(mt_gathering *g, uint32_t image, mt_found found,
                            const int32_t *store_class, mt_error *err)
{
    const mt_size size = {g->store->images[image].width, g->store->images[image].height};
    mt_image_results *kept = &g->images[image];
    if (!(kept->detections = mt_alloc((size_t)*found.count, sizeof(mt_detection), err)))
        return MT_ERR_MEMORY;
    mt_rle room = {0};
    mt_status status = MT_OK;
    for (int i = 0; i < *found.count && status == MT_OK; i++) {
        const int32_t class_index = store_class[found.labels[i] - 1];
        if (class_index < 0) continue;
        kept->detections[kept->count++] =
            mt_detection_of(found.boxes[i], found.scores[i], image, (uint32_t)class_index);
        if (found.masks)
            status = mt_found_paste(g->session, found, i, size, &room, &kept->masks, err);
    }
    mt_rle_free(&room);
    return status;
}

/* Gives the results of all ranks, one rank's after the other's. */
static mt_status concatenate(mt_gathering *g, void **detections, size_t *count, void **strings,
                             mt_error *err)
{
    mt_text own = {0}, own_strings = {0};
    for (mt_image_results *image = g->images; image < g->images + g->store->image_count; image++) {
        mt_text_append(&own, (const char *)image->detections, image->count * sizeof(mt_detection));
        mt_text_append(&own_strings, image->masks.data, image->masks.length);
        forget(image);
    }
    mt_ranks *ranks = g->session->ranks;
    size_t bytes = 0;
    own.failed |= own_strings.failed;
    mt_status status = mt_text_check(&own, err);
    if (status == MT_OK)
        status =
            mt_ranks_concatenate(ranks, mt_text_string(&own), own.length, detections, &bytes, err);
    mt_text_free(&own);
    *count = bytes / sizeof(mt_detection);
    if (status == MT_OK && g->session->model.gives.masks)
        status = mt_ranks_concatenate(ranks, mt_text_string(&own_strings), own_strings.length,
                                      strings, &bytes, err);
    mt_text_free(&own_strings);
    return status;
}

/* `grouped` has each image's detections together, and `all->strings` their masks in that order. */
static mt_status order_by_image(const mt_store *store, const mt_detection *grouped,
                                mt_gathered *all, mt_error *err)
{
    if (!(all->detections = mt_alloc(all->count, sizeof *all->detections, err)) ||
        (all->strings && !(all->masks = mt_alloc(all->count, sizeof *all->masks, err))))
        return MT_ERR_MEMORY;
    size_t *places = mt_alloc(store->image_count + 1, sizeof *places, err);
    if (!places) return MT_ERR_MEMORY;
    for (size_t i = 0; i < all->count; i++)
        places[grouped[i].image + 1]++;
    for (size_t image = 0; image < store->image_count; image++)
        places[image + 1] += places[image];
    const char *mask = all->strings;
    for (size_t i = 0; i < all->count; i++) {
        const size_t place = places[grouped[i].image]++;
        all->detections[place] = grouped[i];
        if (!mask) continue;
        all->masks[place] = mask;
        mask += strlen(mask) + 1;
    }
    free(places);
    return MT_OK;
}

mt_status mt_gathering_join(mt_gathering *g, mt_gathered *all, mt_error *err)
{
    void *grouped = NULL, *strings = NULL;
    *all = (mt_gathered){0};
    mt_status status = concatenate(g, &grouped, &all->count, &strings, err);
    all->strings = strings;
    if (status == MT_OK) status = order_by_image(g->store, grouped, all, err);
    free(grouped);
    return status;
}

void mt_gathered_free(mt_gathered *all)
{
    free(all->detections);
    free(all->masks);
    free(all->strings);
    *all = (mt_gathered){0};
}
