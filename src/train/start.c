/* The state that a run begins from: initial weights or a checkpoint. Only the leader reads either,
 * so the other ranks need not see its files. */
#include "base/activity.h"
#include "base/log.h"
#include "train/agreement.h"
#include "train/loss_scale.h"
#include "train/trainer.h"

#include <inttypes.h>
#include <stdlib.h>

/* A score on other validation data is nothing to compare with. */
static bool is_comparable(const mt_trainer *t, uint64_t validation, const char *consequence)
{
    if (!validation || !t->val_store || validation == t->val_fingerprint) return true;
    mt_warn(t->session->log, "the validation data has changed, so %s", consequence);
    return false;
}

static void take_best(mt_trainer *t, mt_best_score best)
{
    const bool comparable =
        is_comparable(t, best.validation, "the next evaluation replaces the best weights");
    t->state.best = comparable ? best.metric : NAN;
}

/* A run that ended before its first checkpoint may have left best weights. They stay the best until
 * beaten, if they are this run's. */
static mt_status keep_earlier_best(mt_trainer *t, mt_error *err)
{
    const mt_session *session = t->session;
    mt_resume best = {0};
    mt_status status = mt_resume_open(&best, t->folder.best, err);
    if (status == MT_OK)
        status = mt_resume_check_run(&best, &session->config, t->train_store, t->fingerprint,
                                     t->schedule.steps, session->log, err);
    if (status == MT_OK) take_best(t, (mt_best_score){best.info.ap, best.info.validation});
    t->folder.keep_best = true;
    mt_resume_close(&best);
    return status;
}

static mt_status read_initial_weights(mt_trainer *t, mt_import *initial, mt_error *err)
{
    mt_session *session = t->session;
    const mt_config *config = &session->config;
    const mt_load_options options = {t->train_store, config->train.seed, session->log};
    t->state = (mt_run_state){.loss_scale = mt_loss_scale_start(&config->train), .best = NAN};
    if (t->options->resume && mt_is_file(t->folder.best)) MT_TRY(keep_earlier_best(t, err));
    if (!initial->file && (config->model.freeze > 0 || config->model.norm == MT_NORM_FROZEN))
        mt_warn(session->log,
                "with no initial weights the frozen layers stay random; to train from "
                "scratch, set model.freeze = 0 and model.norm = batch");
    return mt_import_load(initial, &session->model.params, &options, session->start.weights, err);
}

static mt_status read_checkpoint(mt_trainer *t, const mt_resume *resume, mt_error *err)
{
    mt_session *session = t->session;
    const mt_checkpoint_info *info = &resume->info;
    MT_TRY(mt_resume_check_run(resume, &session->config, t->train_store, t->fingerprint,
                               t->schedule.steps, session->log, err));
    MT_TRY(mt_checkpoint_read(resume->file, &session->model.params, &session->start, err));
    t->state = (mt_run_state){.step = info->step,
                              .loss_scale = info->loss_scale,
                              .nonfinite_steps = info->nonfinite_steps};
    if (session->config.eval.patience &&
        is_comparable(t, info->validation, "eval.patience counts from the next evaluation"))
        t->state.patience = info->patience;
    mt_best_score best;
    MT_TRY(mt_resume_best(&t->folder, session->log, &best, err));
    take_best(t, best);
    mt_info(session->log, "weights  %s, resuming after step %" PRId64,
            mt_safetensors_path(resume->file), info->step);
    return MT_OK;
}

static mt_status share_skipped_images(mt_trainer *t, const mt_checkpoint_info *info, mt_error *err)
{
    void *images;
    size_t bytes;
    MT_TRY(mt_ranks_concatenate(t->session->ranks, info->skipped_images,
                                info->skipped_image_count * sizeof(uint32_t), &images, &bytes,
                                err));
    t->skips.images = images;
    t->skips.count = t->skips.capacity = bytes / sizeof(uint32_t);
    return MT_OK;
}

/* Leaves the leader with those of all ranks, its own first; zeros if there are none to be had. */
static mt_status read_residuals(mt_trainer *t, mt_error *err)
{
    const mt_session *session = t->session;
    bool found;
    MT_TRY(mt_resume_residuals(&t->folder, t->state.step, mt_residual_layout(&session->devices),
                               t->residuals, mt_residual_count(session), session->log, &found,
                               err));
    if (!found)
        mt_warn(session->log,
                "the checkpoint has no residuals of the 1-bit wire for these ranks and devices; "
                "they are reset to zero");
    return MT_OK;
}

static mt_status share_residuals(mt_trainer *t, mt_error *err)
{
    MT_TRY(mt_residuals_allocate(t, err));
    if (t->session->leader) MT_TRY(read_residuals(t, err));
    return mt_residuals_move(t, false, err);
}

/* A resumed run takes from its checkpoint what it first took from its initial weights, which may be
 * gone by now. */
static mt_status configure_model(mt_trainer *t, const mt_resume *resume, mt_import *initial,
                                 mt_error *err)
{
    mt_session *session = t->session;
    mt_config *config = &session->config;
    if (t->resuming)
        return mt_inherit_config(config, resume->config, mt_safetensors_path(resume->file), NULL,
                                 err);
    MT_TRY(mt_session_open_weights(session, config->model.weights, initial, err));
    return initial->file ? mt_import_configure(initial, config, session->log, err) : MT_OK;
}

static mt_status share_model_config(mt_session *session, mt_error *err)
{
    mt_text ini = {0};
    mt_config_write(&session->config, MT_CONFIG_MODEL, &ini);
    mt_status status = mt_share_text(session->ranks, &ini, err);
    if (status == MT_OK && !session->leader)
        status = mt_config_parse(&session->config, "rank 0", mt_text_string(&ini), err);
    mt_text_free(&ini);
    return status;
}

static mt_status read_model(mt_trainer *t, const mt_resume *resume, mt_import *initial,
                            mt_error *err)
{
    mt_session *session = t->session;
    if (session->leader) MT_TRY(configure_model(t, resume, initial, err));
    MT_TRY(share_model_config(session, err));
    MT_TRY(mt_config_resolve_metric(&session->config, err));
    MT_TRY(mt_session_build_model(session, t->train_store->class_count,
                                  t->resuming ? mt_moment_count(&session->config.train) : 0, err));
    if (!session->leader) return MT_OK;
    return t->resuming ? read_checkpoint(t, resume, err) : read_initial_weights(t, initial, err);
}

mt_status mt_start_run(mt_trainer *t, const mt_resume *resume, mt_error *err)
{
    mt_session *session = t->session;
    mt_activity_phase("read weights");
    mt_import initial = {0};
    const mt_status status = read_model(t, resume, &initial, err);
    mt_import_close(&initial);
    MT_TRY(status);
    MT_TRY(mt_ranks_copy(session->ranks, 0, MT_ALL_RANKS, &t->state, sizeof t->state, err));
    MT_TRY(mt_session_share_start(session, err));
    MT_TRY(share_skipped_images(t, &resume->info, err));
    t->next_patience = t->state.patience;
    t->first_step = t->saved_step = t->state.step;
    t->finished = t->state.step == t->schedule.steps;
    return mt_has_residuals(t) ? share_residuals(t, err) : MT_OK;
}
