/* Each consumer has a ring of slots. The unit of work is one part of a batch, so that many threads
 * can share a large one. A consumer that would wait fills its batch's unclaimed parts itself: it
 * therefore waits only for parts that a thread is already working on. */
#include "data/loader.h"

#include "base/activity.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/thread.h"
#include "data/packer.h"

#include <pthread.h>
#include <stdlib.h>

enum { NOBODY = -1 };
static const double poll_seconds = 0.05;

typedef struct {
    mt_loader *loader;
    int number; /* of a thread; NOBODY for a consumer */
    pthread_t thread;
    mt_workspace workspace;
} filler;

typedef struct {
    mt_slot *slots;
    int slot_count;
    int per_step;            /* training: its micro-batches in each step */
    int64_t total;           /* batches in all */
    int64_t taken, released; /* batches */
    int64_t claimed;         /* parts that are filled or being filled */
    filler consumer;
    pthread_cond_t filled;
} ring;

struct mt_loader {
    const mt_packer *packer;
    mt_packing packing;
    int parts;         /* of a batch */
    int micro_batches; /* in a step */
    mt_board *board;
    ring *rings;
    filler *fillers;
    int started;
    pthread_cond_t has_room;
};

/* Of its threads. */
static const char *title(const mt_loader *loader)
{
    return loader->packing.options.training ? "loader" : "eval loader";
}

/* Where a consumer's batch stands among those of all consumers: the micro-batch's number since
 * training began, or that of the view to evaluate, counted image by image. */
static int64_t batch_number(const mt_loader *loader, const ring *queue, int64_t batch)
{
    const int64_t consumer = loader->packing.options.first_consumer + (queue - loader->rings);
    const int64_t consumers = loader->packing.options.all_consumers;
    const int views = loader->packing.views;
    if (!loader->packing.options.training)
        return (batch / views * consumers + consumer) * views + batch % views;
    const int64_t step = loader->packing.options.first_step + batch / queue->per_step;
    return step * loader->micro_batches + batch % queue->per_step * consumers + consumer;
}

/* The batch that the ring's next unclaimed part belongs to. */
static int64_t batch_in_hand(const mt_loader *loader, const ring *queue)
{
    return queue->claimed / loader->parts;
}

/* Claims the ring's next part and fills it. Called with the lock, which it drops meanwhile. */
static void fill_next_part(mt_loader *loader, ring *queue, filler *self)
{
    const int64_t batch = batch_in_hand(loader, queue);
    const int index = (int)(queue->claimed++ % loader->parts);
    mt_slot *into = &queue->slots[batch % queue->slot_count];
    if (index == 0) {
        into->number = batch_number(loader, queue, batch);
        into->finished = 0;
        into->failed = loader->parts;
        loader->packer->plan(&loader->packing, into);
    }

    mt_error err;
    into->fillers[index] = self->number;
    if (loader->packer->fill(&loader->packing, into, index, &self->workspace, &err) != MT_OK &&
        index < into->failed) {
        into->failed = index;
        into->error = err;
    }
    into->fillers[index] = NOBODY;
    if (++into->finished < loader->parts) return;
    if (loader->packer->finish) loader->packer->finish(into);
    pthread_cond_signal(&queue->filled);
}

/* Of the rings with room, the one whose consumer has the fewest batches ahead of it. */
static ring *neediest_ring(const mt_loader *loader)
{
    ring *best = NULL;
    int64_t best_lead = 0, best_number = 0;
    for (ring *queue = loader->rings; queue < loader->rings + loader->packing.options.consumers;
         queue++) {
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
    pthread_mutex_lock(&loader->packing.lock);
    while (!loader->packing.closing) {
        ring *queue = neediest_ring(loader);
        if (queue) {
            fill_next_part(loader, queue, self);
        } else {
            mt_activity_phase(NULL);
            mt_activity_wait("a worker to use a batch");
            pthread_cond_wait(&loader->has_room, &loader->packing.lock);
            mt_activity_woken();
        }
    }
    pthread_mutex_unlock(&loader->packing.lock);
    mt_activity_leave();
    return NULL;
}

/* Called with the lock, while a loader thread works on that part. Returns when it has done with
 * the file. */
static mt_status wait_for_part(mt_loader *loader, ring *queue, const mt_slot *from, int index,
                               mt_error *err)
{
    const mt_loader_options *options = &loader->packing.options;
    const uint32_t *first = from->images + (ptrdiff_t)index * loader->packing.part_size;
    const uint32_t image = *first;
    mt_status status = MT_OK;
    mt_activity_wait("%s %d, which has %s", title(loader), from->fillers[index],
                     loader->packer->source(&loader->packing, image));
    while (status == MT_OK && from->fillers[index] != NOBODY && *first == image) {
        const struct timespec deadline = mt_deadline(poll_seconds);
        if (pthread_cond_timedwait(&queue->filled, &loader->packing.lock, &deadline) == 0 ||
            !options->check)
            continue;
        pthread_mutex_unlock(&loader->packing.lock);
        status = options->check(options->check_context, err);
        pthread_mutex_lock(&loader->packing.lock);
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

    const mt_slot *from = &queue->slots[queue->taken % queue->slot_count];
    while (batch_in_hand(loader, queue) == queue->taken)
        fill_next_part(loader, queue, &queue->consumer);
    for (int i = 0; i < loader->parts; i++)
        while (from->fillers[i] != NOBODY)
            MT_TRY(wait_for_part(loader, queue, from, i, err));

    if (from->failed < loader->parts) {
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
    pthread_mutex_lock(&loader->packing.lock);
    const mt_status status = take_batch(loader, &loader->rings[consumer], batch, err);
    pthread_mutex_unlock(&loader->packing.lock);
    return status;
}

void mt_loader_release(mt_loader *loader, int consumer)
{
    ring *queue = &loader->rings[consumer];
    pthread_mutex_lock(&loader->packing.lock);
    if (queue->released < queue->taken) queue->released++;
    pthread_cond_broadcast(&loader->has_room);
    pthread_mutex_unlock(&loader->packing.lock);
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
    const mt_packing *packing = &loader->packing;
    const mt_loader_options *options = &packing->options;
    ring *queue = &loader->rings[consumer];
    const int64_t dealt = options->training ? loader->micro_batches : packing->evaluated;
    const int64_t all = options->all_consumers;
    const int64_t share = (dealt + all - 1 - options->first_consumer - consumer) / all;
    queue->consumer.number = NOBODY;
    queue->per_step = (int)share;
    queue->total = options->training && share > 0 ? INT64_MAX : share * packing->views;

    const int count = queue->total < options->slots ? (int)queue->total : options->slots;
    if (!(queue->slots = mt_alloc((size_t)count, sizeof *queue->slots, err))) return MT_ERR_MEMORY;
    queue->slot_count = count;

    for (mt_slot *each = queue->slots; each < queue->slots + count; each++) {
        if (!(each->images =
                  mt_alloc((size_t)packing->largest.images, sizeof *each->images, err)) ||
            !(each->fillers = mt_alloc((size_t)loader->parts, sizeof *each->fillers, err)))
            return MT_ERR_MEMORY;
        if (loader->packer->open_slot) MT_TRY(loader->packer->open_slot(packing, each, err));
        void *block;
        MT_TRY(options->allocator.allocate(
            options->allocator.context, mt_batch_layout_of(packing->largest).bytes, &block, err));
        each->block = block;
    }
    return MT_OK;
}

static void close_ring(const mt_loader *loader, ring *queue)
{
    const mt_block_allocator *allocator = &loader->packing.options.allocator;
    for (int i = 0; i < queue->slot_count; i++) {
        mt_slot *each = &queue->slots[i];
        if (each->block) allocator->release(allocator->context, each->block);
        if (loader->packer->close_slot) loader->packer->close_slot(&loader->packing, each);
        free(each->images);
        free(each->fillers);
    }
    free(queue->slots);
    mt_workspace_free(&queue->consumer.workspace);
    pthread_cond_destroy(&queue->filled);
}

static mt_status start(mt_loader *loader, mt_error *err)
{
    const mt_loader_options *options = &loader->packing.options;
    mt_packing *packing = &loader->packing;
    MT_TRY(loader->packer->open(packing, err));
    loader->parts = (packing->largest.images + packing->part_size - 1) / packing->part_size;
    if (!(loader->rings = mt_alloc((size_t)options->consumers, sizeof *loader->rings, err)))
        return MT_ERR_MEMORY;
    for (int i = 0; i < options->consumers; i++)
        mt_init_timed_condition(&loader->rings[i].filled);
    for (int i = 0; i < options->consumers; i++)
        MT_TRY(open_ring(loader, i, err));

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
    if (options->consumers < 1 || options->slots < 1 || options->threads < 0)
        return mt_fail(err, MT_ERR_INTERNAL,
                       "a loader cannot have %d consumers, %d slots, %d threads",
                       options->consumers, options->slots, options->threads);
    const int all = options->all_consumers ? options->all_consumers : options->consumers;
    if (options->first_consumer < 0 || options->first_consumer > all - options->consumers)
        return mt_fail(err, MT_ERR_INTERNAL, "a loader cannot serve %d consumers from %d on, of %d",
                       options->consumers, options->first_consumer, all);
    return MT_OK;
}

mt_status mt_loader_open(const mt_loader_options *options, mt_loader **out, mt_error *err)
{
    *out = NULL;
    MT_TRY(check_options(options, err));
    mt_loader *loader = mt_alloc(1, sizeof *loader, err);
    if (!loader) return MT_ERR_MEMORY;
    *loader = (mt_loader){
        .packer = options->quiz ? &mt_question_packer : &mt_picture_packer,
        .packing = {.options = *options, .lock = PTHREAD_MUTEX_INITIALIZER},
        .micro_batches = options->config->train.batch / options->config->train.micro_batch,
        .board = mt_activity_board(),
        .has_room = PTHREAD_COND_INITIALIZER,
    };
    if (!options->all_consumers) loader->packing.options.all_consumers = options->consumers;
    if (!options->allocator.allocate)
        loader->packing.options.allocator =
            (mt_block_allocator){allocate_plainly, release_plainly, NULL};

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
    pthread_mutex_lock(&loader->packing.lock);
    loader->packing.closing = true;
    pthread_cond_broadcast(&loader->has_room);
    pthread_mutex_unlock(&loader->packing.lock);
    for (int i = 0; i < loader->started; i++) {
        mt_activity_wait("%s %d to end", title(loader), i);
        pthread_join(loader->fillers[i].thread, NULL);
        mt_activity_woken();
        mt_workspace_free(&loader->fillers[i].workspace);
    }

    for (int i = 0; loader->rings && i < loader->packing.options.consumers; i++)
        close_ring(loader, &loader->rings[i]);
    mt_sampler_free(&loader->packing.sampler);
    pthread_cond_destroy(&loader->has_room);
    pthread_mutex_destroy(&loader->packing.lock);
    free(loader->fillers);
    free(loader->rings);
    free(loader);
}
