#include "train/skips.h"

#include "base/log.h"
#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>

struct mt_skip_note {
    uint32_t image;
    bool fatal;
    char message[1024];
};

void mt_skips_free(mt_skips *skips)
{
    free(skips->images);
    free(skips->notes);
}

mt_status mt_skips_note(mt_skips *skips, const mt_batch *batch, bool needed, mt_error *err)
{
    if (batch->unreadable_count == 0) return MT_OK;
    pthread_mutex_lock(&skips->lock);
    const mt_status status =
        mt_reserve(&skips->notes, &skips->note_capacity,
                   skips->note_count + (size_t)batch->unreadable_count, sizeof *skips->notes, err);
    for (int i = 0; status == MT_OK && i < batch->unreadable_count; i++) {
        mt_skip_note *note = &skips->notes[skips->note_count++];
        *note = (mt_skip_note){batch->unreadable[i].image, needed && batch->empty, ""};
        snprintf(note->message, sizeof note->message, "%s", batch->unreadable[i].message);
    }
    pthread_mutex_unlock(&skips->lock);
    return status;
}

/* Notes start with their image, so this orders both them and images. */
static int by_image(const void *a, const void *b)
{
    const uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;
    return (first > second) - (first < second);
}

/* Moves one note for each image that is not known yet to the front, and counts those. */
static size_t keep_new(const mt_skips *skips, mt_skip_note *notes, size_t count)
{
    size_t kept = 0;
    qsort(notes, count, sizeof *notes, by_image);
    for (size_t i = 0; i < count; i++)
        if ((kept == 0 || notes[kept - 1].image != notes[i].image) &&
            !(skips->count &&
              bsearch(&notes[i], skips->images, skips->count, sizeof(uint32_t), by_image)))
            notes[kept++] = notes[i];
    return kept;
}

static mt_status judge(mt_skips *skips, const mt_session *session, mt_skip_note *notes,
                       size_t count, mt_error *verdict, mt_error *err)
{
    const size_t allowed = (size_t)session->config.data.skip_unreadable;
    for (size_t i = 0; i < count; i++)
        if (notes[i].fatal) {
            mt_error_set(
                verdict, MT_ERR_INPUT,
                "%s; nor could the images that were tried in its place be read. Check that "
                "the data is still there",
                notes[i].message);
            return MT_OK;
        }
    count = keep_new(skips, notes, count);
    if (count == 0) return MT_OK;
    if (skips->count + count > allowed) {
        mt_error_set(verdict, MT_ERR_INPUT,
                     "%s. That makes %zu unreadable image%s and data.skip_unreadable allows %zu; "
                     "repair the file, or go on with --set data.skip_unreadable=%zu or more",
                     notes[0].message, skips->count + count, skips->count + count == 1 ? "" : "s",
                     allowed, skips->count + count);
        return MT_OK;
    }
    MT_TRY(mt_reserve(&skips->images, &skips->capacity, skips->count + count, sizeof *skips->images,
                      err));
    for (size_t i = 0; i < count; i++) {
        skips->images[skips->count++] = notes[i].image;
        mt_warn(session->log, "%s; skipping it (%zu of the %zu that data.skip_unreadable allows)",
                notes[i].message, skips->count, allowed);
    }
    qsort(skips->images, skips->count, sizeof *skips->images, by_image);
    return MT_OK;
}

mt_status mt_skips_settle(mt_skips *skips, const mt_session *session, mt_error *verdict,
                          mt_error *err)
{
    void *notes;
    size_t bytes;
    MT_TRY(mt_ranks_concatenate(session->ranks, skips->notes,
                                skips->note_count * sizeof *skips->notes, &notes, &bytes, err));
    skips->note_count = 0;
    const mt_status status =
        judge(skips, session, notes, bytes / sizeof *skips->notes, verdict, err);
    free(notes);
    return status;
}
