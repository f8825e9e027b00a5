/* Each consumer has a ring of slots. The unit of work is one image, so that many threads can share
 * one large micro-batch. A consumer that would wait fills its batch's unclaimed images itself: it
 * therefore waits only for images that a thread is already working on. */
#include "data/loader.h"

#include "base/memory.h"
#include "data/batch.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct {
    mt_batch batch;
    void *block;
    mt_sample *samples;
    uint32_t *images;
    int finished;   /* images */
    int failed;     /* the first image that failed, or the number of images */
    mt_error error; /* of that image */
} slot;

typedef struct {
    slot *slots;
    int slot_count;
    int per_step;            /* training: its micro-batches in each step */
    int64_t total;           /* batches in all */
    int64_t taken, released; /* batches */
    int64_t claimed;         /* images that are filled or being filled */
    mt_workspace workspace;  /* the consumer's own */
    pthread_cond_t filled;
} ring;

typedef struct {
    mt_loader *loader;
    pthread_t thread;
    mt_workspace workspace;
} filler;

struct mt_loader {
    mt_loader_options options;
    mt_batch_shape largest;
    int micro_batches; /* in a step */
    mt_sampler sampler;
    ring *rings;
    filler *fillers;
    int started;

    pthread_mutex_t lock; /* guards the counters of rings and slots, and `closing` */
    pthread_cond_t has_room;
    bool closing;
};

/* Where a consumer's batch stands among those of all consumers: the micro-batch's number since
 * training began, or the image to evaluate. */
static int64_t batch_number(const mt_loader *loader, const ring *queue, int64_t batch)
{
    const int64_t consumer = queue - loader->rings, consumers = loader->options.consumers;
    if (!loader->options.training) return batch * consumers + consumer;
    const int64_t step = loader->options.first_step + batch / queue->per_step;
    return step * loader->micro_batches + batch % queue->per_step * consumers + consumer;
}

/* The batch that the ring's next unclaimed image belongs to. */
static int64_t batch_in_hand(const mt_loader *loader, const ring *queue)
{
    return queue->claimed / loader->largest.images;
}

static void plan_batch(const mt_loader *loader, int64_t number, slot *into)
{
    const mt_loader_options *options = &loader->options;
    const int count = loader->largest.images;
    mt_size size = {0};
    for (int i = 0; i < count; i++) {
        into->samples[i] =
            options->training
                ? mt_training_sample(&loader->sampler, (uint64_t)(number * count + i))
                : mt_evaluation_sample(options->store, options->config, (uint32_t)number);
        into->images[i] = into->samples[i].image;
        size = mt_size_union(size, into->samples[i].transform.size);
    }
    size =
        mt_size_padded(size, options->training ? options->config->data.pad_to : MT_EVALUATION_PAD);
    const mt_batch_shape shape = {count, size.height, size.width, loader->largest.truth_capacity};
    mt_batch_clear(shape, into->block);
    into->batch = (mt_batch){shape, into->block, into->images};
    into->finished = 0;
    into->failed = count;
}

/* Claims the ring's next image and fills it. Called with the lock, which it drops meanwhile. */
static void fill_next_image(mt_loader *loader, ring *queue, mt_workspace *workspace)
{
    const int64_t batch = batch_in_hand(loader, queue);
    const int index = (int)(queue->claimed++ % loader->largest.images);
    slot *into = &queue->slots[batch % queue->slot_count];
    if (index == 0) plan_batch(loader, batch_number(loader, queue, batch), into);

    pthread_mutex_unlock(&loader->lock);
    mt_error err;
    const mt_status status = mt_batch_fill(workspace, loader->options.store, &into->samples[index],
                                           into->batch.shape, index, into->block, &err);
    pthread_mutex_lock(&loader->lock);

    if (status != MT_OK && index < into->failed) {
        into->failed = index;
        into->error = err;
    }
    if (++into->finished == loader->largest.images) pthread_cond_signal(&queue->filled);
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
    pthread_mutex_lock(&loader->lock);
    while (!loader->closing) {
        ring *queue = neediest_ring(loader);
        if (queue)
            fill_next_image(loader, queue, &self->workspace);
        else
            pthread_cond_wait(&loader->has_room, &loader->lock);
    }
    pthread_mutex_unlock(&loader->lock);
    return NULL;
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
        fill_next_image(loader, queue, &queue->workspace);
    while (from->finished < loader->largest.images)
        pthread_cond_wait(&queue->filled, &loader->lock);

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
    const int64_t share = (dealt + options->consumers - 1 - consumer) / options->consumers;
    queue->per_step = (int)share;
    queue->total = options->training && share > 0 ? INT64_MAX : share;

    const int count = queue->total < options->slots ? (int)queue->total : options->slots;
    if (!(queue->slots = mt_alloc((size_t)count, sizeof *queue->slots, err))) return MT_ERR_MEMORY;
    queue->slot_count = count;

    const size_t images = (size_t)loader->largest.images;
    for (slot *each = queue->slots; each < queue->slots + count; each++) {
        if (!(each->samples = mt_alloc(images, sizeof *each->samples, err)) ||
            !(each->images = mt_alloc(images, sizeof *each->images, err)))
            return MT_ERR_MEMORY;
        void *block;
        MT_TRY(options->allocator.allocate(options->allocator.context,
                                           mt_batch_layout_of(loader->largest).bytes, &block, err));
        each->block = block;
    }
    return MT_OK;
}

static void close_ring(const mt_block_allocator *allocator, ring *queue)
{
    for (int i = 0; i < queue->slot_count; i++) {
        if (queue->slots[i].block) allocator->release(allocator->context, queue->slots[i].block);
        free(queue->slots[i].samples);
        free(queue->slots[i].images);
    }
    free(queue->slots);
    mt_workspace_free(&queue->workspace);
    pthread_cond_destroy(&queue->filled);
}

static mt_status start(mt_loader *loader, mt_error *err)
{
    const mt_loader_options *options = &loader->options;
    if (!(loader->rings = mt_alloc((size_t)options->consumers, sizeof *loader->rings, err)))
        return MT_ERR_MEMORY;
    for (int i = 0; i < options->consumers; i++)
        loader->rings[i].filled = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    for (int i = 0; i < options->consumers; i++)
        MT_TRY(open_ring(loader, i, err));
    if (options->training)
        MT_TRY(mt_sampler_init(&loader->sampler, options->store, options->config, err));

    if (!(loader->fillers = mt_alloc((size_t)options->threads, sizeof *loader->fillers, err)))
        return MT_ERR_MEMORY;
    for (; loader->started < options->threads; loader->started++) {
        filler *each = &loader->fillers[loader->started];
        each->loader = loader;
        const int failure = pthread_create(&each->thread, NULL, run_filler, each);
        if (failure)
            return mt_fail(err, MT_ERR_MEMORY, "cannot start loader thread %d of %d: %s",
                           loader->started + 1, options->threads, mt_reason(failure).text);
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
    if (options->training ? config->data.min_size.count == 0 || config->data.pad_to == MT_AUTO
                          : config->eval.min_size == MT_AUTO)
        return mt_fail(err, MT_ERR_INTERNAL, "a loader was opened before mt_loader_resolve");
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
        .largest = mt_loader_largest_shape(options->config, options->store, options->training),
        .micro_batches = options->config->train.batch / options->config->train.micro_batch,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .has_room = PTHREAD_COND_INITIALIZER,
    };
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
        pthread_join(loader->fillers[i].thread, NULL);
        mt_workspace_free(&loader->fillers[i].workspace);
    }

    for (int i = 0; loader->rings && i < loader->options.consumers; i++)
        close_ring(&loader->options.allocator, &loader->rings[i]);
    mt_sampler_free(&loader->sampler);
    pthread_cond_destroy(&loader->has_room);
    pthread_mutex_destroy(&loader->lock);
    free(loader->fillers);
    free(loader->rings);
    free(loader);
}
