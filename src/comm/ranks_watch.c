#include "comm/ranks_watch.h"

#include "base/activity.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/thread.h"

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum { DEFAULT_TIMEOUT_SECONDS = 120, LEAST_MISSED_BEATS = 5, BULLETINS_A_SECOND = 200 };

typedef struct {
    char name[MT_HOST_BYTES + 24];
    mt_bulletin said;
    double silence;
    bool lost;
} peer;

struct mt_ranks_watch {
    mt_transport *transport;
    double interval;
    pthread_t thread;
    atomic_bool failed;
    _Atomic uint64_t own_progress, others_progress;

    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t ending;
    bool ended;
    double timeout, last_beat;
    uint64_t finished; /* calls */
    mt_bulletin own;
    peer peers[]; /* by rank; this one's has only a name */
};

/* A later failure can still end calls that the first would let finish. */
static void note_failure(mt_ranks_watch *w, const mt_error *why, int lost, uint64_t limit)
{
    if (lost != MT_NOBODY) w->peers[lost].lost = true;
    if (!w->own.failed || limit < w->own.limit) w->own.limit = limit;
    if (w->own.failed) return;
    w->own.failed = true;
    w->own.error = *why;
    w->own.lost = lost;
    atomic_store(&w->failed, true);
}

static void hear(mt_ranks_watch *w)
{
    uint64_t progress = 0;
    for (int rank = 0; rank < w->transport->count; rank++) {
        if (rank == w->transport->own) continue;
        peer *p = &w->peers[rank];
        const uint64_t beats = p->said.beats;
        w->transport->read(w->transport, rank, &p->said);
        if (p->said.beats != beats) p->silence = 0;
        if (p->said.failed) note_failure(w, &p->said.error, p->said.lost, p->said.limit);
        progress += p->said.progress;
    }
    atomic_store(&w->others_progress, progress);
}

static bool speak(mt_ranks_watch *w)
{
    w->own.beats++;
    w->own.progress = atomic_load(&w->own_progress);
    return w->transport->post(w->transport, &w->own);
}

static double patience(const mt_ranks_watch *w)
{
    return fmax(w->timeout, LEAST_MISSED_BEATS * w->interval);
}

static void find_silent(mt_ranks_watch *w)
{
    /* Only time in which this rank ran counts, so a job that was suspended as a whole goes on. */
    const double now = mt_seconds(), passed = fmin(now - w->last_beat, 2 * w->interval);
    w->last_beat = now;
    const bool in_call = w->own.entered > w->finished;
    for (int rank = 0; rank < w->transport->count; rank++) {
        peer *p = &w->peers[rank];
        if (rank == w->transport->own || (p->said.left && !in_call)) continue;
        p->silence += passed;
        if (p->silence <= patience(w) + w->interval) continue;
        mt_error why;
        mt_error_set(&why, MT_ERR_STALLED,
                     "%s has given no sign of life for %g s (ranks.timeout): it is dead, stopped "
                     "or cut off",
                     p->name, w->timeout);
        note_failure(w, &why, rank, 0);
    }
}

static bool beat(mt_ranks_watch *w)
{
    hear(w);
    find_silent(w);
    return speak(w);
}

static void *keep_watch(void *context)
{
    mt_ranks_watch *w = context;
    pthread_mutex_lock(&w->lock);
    while (!w->ended) {
        beat(w);
        const struct timespec next = mt_deadline(w->interval);
        pthread_cond_timedwait(&w->ending, &w->lock, &next);
    }
    pthread_mutex_unlock(&w->lock);
    return NULL;
}

static void release(mt_ranks_watch *w)
{
    pthread_cond_destroy(&w->ending);
    pthread_mutex_destroy(&w->lock);
    free(w);
}

mt_status mt_ranks_watch_start(mt_transport *transport, mt_ranks_watch **watch, mt_error *err)
{
    mt_ranks_watch *w = mt_alloc(1, sizeof *w + (size_t)transport->count * sizeof(peer), err);
    if (!w) return MT_ERR_MEMORY;
    w->transport = transport;
    w->interval = fmax(MT_BEAT_SECONDS, (double)transport->count / BULLETINS_A_SECOND);
    w->timeout = DEFAULT_TIMEOUT_SECONDS;
    w->last_beat = mt_seconds();
    w->own.lost = MT_NOBODY;
    for (int rank = 0; rank < transport->count; rank++)
        snprintf(w->peers[rank].name, sizeof w->peers[rank].name, "rank %d", rank);
    pthread_mutex_init(&w->lock, NULL);
    mt_init_timed_condition(&w->ending);
    const mt_status status = mt_thread_start(&w->thread, keep_watch, w, "a thread", err);
    if (status == MT_OK)
        *watch = w;
    else
        release(w);
    return status;
}

static bool others_are_gone(const mt_ranks_watch *w)
{
    for (int rank = 0; rank < w->transport->count; rank++)
        if (rank != w->transport->own && !w->peers[rank].said.left && !w->peers[rank].lost)
            return false;
    return true;
}

/* While all is well there is no limit: rank 0 may be writing for long, and is known to live. */
static void stay_for_others(mt_ranks_watch *w)
{
    double last_well = mt_seconds();
    for (;;) {
        const bool delivered = beat(w);
        if (others_are_gone(w) && (delivered || w->own.failed)) return;
        if (!w->own.failed && !others_are_gone(w)) last_well = mt_seconds();
        if (mt_seconds() - last_well > MT_GRACE_SECONDS) return;
        mt_nap(w->interval / 10);
    }
}

bool mt_ranks_watch_end(mt_ranks_watch *w, const mt_error *outcome)
{
    pthread_mutex_lock(&w->lock);
    w->ended = true;
    pthread_cond_signal(&w->ending);
    pthread_mutex_unlock(&w->lock);
    pthread_join(w->thread, NULL);

    if (!w->own.failed) w->own.limit = w->finished;
    if (!w->own.failed && outcome) w->own.error = *outcome;
    w->own.left = true;
    w->own.entered = w->finished;
    speak(w);
    if (!w->transport->supervised) stay_for_others(w);
    const bool clean = !w->own.failed && others_are_gone(w);
    release(w);
    return clean;
}

void mt_ranks_watch_set_hosts(mt_ranks_watch *w, const mt_host *hosts)
{
    pthread_mutex_lock(&w->lock);
    for (int rank = 0; rank < w->transport->count; rank++)
        snprintf(w->peers[rank].name, sizeof w->peers[rank].name, MT_RANK_NAME, rank,
                 hosts[rank].text);
    pthread_mutex_unlock(&w->lock);
}

const char *mt_ranks_watch_name(const mt_ranks_watch *w, int rank)
{
    return w->peers[rank].name;
}

void mt_ranks_watch_set_timeout(mt_ranks_watch *w, double seconds)
{
    pthread_mutex_lock(&w->lock);
    w->timeout = seconds;
    pthread_mutex_unlock(&w->lock);
}

void mt_ranks_watch_note_progress(mt_ranks_watch *w, uint64_t own)
{
    atomic_store(&w->own_progress, own);
}

uint64_t mt_ranks_watch_progress(mt_ranks_watch *w)
{
    return atomic_load(&w->others_progress);
}

void mt_ranks_watch_fail(mt_ranks_watch *w, const mt_error *why)
{
    pthread_mutex_lock(&w->lock);
    hear(w); /* `why` may only be the effect of another rank's failure */
    note_failure(w, why, MT_NOBODY, w->finished);
    speak(w);
    pthread_mutex_unlock(&w->lock);
}

mt_status mt_ranks_watch_check(mt_ranks_watch *w, mt_error *err)
{
    if (!atomic_load(&w->failed)) return MT_OK;
    *err = w->own.error; /* no longer changes */
    return err->status;
}

/* When a host goes down, its ranks reach the timeout one after another. */
static bool can_report(const mt_ranks_watch *w, const peer *p)
{
    if (p->said.left) return p->said.failed;
    return !p->lost && p->silence < patience(w) / 2;
}

bool mt_ranks_watch_reports(mt_ranks_watch *w)
{
    pthread_mutex_lock(&w->lock);
    bool reports = true;
    for (int rank = 0; rank < w->transport->own && reports; rank++)
        reports = w->own.failed && !w->transport->supervised && !can_report(w, &w->peers[rank]);
    pthread_mutex_unlock(&w->lock);
    return reports;
}

mt_status mt_ranks_watch_enter(mt_ranks_watch *w, mt_error *err)
{
    MT_TRY(mt_ranks_watch_check(w, err));
    pthread_mutex_lock(&w->lock);
    w->own.entered++;
    pthread_mutex_unlock(&w->lock);
    return MT_OK;
}

void mt_ranks_watch_finish(mt_ranks_watch *w)
{
    pthread_mutex_lock(&w->lock);
    w->finished = w->own.entered;
    pthread_mutex_unlock(&w->lock);
}

static void note_departure(mt_ranks_watch *w, const peer *p)
{
    mt_error why = p->said.error;
    if (why.status == MT_OK)
        mt_error_set(&why, MT_ERR_STALLED, "%s has left the job, and the others still need it",
                     p->name);
    else if (!p->said.failed)
        mt_error_prefix(&why, "%s", p->name);
    note_failure(w, &why, MT_NOBODY, p->said.limit);
}

mt_status mt_ranks_watch_linger(mt_ranks_watch *w, mt_error *err)
{
    enum { MOST_NAMED = 3 };
    mt_text behind = {0};
    int count = 0;
    pthread_mutex_lock(&w->lock);
    const uint64_t call = w->own.entered;
    for (int rank = 0; rank < w->transport->count; rank++) {
        const peer *p = &w->peers[rank];
        if (p->said.left && p->said.limit < call) note_departure(w, p);
        if (rank == w->transport->own || p->said.entered >= call) continue;
        if (++count <= MOST_NAMED) mt_text_printf(&behind, "%s%s", count > 1 ? ", " : "", p->name);
    }
    const bool doomed = w->own.failed && w->own.limit < call;
    pthread_mutex_unlock(&w->lock);
    if (count > MOST_NAMED) mt_text_printf(&behind, " and %d more", count - MOST_NAMED);
    mt_activity_wait_for(MT_WAIT_RANK, "%s", count ? mt_text_string(&behind) : MT_OTHER_RANKS);
    mt_text_free(&behind);
    return doomed ? mt_ranks_watch_check(w, err) : MT_OK;
}
