/* packer.h: what a loader needs to know of one kind of sample: which ones a batch holds, and how
 * they get into its block. Private to loader.c and its packers.
 * Ownership: the loader owns all of it. Threads: as stated per call. */
#ifndef MT_DATA_PACKER_H
#define MT_DATA_PACKER_H

#include "data/batch.h"
#include "data/loader.h"

#include <pthread.h>

/* Room for one batch. Threads fill it in parts. */
typedef struct {
    mt_batch batch;
    int64_t number; /* of the micro-batch since training began, or of the batch to evaluate */
    void *block;
    uint32_t *images; /* for each sample the one being tried, then the one used */

    /* Of pictures. */
    mt_sample *samples;
    mt_unreadable *unreadable; /* closed up when the batch is whole. Owns the messages */

    /* The loader's own. */
    int *fillers;   /* the thread at work on each part, if any */
    int finished;   /* parts */
    int failed;     /* the first part that failed, or the number of parts */
    mt_error error; /* of that part */
} mt_slot;

typedef struct {
    mt_loader_options options;

    /* Set by `open`. */
    mt_batch_shape largest;
    int part_size;     /* in samples */
    int64_t evaluated; /* how many things evaluation deals out */
    int views;         /* and the batches for each of them */
    mt_sampler sampler;

    pthread_mutex_t
        lock; /* guards the loader's rings, slots (but for their blocks) and `closing` */
    bool closing;
} mt_packing;

typedef struct {
    mt_status (*open)(mt_packing *packing, mt_error *err);
    /* Chooses the samples and the shape of batch `into->number`. It runs under the lock, and so
     * touches no file. */
    void (*plan)(const mt_packing *packing, mt_slot *into);
    /* Called with the lock, which it drops meanwhile. */
    mt_status (*fill)(mt_packing *packing, mt_slot *into, int part, mt_workspace *workspace,
                      mt_error *err);
    /* The file that an entry of `images` is read from, for one who waits for it. */
    const char *(*source)(const mt_packing *packing, uint32_t image);

    /* These may be NULL. A slot is closed also if it failed to open. */
    mt_status (*open_slot)(const mt_packing *packing, mt_slot *slot, mt_error *err);
    void (*finish)(mt_slot *whole);
    void (*close_slot)(const mt_packing *packing, mt_slot *slot);
} mt_packer;

extern const mt_packer mt_picture_packer, mt_question_packer;

#endif
