/* Batches of pictures. A part is one image, so that many threads can share a large micro-batch. */
#include "data/packer.h"

#include "base/activity.h"
#include "base/memory.h"

#include <stdlib.h>

/* The most unreadable images that one sample can meet; a slot has so many places for each. */
enum { MOST_FAULTS = MT_LOADER_TRIES + MT_MOSAIC_IMAGES - 1 };

static mt_status open_pictures(mt_packing *packing, mt_error *err)
{
    const mt_loader_options *options = &packing->options;
    const mt_config *config = options->config;
    if (options->training ? config->data.min_size.count == 0 || config->data.pad_to == MT_AUTO
                          : config->eval.min_size == MT_AUTO)
        return mt_fail(err, MT_ERR_INTERNAL, "a loader was opened before mt_loader_resolve");
    if (mt_needs_proposals(options->needs, options->training) &&
        (!options->proposals || mt_proposals_store(options->proposals) != options->store))
        return mt_fail(err, MT_ERR_INTERNAL, "a loader lacks the proposals of the split \"%s\"",
                       options->store->split);
    if (options->training && options->store->image_count == 0)
        return mt_fail(err, MT_ERR_INPUT, "the split \"%s\" has no images to train on",
                       options->store->split);
    packing->largest =
        mt_loader_largest_shape(config, options->store, options->needs, options->training);
    packing->part_size = 1;
    packing->evaluated = (int64_t)options->store->image_count;
    packing->views = mt_view_count(config);
    if (!options->training) return MT_OK;
    MT_TRY(mt_sampler_init(&packing->sampler, options->store, config, err));
    return mt_order_weigh(&packing->sampler.order, options->class_ap, err);
}

static void forget_unreadable(const mt_packing *packing, mt_slot *of)
{
    for (int i = 0; of->batch.unreadable_count > 0 && i < packing->largest.images * MOST_FAULTS;
         i++) {
        free((char *)of->unreadable[i].message);
        of->unreadable[i].message = NULL;
    }
}

/* Puts the list in an order that does not depend on which thread failed first. */
static void close_up_unreadable(mt_slot *of)
{
    for (int from = 0, to = 0; to < of->batch.unreadable_count; from++) {
        const mt_unreadable each = of->unreadable[from];
        of->unreadable[from].message = NULL;
        if (each.message) of->unreadable[to++] = each;
    }
}

static void plan_batch(const mt_packing *packing, mt_slot *into)
{
    const int64_t number = into->number;
    const mt_loader_options *options = &packing->options;
    const int count = packing->largest.images;
    const int views = mt_view_count(options->config), view = (int)(number % views);
    mt_size size = {0};
    for (int i = 0; i < count; i++) {
        into->samples[i] = options->training ? mt_training_sample(&packing->sampler,
                                                                  (uint64_t)(number * count + i))
                                             : mt_evaluation_view(options->store, options->config,
                                                                  (uint32_t)(number / views), view);
        into->images[i] = into->samples[i].image;
        size = mt_size_union(size, mt_sample_frame(&into->samples[i]));
    }
    size =
        mt_size_padded(size, options->training ? options->config->data.pad_to : MT_EVALUATION_PAD);
    mt_batch_shape shape = packing->largest;
    shape.height = size.height;
    shape.width = size.width;
    shape.largest_view = !options->training && mt_is_largest_of_several(options->config, view);
    mt_batch_clear(shape, into->block);
    forget_unreadable(packing, into);
    into->batch = (mt_batch){.shape = shape,
                             .block = into->block,
                             .images = into->images,
                             .unreadable = into->unreadable};
}

static int tries_allowed(const mt_packing *packing)
{
    const size_t images = packing->options.training ? packing->options.store->image_count : 1;
    return images < MT_LOADER_TRIES ? (int)images : MT_LOADER_TRIES;
}

static void drop_partner(mt_mosaic *mosaic, uint32_t image)
{
    for (int k = 0; k < MT_MOSAIC_IMAGES - 1; k++)
        if (mosaic->partners[k] == image) mosaic->partners[k] = MT_OWN_IMAGE;
}

/* Fills in the sample, or else the first replacement that can be read, or else a blank. A
 * replacement is fitted to the planned shape, so the batch's other images need not wait for it.
 * The sample's own image stands in for a partner that cannot be read. */
static mt_status fill_image(mt_packing *packing, mt_slot *into, int index, mt_workspace *workspace,
                            mt_error *err)
{
    const mt_loader_options *options = &packing->options;
    const mt_picture_source source = {options->store, options->cache,
                                      options->config->data.scaled_jpeg, options->proposals};
    const mt_batch_shape shape = into->batch.shape;
    const mt_sample *planned = &into->samples[index];
    mt_sample sample = *planned;
    for (int tried = 0, faults = 0;; faults++) {
        into->images[index] = sample.image;
        pthread_mutex_unlock(&packing->lock);
        const mt_status status =
            mt_batch_fill(workspace, &source, &sample, shape, index, into->block, err);
        mt_activity_item(NULL);
        pthread_mutex_lock(&packing->lock);
        if (status != MT_ERR_INPUT || packing->closing) return status;

        const char *message = mt_strdup(err->message, err);
        if (!message) return MT_ERR_MEMORY;
        const uint32_t lost = workspace->last_image;
        into->unreadable[index * MOST_FAULTS + faults] = (mt_unreadable){lost, message};
        into->batch.unreadable_count++;
        drop_partner(&sample.mosaic, lost);
        if (lost != sample.image) continue;

        if (++tried == tries_allowed(packing)) break;
        const mt_mosaic mosaic = sample.mosaic;
        sample = mt_replacement_sample(&packing->sampler, planned->position, (uint32_t)tried - 1,
                                       (mt_size){shape.width, shape.height});
        sample.mosaic = mosaic;
    }

    into->images[index] = planned->image;
    into->batch.empty = true;
    pthread_mutex_unlock(&packing->lock);
    mt_batch_fill_blank(options->store, planned, shape, index, into->block);
    pthread_mutex_lock(&packing->lock);
    return MT_OK;
}

static const char *name_file(const mt_packing *packing, uint32_t image)
{
    return mt_store_file_name(packing->options.store, image);
}

static mt_status open_slot(const mt_packing *packing, mt_slot *slot, mt_error *err)
{
    const size_t images = (size_t)packing->largest.images;
    if (!(slot->samples = mt_alloc(images, sizeof *slot->samples, err))) return MT_ERR_MEMORY;
    slot->unreadable = mt_alloc(images * MOST_FAULTS, sizeof *slot->unreadable, err);
    return slot->unreadable ? MT_OK : MT_ERR_MEMORY;
}

static void close_slot(const mt_packing *packing, mt_slot *slot)
{
    forget_unreadable(packing, slot);
    free(slot->samples);
    free(slot->unreadable);
}

const mt_packer mt_picture_packer = {.open = open_pictures,
                                     .plan = plan_batch,
                                     .fill = fill_image,
                                     .source = name_file,
                                     .open_slot = open_slot,
                                     .finish = close_up_unreadable,
                                     .close_slot = close_slot};
