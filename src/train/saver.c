#include "train/saver.h"

#include "base/activity.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"
#include "io/residuals.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum { FIRST_PAUSE = 1, LONGEST_PAUSE = 60 }; /* seconds between tries */

/* The caller has the contents of an IDLE slot, and the thread those of a WRITING one. */
typedef struct {
    enum { IDLE, DUE, WRITING, HELD } state;
    mt_snapshot snapshot;
    mt_text metadata;
    int64_t step;
    bool saved;
    mt_error failure; /* of the latest try, until one succeeds */
} slot;

struct mt_saver {
    mt_run_folder *folder;
    const mt_params *params;
    int keep;
    const mt_log *log;
    mt_board *board;
    pthread_t thread;
    mt_save_kind taken;

    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t changed;
    slot slots[MT_SAVE_KINDS];
    mt_error refusal; /* a failure that another try would not mend */
    double pause, retry_at;
    bool closing;
};

static void empty_slot(slot *s)
{
    mt_snapshot_free(&s->snapshot);
    mt_text_free(&s->metadata);
}

static const char *path_of(const mt_saver *saver, mt_save_kind kind)
{
    const mt_run_folder *folder = saver->folder;
    return kind == MT_SAVE_LAST    ? folder->last
           : kind == MT_SAVE_BEST  ? folder->best
           : kind == MT_SAVE_STAGE ? folder->stage
                                   : folder->failed;
}

static mt_status write_checkpoint(const mt_saver *saver, mt_save_kind kind, mt_error *err)
{
    const slot *s = &saver->slots[kind];
    mt_writer writer;
    MT_TRY(mt_writer_open(&writer, path_of(saver, kind), err));
    const mt_status status =
        mt_checkpoint_write(&writer, &s->metadata, saver->params, &s->snapshot, err);
    if (kind != MT_SAVE_LAST) return mt_writer_close(&writer, status, err);
    return mt_run_folder_commit(saver->folder, &writer, status, s->step, saver->keep, err);
}

/* All that a resumed run needs beside the checkpoint reaches the disk before it. */
static mt_status write_last(const mt_saver *saver, mt_error *err)
{
    const slot *s = &saver->slots[MT_SAVE_LAST];
    MT_TRY(mt_run_folder_sync(saver->folder, err));
    if (!s->snapshot.residuals) return write_checkpoint(saver, MT_SAVE_LAST, err);
    char residuals[MT_PATH_MAX];
    MT_TRY(mt_run_folder_step_path(saver->folder, MT_STEP_RESIDUALS, s->step, residuals, err));
    MT_TRY(mt_residuals_write(residuals, s->step, &s->snapshot, err));
    const mt_status status = write_checkpoint(saver, MT_SAVE_LAST, err);
    if (status != MT_OK && s->step != saver->folder->last_step) unlink(residuals);
    return status;
}

/* Enters and leaves with the lock held. */
static void try_slot(mt_saver *saver, mt_save_kind kind)
{
    slot *s = &saver->slots[kind];
    const bool failing = s->failure.status != MT_OK;
    s->state = WRITING;
    pthread_mutex_unlock(&saver->lock);

    mt_activity_phase("saving");
    mt_activity_item(path_of(saver, kind));
    mt_error err = {0};
    const mt_status status =
        kind == MT_SAVE_LAST ? write_last(saver, &err) : write_checkpoint(saver, kind, &err);
    const bool held = status == MT_ERR_IO || status == MT_ERR_MEMORY;
    if (held && !failing)
        mt_warn(saver->log, "%s; step %" PRId64 " is not saved yet and will be tried again",
                err.message, s->step);
    if (status == MT_OK && failing)
        mt_info(saver->log, "%s: saved after all, at step %" PRId64, path_of(saver, kind), s->step);
    if (!held) empty_slot(s);
    mt_activity_phase("idle");

    pthread_mutex_lock(&saver->lock);
    s->state = held ? HELD : IDLE;
    s->saved = status == MT_OK;
    s->failure = held ? err : (mt_error){0};
    if (status != MT_OK && !held && saver->refusal.status == MT_OK) saver->refusal = err;
    if (held) saver->retry_at = mt_seconds() + saver->pause;
    pthread_cond_broadcast(&saver->changed);
}

/* The first slot in that state, or MT_SAVE_KINDS. */
static mt_save_kind find_slot(const mt_saver *saver, unsigned state)
{
    mt_save_kind kind = 0;
    while (kind < MT_SAVE_KINDS && saver->slots[kind].state != state)
        kind++;
    return kind;
}

static void try_as_asked(mt_saver *saver, mt_save_kind kind)
{
    if (!mt_activity_board()) mt_activity_join(saver->board, "saver");
    try_slot(saver, kind);
}

/* Off the board: a full disk must not pass for progress, and hide a stall from the watchdog. */
static void retry_unasked(mt_saver *saver)
{
    saver->pause = fmin(2 * saver->pause, LONGEST_PAUSE);
    mt_activity_leave();
    for (mt_save_kind kind = 0; kind < MT_SAVE_KINDS; kind++)
        if (saver->slots[kind].state == HELD) try_slot(saver, kind);
}

static void wait_for_work(mt_saver *saver, bool holding)
{
    const struct timespec until = mt_deadline(fmax(saver->retry_at - mt_seconds(), 0));
    mt_activity_wait("a checkpoint to write");
    if (holding)
        pthread_cond_timedwait(&saver->changed, &saver->lock, &until);
    else
        pthread_cond_wait(&saver->changed, &saver->lock);
    mt_activity_woken();
}

static void *saver_main(void *argument)
{
    mt_saver *saver = argument;
    mt_activity_join(saver->board, "saver");
    pthread_mutex_lock(&saver->lock);
    for (;;) {
        const mt_save_kind due = find_slot(saver, DUE);
        const bool holding = find_slot(saver, HELD) != MT_SAVE_KINDS;
        if (due != MT_SAVE_KINDS)
            try_as_asked(saver, due);
        else if (saver->closing)
            break;
        else if (holding && mt_seconds() >= saver->retry_at)
            retry_unasked(saver);
        else
            wait_for_work(saver, holding);
    }
    pthread_mutex_unlock(&saver->lock);
    mt_activity_leave();
    return NULL;
}

static void destroy(mt_saver *saver)
{
    for (int kind = 0; kind < MT_SAVE_KINDS; kind++)
        empty_slot(&saver->slots[kind]);
    pthread_cond_destroy(&saver->changed);
    pthread_mutex_destroy(&saver->lock);
    free(saver);
}

mt_status mt_saver_open(mt_run_folder *folder, const mt_params *params, int keep, const mt_log *log,
                        mt_saver **out, mt_error *err)
{
    mt_saver *saver = *out = mt_alloc(1, sizeof *saver, err);
    if (!saver) return MT_ERR_MEMORY;
    *saver = (mt_saver){.folder = folder,
                        .params = params,
                        .keep = keep,
                        .log = log,
                        .board = mt_activity_board(),
                        .lock = PTHREAD_MUTEX_INITIALIZER};
    mt_init_timed_condition(&saver->changed);

    if (mt_thread_start(&saver->thread, saver_main, saver, "the thread that saves", err) == MT_OK)
        return MT_OK;
    destroy(saver);
    *out = NULL;
    return err->status;
}

void mt_saver_close(mt_saver *saver)
{
    if (!saver) return;
    pthread_mutex_lock(&saver->lock);
    saver->closing = true;
    pthread_cond_broadcast(&saver->changed);
    pthread_mutex_unlock(&saver->lock);
    mt_activity_wait("saver");
    pthread_join(saver->thread, NULL);
    mt_activity_woken();
    destroy(saver);
}

static void wait_until_tried(mt_saver *saver, const slot *s)
{
    while (s->state == DUE || s->state == WRITING) {
        mt_activity_wait("saver");
        pthread_cond_wait(&saver->changed, &saver->lock);
        mt_activity_woken();
    }
}

mt_status mt_saver_take(mt_saver *saver, mt_save_kind kind, int moments, mt_snapshot **snapshot,
                        mt_error *err)
{
    slot *s = &saver->slots[kind];
    pthread_mutex_lock(&saver->lock);
    wait_until_tried(saver, s);
    const mt_status status = saver->refusal.status;
    if (status == MT_OK)
        s->state = IDLE;
    else
        *err = saver->refusal;
    pthread_mutex_unlock(&saver->lock);
    MT_TRY(status);

    empty_slot(s);
    saver->taken = kind;
    *snapshot = &s->snapshot;
    return mt_snapshot_allocate(&s->snapshot, saver->params, moments, err);
}

mt_status mt_saver_submit(mt_saver *saver, const mt_checkpoint_info *info, mt_error *err)
{
    slot *s = &saver->slots[saver->taken], *best = &saver->slots[MT_SAVE_BEST];
    MT_TRY(mt_checkpoint_describe(info, &s->metadata, err));
    s->step = info->step;
    pthread_mutex_lock(&saver->lock);
    s->state = DUE;
    s->saved = false;
    if (best->state == HELD) best->state = DUE;
    saver->pause = FIRST_PAUSE;
    pthread_cond_broadcast(&saver->changed);
    pthread_mutex_unlock(&saver->lock);
    return MT_OK;
}

static void wait_for_all(mt_saver *saver)
{
    for (int kind = 0; kind < MT_SAVE_KINDS; kind++)
        wait_until_tried(saver, &saver->slots[kind]);
}

mt_status mt_saver_flush(mt_saver *saver, mt_error *err)
{
    pthread_mutex_lock(&saver->lock);
    wait_for_all(saver);
    for (int kind = 0; kind < MT_SAVE_KINDS; kind++)
        if (saver->slots[kind].state == HELD) saver->slots[kind].state = DUE;
    pthread_cond_broadcast(&saver->changed);
    wait_for_all(saver);

    const mt_error *failure = &saver->refusal;
    if (failure->status == MT_OK) failure = &saver->slots[MT_SAVE_LAST].failure;
    if (failure->status == MT_OK) failure = &saver->slots[MT_SAVE_BEST].failure;
    if (failure->status == MT_OK) failure = &saver->slots[MT_SAVE_STAGE].failure;
    const mt_status status = failure->status;
    if (status != MT_OK) *err = *failure;
    pthread_mutex_unlock(&saver->lock);
    return status == MT_OK ? mt_run_folder_sync(saver->folder, err) : status;
}

bool mt_saver_saved(mt_saver *saver, mt_save_kind kind)
{
    pthread_mutex_lock(&saver->lock);
    const bool saved = saver->slots[kind].saved;
    pthread_mutex_unlock(&saver->lock);
    return saved;
}
