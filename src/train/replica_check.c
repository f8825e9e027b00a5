/* Compares the weights of all devices, so that a bad link or card is not trained on. */
#include "base/activity.h"
#include "base/clock.h"
#include "base/memory.h"
#include "train/trainer.h"

#include <inttypes.h>
#include <stdlib.h>

enum { PIECE_WORDS = 1 << 17, MOST_NAMED = 8 };

/* Each step can be undone, so a change in one word always changes the result. */
static uint64_t hash_words(uint64_t hash, const uint64_t *words, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        hash = (hash ^ words[i]) * UINT64_C(0x9e3779b97f4a7c15);
        hash ^= hash >> 32;
    }
    return hash;
}

static mt_status hash_weights(const mt_replica *replica, uint64_t *piece, uint64_t *hash,
                              mt_error *err)
{
    mt_device *device = replica->device;
    const uint64_t *weights = replica->regions.at[MT_REGION_WEIGHTS];
    const size_t words = replica->model->params.length * sizeof(float) / sizeof *weights;
    for (size_t at = 0; at < words; at += PIECE_WORDS) {
        const size_t count = words - at < PIECE_WORDS ? words - at : PIECE_WORDS;
        MT_TRY(device->backend->download(device, MT_STREAM_COMPUTE, piece, weights + at,
                                         count * sizeof *piece, err));
        MT_TRY(device->backend->synchronize(device, MT_STREAM_COMPUTE, err));
        *hash = hash_words(*hash, piece, count);
    }
    return MT_OK;
}

/* The first of the workers with the most common hash. */
static int most_agreed_with(const uint64_t *hashes, int workers)
{
    int best = 0, most = 0;
    for (int worker = 0; worker < workers && 2 * most <= workers; worker++) {
        int alike = 0;
        for (int other = 0; other < workers; other++)
            alike += hashes[other] == hashes[worker];
        if (alike > most) best = worker, most = alike;
    }
    return best;
}

static mt_status compare(void *trainer, mt_error *err)
{
    mt_trainer *t = trainer;
    const mt_session *session = t->session;
    const int workers = session->devices.total;
    MT_TRY(mt_ranks_sum(session->ranks, t->weight_hashes, (size_t)workers, MT_I64, err));
    const int usual = most_agreed_with(t->weight_hashes, workers);
    mt_text odd = {0};
    int count = 0;
    for (int worker = 0; worker < workers; worker++)
        if (t->weight_hashes[worker] != t->weight_hashes[usual] && ++count <= MOST_NAMED)
            mt_text_printf(&odd, "%s%s", count > 1 ? ", " : "", session->workers[worker].name);
    if (count)
        mt_error_set(err, MT_ERR_DEVICE,
                     "after step %" PRId64
                     " the weights on %s%s differ from those on %s, so a card "
                     "or a link is faulty. They were not saved. Run `mtrain selftest`, then resume "
                     "without that device, or with --set train.peer_copies=false",
                     t->state.step, mt_text_string(&odd), count > MOST_NAMED ? ", ..." : "",
                     session->workers[usual].name);
    mt_text_free(&odd);
    memset(t->weight_hashes, 0, (size_t)workers * sizeof *t->weight_hashes);
    t->checked_step = t->state.step;
    t->step_started = mt_seconds();
    return count ? MT_ERR_DEVICE : MT_OK;
}

mt_status mt_worker_check_replicas(mt_worker *w, mt_error *err)
{
    mt_trainer *t = w->trainer;
    if (t->session->devices.total == 1 || t->checked_step == t->state.step ||
        t->session->config.train.replica_check.unit == MT_SPAN_NEVER)
        return MT_OK;
    mt_activity_phase("check replicas");
    uint64_t *piece = mt_alloc(PIECE_WORDS, sizeof *piece, err);
    if (!piece) return MT_ERR_MEMORY;
    const mt_status status = hash_weights(&w->replica, piece, &t->weight_hashes[w->number], err);
    if (status != MT_OK) mt_replica_drain(&w->replica);
    free(piece);
    return status == MT_OK ? mt_team_meet(w->team, compare, t, err) : status;
}
