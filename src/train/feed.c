/* The training loader, and the class APs by which it weighs images. */
#include "base/clock.h"
#include "base/memory.h"
#include "train/trainer.h"

/* A request to stop lets the step finish, but not wait long for a read that may never end. */
static mt_status check_wait_for_images(void *trainer, mt_error *err)
{
    const double patience = 5;
    mt_trainer *t = trainer;
    MT_TRY(mt_session_check(t->session, err));
    if (!mt_stop_asked(t->session->stop)) return MT_OK;
    if (t->stop_noticed == 0) t->stop_noticed = mt_seconds();
    return mt_seconds() < t->stop_noticed + patience ? MT_OK : mt_fail(err, MT_STOPPED, "stopped");
}

static size_t class_count(const mt_trainer *t)
{
    return t->run->train.class_count;
}

mt_status mt_feed_create(mt_trainer *t, mt_error *err)
{
    if (t->session->config.data.sampler != MT_SAMPLER_IMAGE_WEIGHTS) return MT_OK;
    if (!(t->class_ap = mt_alloc(2 * class_count(t), sizeof *t->class_ap, err)))
        return MT_ERR_MEMORY;
    t->next_class_ap = t->class_ap + class_count(t);
    for (size_t c = 0; c < class_count(t); c++)
        t->next_class_ap[c] = -1;
    return MT_OK;
}

void mt_feed_step(mt_trainer *t)
{
    if (t->class_ap) memcpy(t->class_ap, t->next_class_ap, class_count(t) * sizeof *t->class_ap);
}

mt_status mt_feed_share(mt_trainer *t, mt_error *err)
{
    if (!t->class_ap) return MT_OK;
    MT_TRY(mt_ranks_copy(t->session->ranks, 0, MT_ALL_RANKS, t->next_class_ap,
                         class_count(t) * sizeof *t->next_class_ap, err));
    mt_feed_step(t);
    return MT_OK;
}

/* A step's batches are held to its end, sparing waits for uploads; as many are prefetched. */
mt_status mt_feed_open(mt_trainer *t, mt_error *err)
{
    const mt_session *session = t->session;
    const int workers = session->devices.total;
    t->most_held = mt_min_int((session->model.options.passes + workers - 1) / workers, 8);
    mt_loader_options loading =
        mt_session_corpus_loader(session, &t->run->train, true, 2 * t->most_held);
    loading.proposals = t->proposals.train;
    loading.class_ap = t->next_class_ap;
    loading.first_step = t->state.step - t->schedule.before;
    loading.check = check_wait_for_images;
    loading.check_context = t;
    return mt_loader_open(&loading, &t->loader, err);
}

/* An evaluation that took place only because the run once ended here changes nothing, so that a run
 * made longer goes on like one that was so long from the start. */
mt_status mt_feed_renew(mt_trainer *t, mt_error *err)
{
    if (!t->class_ap || t->finished || !t->session->model.gives.detections ||
        !mt_schedule_due(&t->schedule, t->session->config.eval.every, t->state.step))
        return MT_OK;
    const mt_validation *v = &t->validation;
    for (size_t c = 0; c < class_count(t); c++) {
        const int32_t in_split = v->store_class[c];
        t->next_class_ap[c] = in_split >= 0 && (size_t)in_split < v->metrics.class_count
                                  ? v->metrics.classes[in_split].ap
                                  : -1;
    }
    /* What it has read ahead was drawn by the old weights. */
    mt_loader_close(t->loader);
    t->loader = NULL;
    return mt_feed_open(t, err);
}
