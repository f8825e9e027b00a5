/* loader.h: reads and prepares micro-batches ahead of the workers.
 * What a micro-batch holds depends on the config, the store, its files and its number alone: not
 * on the number of consumers, threads or ranks, nor on where the run was resumed.
 * Ownership: the loader owns its threads and batches. It borrows the store or quiz, the config, the
 *   proposals and the cache, which must outlive it.
 * Threads: each consumer number belongs to one thread at a time. The loader's threads join the
 *   activity board of the thread that opens it. */
#ifndef MT_DATA_LOADER_H
#define MT_DATA_LOADER_H

#include "base/config.h"
#include "data/batch_needs.h"
#include "data/image_cache.h"
#include "data/proposals.h"
#include "data/quiz.h"
#include "math/batch_layout.h"

/* How many images are tried for one training sample, its own included. */
enum { MT_LOADER_TRIES = 32 };

typedef struct {
    uint32_t image;      /* index in the store */
    const char *message; /* names the file and the cause */
} mt_unreadable;

typedef struct {
    mt_batch_shape shape;
    const void *block;      /* laid out by mt_batch_layout_of(shape) */
    const uint32_t *images; /* index in the store of each sample's own image, or its question's */
    int spare;              /* samples at the end that only fill up evaluation's last batch */
    /* By place in the batch, then by try; an image may come more than once. In training each was
     * replaced by another, unless the batch is empty. */
    const mt_unreadable *unreadable;
    int unreadable_count;
    /* Some sample has no picture: it is black and has no boxes. A graph can run on the block, but
     * the result must not be used. */
    bool empty;
} mt_batch;

/* Where blocks come from, so that a back end can pin them. Called only in open and close. */
typedef struct {
    mt_status (*allocate)(void *context, size_t bytes, void **out, mt_error *err);
    void (*release)(void *context, void *memory);
    void *context;
} mt_block_allocator;

/* Training: micro-batch m of every step goes to the job's consumer m % all_consumers, without end.
 * Evaluation: image i goes, alone, padded to a multiple of 32 and with no truth, to the job's
 * consumer i % all_consumers, as one batch for each of its views. Questions are dealt likewise, but
 * train.micro_batch at a time. */
typedef struct {
    const mt_store *store;
    const mt_config *config; /* after mt_loader_resolve */
    bool training;
    mt_model_needs needs;
    const mt_proposals *proposals; /* of the store, if they are needed */
    const double *class_ap;        /* for image weights, or NULL; read only by mt_loader_open */
    int64_t first_step;            /* steps already done */
    /* This loader's consumers are numbered from 0, and are the job's from `first_consumer` on. */
    int consumers, first_consumer;
    int all_consumers; /* 0 means `consumers` */
    int slots;         /* batches per consumer, held or ready */
    int threads;       /* with none, mt_loader_next does the work */
    mt_block_allocator allocator;
    mt_image_cache *cache; /* or NULL */
    /* Polled by a consumer while it waits; a failure ends the wait and is returned. May be NULL. */
    mt_status (*check)(void *context, mt_error *err);
    void *check_context;
    const mt_quiz *quiz; /* in place of the store */
} mt_loader_options;

typedef struct mt_loader mt_loader;

static inline bool mt_needs_proposals(mt_model_needs needs, bool training)
{
    return training ? needs.training_proposals : needs.test_proposals;
}

/* Replaces `auto` in data.min_size, data.pad_to and eval.min_size by values fit for `store`. With
 * none it does so for evaluation alone, and chooses the largest size that it ever would. */
mt_status mt_loader_resolve(mt_config *config, const mt_store *store, mt_error *err);
/* No batch has more pixels than this one, and all have its capacities. That for proposals is
 * data.proposals_train or data.proposals_test, so it is known before there are any. */
mt_batch_shape mt_loader_largest_shape(const mt_config *config, const mt_store *store,
                                       mt_model_needs needs, bool training);
/* No image of any size has more pixels in evaluation than this. */
mt_batch_shape mt_loader_bounding_shape(const mt_config *config);

mt_status mt_loader_open(const mt_loader_options *options, mt_loader **out, mt_error *err);
/* Blocks for the consumer's next batch, lent until released; NULL after evaluation's last, and
 * for a consumer that is dealt nothing. An unreadable image is no failure: see mt_batch. */
mt_status mt_loader_next(mt_loader *loader, int consumer, const mt_batch **batch, mt_error *err);
/* Gives back the oldest batch that the consumer holds. It may hold up to `slots` at once. */
void mt_loader_release(mt_loader *loader, int consumer);
/* Joins the threads. Accepts NULL. */
void mt_loader_close(mt_loader *loader);

#endif
