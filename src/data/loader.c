/* Each consumer has a ring of slots. The unit of work is one image, so that many threads can share
 * one large micro-batch. A consumer that would wait fills its batch's unclaimed images itself: it
 * therefore waits only for images that a thread is already working on. */
#include "data/loader.h"

#include "base/activity.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/thread.h"
#include "data/batch.h"

#include <pthread.h>
#include <stdlib.h>

enum { NOBODY = -1 };
/* The most unreadable images that one sample can meet. */
enum { MOST_FAULTS = MT_LOADER_TRIES + MT_MOSAIC_IMAGES - 1 };
static const double poll_seconds = 0.05;

typedef struct {
    mt_batch batch;
    void *block;
    mt_sample *samples;
    uint32_t *images; /* the one being tried, then the one used */
    int *fillers;     /* the thread at work on each image, or NOBODY */
    /* MOST_FAULTS places for each image, closed up when the batch is whole. Owns the messages. */
    mt_unreadable *unreadable;
    int finished;   /* images */
    int failed;     /* the first image that failed, or the number of images */
    mt_error error; /* of that image */
} slot;

typedef struct {
    mt_loader *loader;
    int number; /* of a thread; NOBODY for a consumer */
    pthread_t thread;
    mt_workspace workspace;
} filler;

typedef struct {
    slot *slots;
    int slot_count;
    int per_step;            /* training: its micro-batches in each step */
    int64_t total;           /* batches in all */
    int64_t taken, released; /* batches */
    int64_t claimed;         /* images that are filled or being filled */
    filler consumer;
    pthread_cond_t filled;
} ring;

struct mt_loader {
    mt_loader_options options;
    mt_batch_shape largest;
    int micro_batches; /* in a step */
    mt_sampler sampler;
    mt_picture_source source;
    mt_board *board;
    ring *rings;
    filler *fillers;
    int started;

    pthread_mutex_t lock; /* guards rings, slots (but for their blocks) and `closing` */
    pthread_cond_t has_room;
    bool closing;
};

/* Of its threads. */
static const char *title(const mt_loader *loader)
{
    return loader->options.training ? "loader" : "eval loader";
}

/* Where a consumer's batch stands among those of all consumers: the micro-batch's number since
 * training began, or that of the view to evaluate, counted image by image. */
static int64_t batch_number(const mt_loader *loader, const ring *queue, int64_t batch)
{
    const int64_t consumer = loader->options.first_consumer + (queue - loader->rings);
    const int64_t consumers = loader->options.all_consumers;
    const int views = mt_view_count(loader->options.config);
    if (!loader->options.training)
        return (batch / views * consumers + consumer) * views + batch % views;
    const int64_t step = loader->options.first_step + batch / queue->per_step;
    return step * loader->micro_batches + batch % queue->per_step * consumers + consumer;
}

/* The batch that the ring's next unclaimed image belongs to. */
static int64_t batch_in_hand(const mt_loader *loader, const ring *queue)
{
    return queue->claimed / loader->largest.images;
}

static void forget_unreadable(const mt_loader *loader, slot *of)
{
    for (int i = 0; of->batch.unreadable_count > 0 && i < loader->largest.images * MOST_FAULTS;
         i++) {
        free((char *)of->unreadable[i].message);
        of->unreadable[i].message = NULL;
    }
}

/* Puts the list in an order that does not depend on which thread failed first. */
static void close_up_unreadable(slot *of)
{
    for (int from = 0, to = 0; to < of->batch.unreadable_count; from++) {
        const mt_unreadable each = of->unreadable[from];
        of->unreadable[from].message = NULL;
        if (each.message) of->unreadable[to++] = each;
    }
}

/* Runs under the lock: it touches neither files nor pixels. */
static void plan_batch(const mt_loader *loader, int64_t number, slot *into)
{
    const mt_loader_options *options = &loader->options;
    const int count = loader->largest.images;
    const int views = mt_view_count(options->config), view = (int)(number % views);
    mt_size size = {0};
    for (int i = 0; i < count; i++) {
        into->samples[i] =
            options->training ? mt_training_sample(&loader->sampler, (uint64_t)(number * count + i))
                              : mt_evaluation_view(options->store, options->config,
                                                   (uint32_t)(number / views), view);
        into->images[i] = into->samples[i].image;
        size = mt_size_union(size, mt_sample_frame(&into->samples[i]));
    }
    size =
        mt_size_padded(size, options->training ? options->config->data.pad_to : MT_EVALUATION_PAD);
    mt_batch_shape shape = loader->largest;
    shape.height = size.height;
    shape.width = size.width;
    shape.largest_view = !options->training && mt_is_largest_of_several(options->config, view);
    mt_batch_clear(shape, into->block);
    forget_unreadable(loader, into);
    into->batch = (mt_batch){.shape = shape,
                             .block = into->block,
                             .images = into->images,
                             .unreadable = into->unreadable};
    into->finished = 0;
    into->failed = count;
}

static int tries_allowed(const mt_loader *loader)
{
    const size_t images = loader->options.training ? loader->options.store->image_count : 1;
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
static mt_status fill_image(mt_loader *loader, slot *into, int index, mt_workspace *workspace,
                            mt_error *err)
{
    const mt_batch_shape shape = into->batch.shape;
    const mt_sample *planned = &into->samples[index];
    mt_sample sample = *planned;
    for (int tried = 0, faults = 0;; faults++) {
        into->images[index] = sample.image;
        pthread_mutex_unlock(&loader->lock);
        const mt_status status =
            mt_batch_fill(workspace, &loader->source, &sample, shape, index, into->block, err);
        mt_activity_item(NULL);
        pthread_mutex_lock(&loader->lock);
        if (status != MT_ERR_INPUT || loader->closing) return status;

        const char *message = mt_strdup(err->message, err);
        if (!message) return MT_ERR_MEMORY;
        const uint32_t lost = workspace->last_image;
        into->unreadable[index * MOST_FAULTS + faults] = (mt_unreadable){lost, message};
        into->batch.unreadable_count++;
        drop_partner(&sample.mosaic, lost);
        if (lost != sample.image) continue;

        if (++tried == tries_allowed(loader)) break;
        const mt_mosaic mosaic = sample.mosaic;
        sample = mt_replacement_sample(&loader->sampler, planned->position, (uint32_t)tried - 1,
                                       (mt_size){shape.width, shape.height});
        sample.mosaic = mosaic;
    }

    into->images[index] = planned->image;
    into->batch.empty = true;
    pthread_mutex_unlock(&loader->lock);
    mt_batch_fill_blank(loader->options.store, planned, shape, index, into->block);
    pthread_mutex_lock(&loader->lock);
    return MT_OK;
}

/* Claims the ring's next image and fills it. Called with the lock, which it drops meanwhile. */
static void fill_next_image(mt_loader *loader, ring *queue, filler *self)
{
    const int64_t batch = batch_in_hand(loader, queue);
    const int index = (int)(queue->claimed++ % loader->largest.images);
    slot *into = &queue->slots[batch % queue->slot_count];
    if (index == 0) plan_batch(loader, batch_number(loader, queue, batch), into);

    mt_error err;
    into->fillers[index] = self->number;
    if (fill_image(loader, into, index, &self->workspace, &err) != MT_OK && index < into->failed) {
        into->failed = index;
        into->error = err;
    }
    into->fillers[index] = NOBODY;
    if (++into->finished < loader->largest.images) return;
    close_up_unreadable(into);
    pthread_cond_signal(&queue->filled);
}

/* Of the rings with room, the one whose consumer has the fewest batches ahead of it. */
static ring *neediest_ring(const mt_loader *loader)
{
    ring *best = NULL;
    int64_t best_lead = 0, best_number = 0;
    for (ring *queue = loader->rings; queue < loader->rings + loader->options.consumers; queue++) {
        const int64_t batch = batch_in_hand(loader, queue);
        if (batch == queue->total || batch == queue->released + queue->slot_count) continue;
        const int64_t lead = batch - queue->taken, number = batch_number(loader, queue, batch);
        if (!best || lead < best_lead || (lead == best_lead && number < best_number)) {
            best = queue;
            best_lead = lead;
            best_number = number;
        }
    }
    return best;
}

static void *run_filler(void *argument)
{
    filler *self = argument;
    mt_loader *loader = self->loader;
    mt_activity_join(loader->board, "%s %d", title(loader), self->number);
    pthread_mutex_lock(&loader->lock);
    while (!loader->closing) {
        ring *queue = neediest_ring(loader);
        if (queue) {
            fill_next_image(loader, queue, self);
        } else {
            mt_activity_phase(NULL);
            mt_activity_wait("a worker to use a batch");
            pthread_cond_wait(&loader->has_room, &loader->lock);
            mt_activity_woken();
        }
    }
    pthread_mutex_unlock(&loader->lock);
    mt_activity_leave();
    return NULL;
}

/* Called with the lock, while a loader thread works on that image. Returns when it has done with
 * the file. */
static mt_status wait_for_image(mt_loader *loader, ring *queue, const slot *from, int index,
                                mt_error *err)
{
    const mt_loader_options *options = &loader->options;
    const uint32_t image = from->images[index];
    mt_status status = MT_OK;
    mt_activity_wait("%s %d, which has %s", title(loader), from->fillers[index],
                     mt_store_file_name(options->store, image));
    while (status == MT_OK && from->fillers[index] != NOBODY && from->images[index] == image) {
        const struct timespec deadline = mt_deadline(poll_seconds);
        if (pthread_cond_timedwait(&queue->filled, &loader->lock, &deadline) == 0 ||
            !options->check)
            continue;
        pthread_mutex_unlock(&loader->lock);
        status = options->check(options->check_context, err);
        pthread_mutex_lock(&loader->lock);
    }
    mt_activity_woken();
    return status;
}

/* Called with the lock. */
static mt_status take_batch(mt_loader *loader, ring *queue, const mt_batch **batch, mt_error *err)
{
    if (queue->taken == queue->total) return MT_OK;
    if (queue->taken == queue->released + queue->slot_count)
        return mt_fail(err, MT_ERR_INTERNAL,
                       "a consumer holds all of its %d batches and wants more", queue->slot_count);

    const slot *from = &queue->slots[queue->taken % queue->slot_count];
    while (batch_in_hand(loader, queue) == queue->taken)
        fill_next_image(loader, queue, &queue->consumer);
    for (int i = 0; i < loader->largest.images; i++)
        while (from->fillers[i] != NOBODY)
            MT_TRY(wait_for_image(loader, queue, from, i, err));

    if (from->failed < loader->largest.images) {
        *err = from->error;
        return err->status;
    }
    queue->taken++;
    *batch = &from->batch;
    return MT_OK;
}

mt_status mt_loader_next(mt_loader *loader, int consumer, const mt_batch **batch, mt_error *err)
{
    *batch = NULL;
    pthread_mutex_lock(&loader->lock);
    const mt_status status = take_batch(loader, &loader->rings[consumer], batch, err);
    pthread_mutex_unlock(&loader->lock);
    return status;
}

void mt_loader_release(mt_loader *loader, int consumer)
{
    ring *queue = &loader->rings[consumer];
    pthread_mutex_lock(&loader->lock);
    if (queue->released < queue->taken) queue->released++;
    pthread_cond_broadcast(&loader->has_room);
    pthread_mutex_unlock(&loader->lock);
}

static mt_status allocate_plainly(void *context, size_t bytes, void **out, mt_error *err)
{
    (void)context;
    return (*out = mt_alloc(bytes, 1, err)) ? MT_OK : MT_ERR_MEMORY;
}

static void release_plainly(void *context, void *memory)
{
    (void)context;
    free(memory);
}

static mt_status open_ring(mt_loader *loader, int consumer, mt_error *err)
{
    const mt_loader_options *options = &loader->options;
    ring *queue = &loader->rings[consumer];
    const int64_t dealt =
        options->training ? loader->micro_batches : (int64_t)options->store->image_count;
    const int64_t all = options->all_consumers;
    const int64_t share = (dealt + all - 1 - options->first_consumer - consumer) / all;
    queue->consumer.number = NOBODY;
    queue->per_step = (int)share;
    queue->total =
        options->training && share > 0 ? INT64_MAX : share * mt_view_count(options->config);

    const int count = queue->total < options->slots ? (int)queue->total : options->slots;
    if (!(queue->slots = mt_alloc((size_t)count, sizeof *queue->slots, err))) return MT_ERR_MEMORY;
    queue->slot_count = count;

    const size_t images = (size_t)loader->largest.images;
    for (slot *each = queue->slots; each < queue->slots + count; each++) {
        if (!(each->samples = mt_alloc(images, sizeof *each->samples, err)) ||
            !(each->images = mt_alloc(images, sizeof *each->images, err)) ||
            !(each->fillers = mt_alloc(images, sizeof *each->fillers, err)) ||
            !(each->unreadable = mt_alloc(images * MOST_FAULTS, sizeof *each->unreadable, err)))
            return MT_ERR_MEMORY;
        void *block;
        MT_TRY(options->allocator.allocate(options->allocator.context,
                                           mt_batch_layout_of(loader->largest).bytes, &block, err));
        each->block = block;
    }
    return MT_OK;
}

static void close_ring(const mt_loader *loader, ring *queue)
{
    const mt_block_allocator *allocator = &loader->options.allocator;
    for (int i = 0; i < queue->slot_count; i++) {
        slot *each = &queue->slots[i];
        if (each->block) allocator->release(allocator->context, each->block);
        forget_unreadable(loader, each);
        free(each->samples);
        free(each->images);
        free(each->fillers);
        free(each->unreadable);
    }
    free(queue->slots);
    mt_workspace_free(&queue->consumer.workspace);
    pthread_cond_destroy(&queue->filled);
}

static mt_status start(mt_loader *loader, mt_error *err)
{
    const mt_loader_options *options = &loader->options;
    if (!(loader->rings = mt_alloc((size_t)options->consumers, sizeof *loader->rings, err)))
        return MT_ERR_MEMORY;
    for (int i = 0; i < options->consumers; i++)
        mt_init_timed_condition(&loader->rings[i].filled);
    for (int i = 0; i < options->consumers; i++)
        MT_TRY(open_ring(loader, i, err));
    if (options->training) {
        MT_TRY(mt_sampler_init(&loader->sampler, options->store, options->config, err));
        MT_TRY(mt_order_weigh(&loader->sampler.order, options->class_ap, err));
    }

    if (!(loader->fillers = mt_alloc((size_t)options->threads, sizeof *loader->fillers, err)))
        return MT_ERR_MEMORY;
    for (; loader->started < options->threads; loader->started++) {
        filler *each = &loader->fillers[loader->started];
        *each =
            (filler){.loader = loader, .number = loader->started, .workspace.names_phases = true};
        MT_TRY(mt_thread_start(&each->thread, run_filler, each, "a loader thread", err));
    }
    return MT_OK;
}

static mt_status check_options(const mt_loader_options *options, mt_error *err)
{
    const mt_config *config = options->config;
    if (options->consumers < 1 || options->slots < 1 || options->threads < 0)
        return mt_fail(err, MT_ERR_INTERNAL,
                       "a loader cannot have %d consumers, %d slots, %d threads",
                       options->consumers, options->slots, options->threads);
    const int all = options->all_consumers ? options->all_consumers : options->consumers;
    if (options->first_consumer < 0 || options->first_consumer > all - options->consumers)
        return mt_fail(err, MT_ERR_INTERNAL, "a loader cannot serve %d consumers from %d on, of %d",
                       options->consumers, options->first_consumer, all);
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
    return MT_OK;
}

mt_status mt_loader_open(const mt_loader_options *options, mt_loader **out, mt_error *err)
{
    *out = NULL;
    MT_TRY(check_options(options, err));
    mt_loader *loader = mt_alloc(1, sizeof *loader, err);
    if (!loader) return MT_ERR_MEMORY;
    *loader = (mt_loader){
        .options = *options,
        .largest = mt_loader_largest_shape(options->config, options->store, options->needs,
                                           options->training),
        .micro_batches = options->config->train.batch / options->config->train.micro_batch,
        .source = {options->store, options->cache, options->config->data.scaled_jpeg,
                   options->proposals},
        .board = mt_activity_board(),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .has_room = PTHREAD_COND_INITIALIZER,
    };
    if (!options->all_consumers) loader->options.all_consumers = options->consumers;
    if (!options->allocator.allocate)
        loader->options.allocator = (mt_block_allocator){allocate_plainly, release_plainly, NULL};

    const mt_status status = start(loader, err);
    if (status == MT_OK)
        *out = loader;
    else
        mt_loader_close(loader);
    return status;
}

void mt_loader_close(mt_loader *loader)
{
    if (!loader) return;
    pthread_mutex_lock(&loader->lock);
    loader->closing = true;
    pthread_cond_broadcast(&loader->has_room);
    pthread_mutex_unlock(&loader->lock);
    for (int i = 0; i < loader->started; i++) {
        mt_activity_wait("%s %d to end", title(loader), i);
        pthread_join(loader->fillers[i].thread, NULL);
        mt_activity_woken();
        mt_workspace_free(&loader->fillers[i].workspace);
    }

    for (int i = 0; loader->rings && i < loader->options.consumers; i++)
        close_ring(loader, &loader->rings[i]);
    mt_sampler_free(&loader->sampler);
    pthread_cond_destroy(&loader->has_room);
    pthread_mutex_destroy(&loader->lock);
    free(loader->fillers);
    free(loader->rings);
    free(loader);
}
