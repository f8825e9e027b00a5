/* Puts the moving average in place of the weights on every device, and the weights back. The
 * average is spread over the owners, so it goes through the host, which also keeps the weights
 * meanwhile. */
#include "base/activity.h"
#include "base/clock.h"
#include "base/memory.h"
#include "train/trainer.h"

static size_t trained_length(const mt_trainer *t)
{
    return t->session->model.params.trainable_length;
}

static mt_status make_room(void *trainer, mt_error *err)
{
    mt_trainer *t = trainer;
    t->swapped.weights = mt_alloc(trained_length(t), sizeof(float), err);
    return t->swapped.weights ? mt_snapshot_add_average(&t->swapped, &t->session->model.params, err)
                              : MT_ERR_MEMORY;
}

static mt_status give_room_back(void *trainer, mt_error *err)
{
    (void)err;
    mt_trainer *t = trainer;
    mt_snapshot_free(&t->swapped);
    t->step_started = mt_seconds();
    return MT_OK;
}

static mt_status install(mt_worker *w, const float *weights, mt_error *err)
{
    mt_device *device = w->replica.device;
    mt_replica_weights_changed(&w->replica);
    MT_TRY(device->backend->upload(device, MT_STREAM_COMPUTE,
                                   w->replica.regions.at[MT_REGION_WEIGHTS], weights,
                                   trained_length(w->trainer) * sizeof(float), err));
    return device->backend->synchronize(device, MT_STREAM_COMPUTE, err);
}

mt_status mt_worker_use_average(mt_worker *w, mt_error *err)
{
    mt_trainer *t = w->trainer;
    mt_device *device = w->replica.device;
    if (!mt_keeps_average(&t->session->config.train)) return MT_OK;
    /* All get the first one's weights back, which would hide a difference. */
    MT_TRY(mt_worker_check_replicas(w, err));
    mt_activity_phase("average");
    MT_TRY(mt_team_meet(w->team, make_room, t, err));
    if (w->member == 0)
        MT_TRY(device->backend->download(device, MT_STREAM_COMPUTE, t->swapped.weights,
                                         w->replica.regions.at[MT_REGION_WEIGHTS],
                                         trained_length(t) * sizeof(float), err));
    MT_TRY(mt_optimizer_save(&w->optimizer, &t->swapped, err));
    MT_TRY(device->backend->synchronize(device, MT_STREAM_COMPUTE, err));
    MT_TRY(mt_team_meet(w->team, NULL, NULL, err));
    return install(w, t->swapped.average, err);
}

mt_status mt_worker_use_own_weights(mt_worker *w, mt_error *err)
{
    mt_trainer *t = w->trainer;
    if (!mt_keeps_average(&t->session->config.train)) return MT_OK;
    mt_activity_phase("average");
    MT_TRY(install(w, t->swapped.weights, err));
    return mt_team_meet(w->team, give_room_back, t, err);
}
