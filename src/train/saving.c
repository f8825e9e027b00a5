/* Brings the run's state from the devices to the leader's saver, which writes it in the background.
 */
#include "base/activity.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/memory.h"
#include "train/trainer.h"

#include <stdlib.h>

bool mt_has_residuals(const mt_trainer *t)
{
    const mt_ranks_config *config = &t->session->config.ranks;
    return t->session->ranks && config->wire == MT_WIRE_1BIT && t->state.step > config->exact_steps;
}

uint64_t mt_residual_layout(const mt_devices *devices)
{
    return mt_hash_bytes(MT_HASH_START, devices->counts, sizeof devices->counts);
}

size_t mt_residual_count(const mt_session *session)
{
    const int ranks = session->leader ? mt_ranks_count(session->ranks) : 1;
    return (size_t)ranks * session->model.params.trainable_length;
}

mt_status mt_residuals_allocate(mt_trainer *t, mt_error *err)
{
    t->residuals = mt_alloc(mt_residual_count(t->session), sizeof(float), err);
    return t->residuals ? MT_OK : MT_ERR_MEMORY;
}

mt_status mt_residuals_move(const mt_trainer *t, bool to_leader, mt_error *err)
{
    const mt_session *session = t->session;
    const size_t length = session->model.params.trainable_length;
    for (int rank = 1; rank < mt_ranks_count(session->ranks); rank++)
        MT_TRY(mt_ranks_copy(session->ranks, to_leader ? rank : 0, to_leader ? 0 : rank,
                             t->residuals + (session->leader ? (size_t)rank * length : 0),
                             length * sizeof(float), err));
    return MT_OK;
}

static mt_status make_room(void *trainer, mt_error *err)
{
    mt_trainer *t = trainer;
    const mt_session *session = t->session;
    const bool whole = t->saving == MT_SAVE_LAST;
    if (session->leader && t->saving == MT_SAVE_STAGE)
        MT_TRY(mt_run_folder_end_stage(&t->run->folder, t->stage->name, err));
    if (session->leader)
        MT_TRY(mt_saver_take(t->saver, t->saving,
                             whole ? mt_moment_count(&session->config.train) : 0, &t->snapshot,
                             err));
    if (session->leader && whole && mt_keeps_average(&session->config.train))
        MT_TRY(mt_snapshot_add_average(t->snapshot, &session->model.params, err));
    if (!whole || !mt_has_residuals(t)) return MT_OK;
    return mt_residuals_allocate(t, err);
}

static mt_status collect_residuals(mt_trainer *t, mt_error *err)
{
    const mt_session *session = t->session;
    MT_TRY(mt_residuals_move(t, true, err));
    if (session->leader) {
        t->snapshot->residuals = t->residuals;
        t->snapshot->residual_count = mt_residual_count(t->session);
        t->snapshot->layout = mt_residual_layout(&session->devices);
    } else {
        free(t->residuals);
    }
    t->residuals = NULL;
    return MT_OK;
}

static mt_status submit(const mt_trainer *t, mt_error *err)
{
    const mt_corpus *train = &t->run->train;
    mt_text config = {0}, stages = {0}, vocabulary = {0};
    if (train->vocabulary) mt_vocabulary_json(&vocabulary, train->vocabulary);
    mt_config_write(&t->session->config, MT_CONFIG_RESULT, &config);
    if (t->stage->name) {
        mt_config_write(t->run->config, MT_CONFIG_RESULT, &stages);
        mt_config_write_stages(t->run->config, MT_CONFIG_RESULT, &stages);
    }
    mt_checkpoint_info info = {.config = mt_text_string(&config),
                               .classes = train->classes,
                               .class_count = train->class_count,
                               .step = t->state.step,
                               .loss_scale = t->state.loss_scale,
                               .data = t->run->fingerprint,
                               .ap = t->saving == MT_SAVE_BEST ? t->state.best : NAN,
                               .image_count = train->image_count,
                               .object_count = train->object_count,
                               .question_count = train->question_count,
                               .vocabulary = vocabulary.data,
                               .features = train->features_recipe,
                               .features_fingerprint = train->features_fingerprint,
                               .proposals = t->proposals.fingerprint,
                               .stage = t->stage->name,
                               .stages = mt_text_string(&stages),
                               .steps_before = t->schedule.before};
    if (t->saving == MT_SAVE_LAST) {
        info.patience = t->state.patience;
        info.class_ap = t->class_ap;
        info.nonfinite_steps = t->state.nonfinite_steps;
        info.skipped_images = t->run->skips.images;
        info.skipped_image_count = t->run->skips.count;
    }
    if (t->saving == MT_SAVE_BEST && !isnan(t->validation.metrics.threshold))
        info.threshold = t->validation.metrics.threshold;
    if (t->saving == MT_SAVE_BEST || info.patience.evaluations)
        info.validation = t->run->val_fingerprint;
    if (t->saving == MT_SAVE_FAILED) info.class_ap = t->next_class_ap;
    /* A step that was skipped has been counted. */
    if (t->saving == MT_SAVE_FAILED && t->ending.status != MT_ERR_NUMERIC) info.step--;
    mt_status status = mt_text_check(&config, err);
    if (status == MT_OK) status = mt_text_check(&stages, err);
    if (status == MT_OK) status = mt_text_check(&vocabulary, err);
    if (status == MT_OK) status = mt_saver_submit(t->saver, &info, err);
    mt_text_free(&vocabulary);
    mt_text_free(&stages);
    mt_text_free(&config);
    return status;
}

static mt_status hand_over(void *trainer, mt_error *err)
{
    mt_trainer *t = trainer;
    if (t->residuals) MT_TRY(collect_residuals(t, err));
    if (t->saving == MT_SAVE_LAST) t->saved_step = t->state.step;
    if (t->saving == MT_SAVE_BEST) t->state.best = mt_validation_metric(t);
    if (t->saving == MT_SAVE_FAILED) t->failure_kept = true;
    t->step_started = mt_seconds();
    return t->session->leader ? submit(t, err) : MT_OK;
}

mt_status mt_worker_save(mt_worker *w, mt_save_kind kind, mt_error *err)
{
    mt_trainer *t = w->trainer;
    mt_device *device = w->replica.device;
    mt_activity_phase("save");
    if (w->member == 0) t->saving = kind;
    MT_TRY(mt_team_meet(w->team, make_room, t, err));
    if (w->number == 0)
        MT_TRY(device->backend->download(device, MT_STREAM_COMPUTE, t->snapshot->weights,
                                         w->replica.regions.at[MT_REGION_WEIGHTS],
                                         t->session->model.params.length * sizeof(float), err));
    if (t->session->leader) MT_TRY(mt_optimizer_save(&w->optimizer, t->snapshot, err));
    if (t->residuals && w->member < t->exchange.buckets.owners)
        MT_TRY(mt_relay_copy_residuals(&t->relay, w->member, t->residuals, false, err));
    MT_TRY(device->backend->synchronize(device, MT_STREAM_COMPUTE, err));
    return mt_team_meet(w->team, hand_over, t, err);
}
