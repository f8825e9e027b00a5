/* loader.h: decodes and augments micro-batches ahead of the workers.
 * What a micro-batch holds depends on the config, the store and its number alone: not on the
 * number of consumers or threads, nor on where the run was resumed.
 * Ownership: the loader owns its threads and batches. It borrows the store and the config, which
 *   must outlive it.
 * Threads: each consumer number belongs to one thread at a time. */
#ifndef MT_DATA_LOADER_H
#define MT_DATA_LOADER_H

#include "base/config.h"
#include "data/store.h"
#include "math/batch_layout.h"

typedef struct {
    mt_batch_shape shape;
    const void *block;      /* laid out by mt_batch_layout_of(shape) */
    const uint32_t *images; /* index in the store of each image */
} mt_batch;

/* Where blocks come from, so that a back end can pin them. Called only in open and close. */
typedef struct {
    mt_status (*allocate)(void *context, size_t bytes, void **out, mt_error *err);
    void (*release)(void *context, void *memory);
    void *context;
} mt_block_allocator;

/* Training: micro-batch m of every step goes to consumer m % consumers, without end.
 * Evaluation: image i goes, alone, padded to a multiple of 32 and with no truth, to consumer
 * i % consumers. */
typedef struct {
    const mt_store *store;
    const mt_config *config; /* after mt_loader_resolve */
    bool training;
    int64_t first_step; /* steps already done */
    int consumers;
    int slots;   /* batches per consumer, held or ready */
    int threads; /* with none, mt_loader_next does the work */
    mt_block_allocator allocator;
} mt_loader_options;

typedef struct mt_loader mt_loader;

/* Replaces `auto` in data.min_size, data.pad_to and eval.min_size by values fit for `store`. */
mt_status mt_loader_resolve(mt_config *config, const mt_store *store, mt_error *err);
/* Steps that see every image once; not a whole number in general. */
double mt_loader_steps_per_epoch(const mt_config *config, const mt_store *store);
/* No batch has more pixels or truth capacity than this one. */
mt_batch_shape mt_loader_largest_shape(const mt_config *config, const mt_store *store,
                                       bool training);

mt_status mt_loader_open(const mt_loader_options *options, mt_loader **out, mt_error *err);
/* Blocks for the consumer's next batch, lent until released; NULL after evaluation's last. An
 * unreadable image fails the call that would have returned it. */
mt_status mt_loader_next(mt_loader *loader, int consumer, const mt_batch **batch, mt_error *err);
/* Gives back the oldest batch that the consumer holds. It may hold up to `slots` at once. */
void mt_loader_release(mt_loader *loader, int consumer);
/* Joins the threads. Accepts NULL. */
void mt_loader_close(mt_loader *loader);

#endif
