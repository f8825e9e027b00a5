/* skips.h: the images of a split that could not be read, and whether the run may go on without.
 * Ownership: it owns its arrays. Start it as MT_NO_SKIPS.
 * Threads: any worker may note; settling is for one thread of every rank, while none notes. */
#ifndef MT_TRAIN_SKIPS_H
#define MT_TRAIN_SKIPS_H

#include "train/session.h"

#include <pthread.h>

typedef struct mt_skip_note mt_skip_note;

typedef struct {
    uint32_t *images; /* rising */
    size_t count, capacity;

    pthread_mutex_t lock; /* guards the notes */
    mt_skip_note *notes;
    size_t note_count, note_capacity;
} mt_skips;

#define MT_NO_SKIPS ((mt_skips){.lock = PTHREAD_MUTEX_INITIALIZER})

void mt_skips_free(mt_skips *skips);

/* Keeps what `batch` says of unreadable images. `needed`: the run cannot do without the batch. */
mt_status mt_skips_note(mt_skips *skips, const mt_batch *batch, bool needed, mt_error *err);

/* Takes the notes of all ranks. If data.skip_unreadable allows for their images, adds and names the
 * new ones. If not, adds none and fills `verdict`, which is otherwise left alone. */
mt_status mt_skips_settle(mt_skips *skips, const mt_session *session, mt_error *verdict,
                          mt_error *err);

#endif
