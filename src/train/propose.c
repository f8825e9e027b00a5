#include "train/propose.h"

#include "base/log.h"
#include "train/sweep.h"

static mt_status keep(void *proposals, uint32_t image, mt_found found, mt_error *err)
{
    (void)err;
    _Static_assert(sizeof(mt_box) == 4 * sizeof(float), "boxes are passed as their corners");
    mt_proposals_set(proposals, image, (const float *)found.boxes, (size_t)*found.count);
    return MT_OK;
}

static mt_status fill(mt_session *session, const mt_store *store, mt_proposals *proposals,
                      mt_error *err)
{
    mt_skips skips = MT_NO_SKIPS;
    mt_error ending;
    mt_sweep sweep = {.session = session,
                      .split = mt_corpus_of_store(store),
                      .proposes = true,
                      .skips = &skips,
                      .ending = &ending,
                      .context = proposals,
                      .take = keep};
    const mt_status status = mt_sweep_on_new_workers(&sweep, session, NULL, err);
    mt_skips_free(&skips);
    if (status != MT_OK || !session->ranks) return status;
    size_t count;
    int64_t *words = mt_proposals_words(proposals, &count);
    return mt_ranks_sum(session->ranks, words, count, MT_I64, err);
}

mt_status mt_session_propose(mt_session *session, const mt_store *store, mt_proposals **out,
                             mt_error *err)
{
    const int devices = session->devices.total;
    mt_info(session->log,
            "propose  up to %d boxes for each of the %zu images of %s, on %d device%s",
            session->config.rpn.post_nms_train, store->image_count, store->split, devices,
            devices == 1 ? "" : "s");
    *out = NULL;
    mt_status status = mt_proposals_create(store, session->config.rpn.post_nms_train, out, err);
    if (status == MT_OK) status = fill(session, store, *out, err);
    if (status != MT_OK) {
        mt_proposals_free(*out);
        *out = NULL;
    }
    return status;
}
