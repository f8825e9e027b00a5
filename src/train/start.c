/* The state that a stage begins from: new, or that of a checkpoint. */
#include "base/activity.h"
#include "base/log.h"
#include "train/loss_scale.h"
#include "train/trainer.h"

#include <inttypes.h>
#include <stdlib.h>

/* A score on other validation data is nothing to compare with. */
static bool is_comparable(const mt_trainer *t, uint64_t validation, const char *consequence)
{
    if (!validation || !t->val || validation == t->run->val_fingerprint) return true;
    mt_warn(t->session->log, "the validation data has changed, so %s", consequence);
    return false;
}

static void take_best(mt_trainer *t, mt_best_score best)
{
    const bool comparable =
        is_comparable(t, best.validation, "the next evaluation replaces the best weights");
    t->state.best = comparable && best.step > t->schedule.before ? best.metric : NAN;
}

static mt_status check_same_run(const mt_trainer *t, const mt_resume *resume, mt_error *err)
{
    const mt_session *session = t->session;
    MT_TRY(mt_resume_check_run(resume, &session->config, t->run->train, t->run->fingerprint,
                               mt_schedule_end(&t->schedule), session->log, err));
    return mt_resume_check_proposals(resume, t->proposals.fingerprint, err);
}

/* A run that ended before its first checkpoint may have left best weights. They stay the best until
 * beaten, if they are this run's. */
static mt_status keep_earlier_best(mt_trainer *t, mt_error *err)
{
    mt_resume best = {0};
    mt_status status = mt_resume_open(&best, t->run->folder.best, err);
    if (status == MT_OK) status = check_same_run(t, &best, err);
    if (status == MT_OK)
        take_best(t, (mt_best_score){best.info.ap, best.info.validation, best.info.step});
    t->run->folder.keep_best = true;
    mt_resume_close(&best);
    return status;
}

static mt_status start_anew(mt_trainer *t, mt_error *err)
{
    mt_run *run = t->run;
    t->state = (mt_run_state){.step = t->schedule.before,
                              .loss_scale = mt_loss_scale_start(&t->session->config.train),
                              .best = NAN};
    if (run->options->resume && run->plan.count == 1 && mt_is_file(run->folder.best))
        MT_TRY(keep_earlier_best(t, err));
    return mt_load_first_weights(run, t->number, err);
}

static mt_status read_checkpoint(mt_trainer *t, mt_error *err)
{
    mt_session *session = t->session;
    const mt_resume *resume = &t->run->resume;
    const mt_checkpoint_info *info = &resume->info;
    MT_TRY(check_same_run(t, resume, err));
    MT_TRY(mt_checkpoint_read(resume->file, &session->model.params, &session->start, err));
    t->state = (mt_run_state){.step = info->step,
                              .loss_scale = info->loss_scale,
                              .nonfinite_steps = info->nonfinite_steps};
    if (session->config.eval.patience &&
        is_comparable(t, info->validation, "eval.patience counts from the next evaluation"))
        t->state.patience = info->patience;
    if (t->class_ap && info->class_ap && info->class_count == t->run->train.class_count)
        memcpy(t->next_class_ap, info->class_ap, info->class_count * sizeof *info->class_ap);
    mt_best_score best = {NAN, 0, 0};
    if (mt_is_last_stage(t)) MT_TRY(mt_resume_best(&t->run->folder, session->log, &best, err));
    take_best(t, best);
    mt_info(session->log, "weights  %s, resuming after step %" PRId64,
            mt_safetensors_path(resume->file), info->step);
    return MT_OK;
}

/* Leaves the leader with those of all ranks, its own first; zeros if there are none to be had. */
static mt_status read_residuals(mt_trainer *t, mt_error *err)
{
    const mt_session *session = t->session;
    bool found;
    MT_TRY(mt_resume_residuals(&t->run->folder, t->state.step,
                               mt_residual_layout(&session->devices), t->residuals,
                               mt_residual_count(session), session->log, &found, err));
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

static mt_status read_state(mt_trainer *t, mt_error *err)
{
    mt_activity_phase("read weights");
    const mt_status status = t->resuming ? read_checkpoint(t, err) : start_anew(t, err);
    mt_resume_close(&t->run->resume);
    mt_import_close(&t->run->initial);
    return status;
}

static mt_status create_validation(mt_trainer *t, mt_error *err)
{
    const mt_corpus *train = &t->run->train;
    MT_TRY(mt_validation_create(&t->validation, t->session, *t->val, train->classes,
                                train->class_count, err));
    t->validation.proposals = t->proposals.val;
    return MT_OK;
}

mt_status mt_start_stage(mt_trainer *t, mt_error *err)
{
    mt_session *session = t->session;
    const int moments = t->resuming ? mt_moment_count(&t->stage->config->train) : 0;
    MT_TRY(mt_supply_for_stage(t->run, t->number, &t->proposals, err));
    MT_TRY(mt_run_enter_stage(t->run, t->number, moments, err));
    if (t->resuming && mt_keeps_average(&session->config.train))
        MT_TRY(mt_snapshot_add_average(&session->start, &session->model.params, err));
    MT_TRY(mt_feed_create(t, err));
    if (t->val) MT_TRY(create_validation(t, err));
    if (session->leader) MT_TRY(read_state(t, err));
    MT_TRY(mt_ranks_copy(session->ranks, 0, MT_ALL_RANKS, &t->state, sizeof t->state, err));
    MT_TRY(mt_session_share_start(session, err));
    MT_TRY(mt_feed_share(t, err));
    t->next_patience = t->state.patience;
    t->first_step = t->saved_step = t->state.step;
    t->finished = t->state.step == mt_schedule_end(&t->schedule);
    return t->resuming && mt_has_residuals(t) ? share_residuals(t, err) : MT_OK;
}
