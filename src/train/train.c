/* mt_train: takes a run through its stages, with new workers for each. */
#include "base/activity.h"
#include "base/clock.h"
#include "base/log.h"
#include "train/trainer.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static void describe_stage(const mt_trainer *t)
{
    const mt_plan *plan = &t->run->plan;
    mt_text parts = {0};
    for (int part = 0; part < MT_PARTS; part++) {
        const int from = t->stage->weights_from[part];
        if (!(t->stage->parts >> part & 1)) continue;
        mt_text_printf(&parts, "%s%s%s from %s%s", part ? ", " : "",
                       t->stage->config->model.frozen >> part & 1 ? "frozen " : "",
                       mt_part_name(part), from < 0 ? "the initial weights" : "stage ",
                       from < 0 ? "" : plan->stages[from].name);
    }
    mt_info(t->session->log, "stage    %s, %d of %d: %s", t->stage->name, t->number + 1,
            plan->count, mt_text_string(&parts));
    mt_text_free(&parts);
}

static void describe_plan(const mt_trainer *t)
{
    const mt_session *session = t->session;
    const mt_config *config = &session->config;
    double parameters = 0, trained = 0;
    for (size_t i = 0; i < session->model.params.param_count; i++) {
        const mt_param *param = &session->model.params.params[i];
        if (param->role == MT_ROLE_STATISTIC) continue;
        parameters += (double)mt_elements(param->tensor);
        if (param->trainable) trained += (double)mt_elements(param->tensor);
    }
    const mt_corpus *train = &t->run->train;
    mt_text batch = {0};
    train->kind->describe_batch(mt_session_largest_shape(session, train, true), &batch);
    mt_info(session->log, "model    %.2f M parameters, %.2f M trained, in %s; %s", parameters / 1e6,
            trained / 1e6, mt_precision_name(config->train.precision), mt_text_string(&batch));
    mt_text_free(&batch);
    mt_info(session->log,
            "plan     %" PRId64 " steps (%.1f epochs) of %d %s, %d at a time; writing to %s",
            t->schedule.steps, (double)t->schedule.steps / t->schedule.steps_per_epoch,
            config->train.batch, train->kind->samples, config->train.micro_batch,
            t->run->folder.path);
    if (config->eval.patience && !t->val)
        mt_warn(session->log, "eval.patience has no effect, as nothing is evaluated");
    if (t->class_ap && !(t->val && session->model.gives.detections))
        mt_warn(session->log, "no class's AP is measured, so the image weights only even out the "
                              "classes (data.sampler)");
}

static mt_status write_profile(const mt_trainer *t, mt_error *err)
{
    const mt_session *session = t->session;
    const int rank = mt_ranks_own(session->ranks);
    char path[MT_PATH_MAX];
    const char *stage = t->stage->name;
    MT_TRY(mt_path(path, err, "%s/trace%s%s.json", t->run->folder.path, stage ? "-" : "",
                   stage ? stage : ""));
    if (session->leader) MT_TRY(mt_profile_report(t->profile, session->log, err));
    mt_text own = {0};
    void *all = NULL;
    size_t bytes;
    mt_status status = mt_profile_trace(
        t->profile, rank, session->ranks ? mt_ranks_name(session->ranks, rank) : "mtrain", &own,
        err);
    if (status == MT_OK)
        status = mt_ranks_concatenate(session->ranks, own.data, own.length, &all, &bytes, err);
    if (status == MT_OK && session->leader) status = mt_profile_write_trace(path, all, bytes, err);
    if (status == MT_OK) mt_info(session->log, "The trace, for ui.perfetto.dev, is %s", path);
    mt_text_free(&own);
    free(all);
    return status;
}

/* What was handed to the saver is written however the workers end. */
static mt_status run_workers(mt_trainer *t, mt_error *err)
{
    mt_activity_phase(NULL);
    const mt_status status = mt_team_run(t->session->devices.count, mt_worker_main, t, err);
    mt_activity_phase("save");
    mt_error later;
    const mt_status saved =
        t->saver ? mt_saver_flush(t->saver, status == MT_OK ? err : &later) : MT_OK;
    MT_TRY(status);
    mt_journal_end(t);
    MT_TRY(saved);
    if (t->profile) MT_TRY(write_profile(t, err));
    return mt_session_meet_ranks(t->session, err);
}

static const mt_corpus *val_of(const mt_run *run, const mt_stage *stage)
{
    return mt_stage_evaluates(stage) && run->val.kind ? &run->val : NULL;
}

static mt_status rehearse_stage(mt_run *run, int number, mt_error *err)
{
    mt_trainer t = {
        .run = run, .session = run->session, .val = val_of(run, &run->plan.stages[number])};
    MT_TRY(mt_run_enter_stage(run, number, 0, err));
    mt_crew_lay_out(&t);
    mt_activity_phase(NULL);
    const mt_status status = mt_team_run(t.session->devices.count, mt_worker_rehearse, &t, err);
    mt_session_drop_model(t.session);
    return status;
}

/* A stage that cannot be built, or does not fit, is refused now and not when its turn comes. */
static mt_status rehearse_later_stages(mt_run *run, mt_error *err)
{
    for (int number = run->first_stage + 1; number < run->plan.count; number++)
        MT_TRY(mt_stage_blame(&run->plan.stages[number], rehearse_stage(run, number, err), err));
    return MT_OK;
}

static mt_status run_stage(mt_trainer *t, mt_error *err)
{
    mt_run *run = t->run;
    t->schedule = t->stage->schedule;
    t->schedule.before = run->steps_before;
    t->planned_steps = run->steps_before + mt_plan_steps(&run->plan, t->number);
    t->val = val_of(run, t->stage);
    t->resuming = run->resuming && t->number == run->first_stage;
    if (t->stage->name) describe_stage(t);
    MT_TRY(mt_start_stage(t, err));
    describe_plan(t);
    MT_TRY(mt_crew_create(t, err));
    return run_workers(t, err);
}

static void close_stage(mt_trainer *t)
{
    mt_activity_phase("close");
    mt_loader_close(t->loader);
    mt_validation_free(&t->validation);
    mt_crew_free(t);
    mt_snapshot_free(&t->swapped);
    free(t->class_ap);
    free(t->residuals);
}

/* Leaves `t` as the stage in which the run has ended. */
static mt_status run_stages(mt_trainer *t, mt_error *err)
{
    mt_run *run = t->run;
    for (int number = run->first_stage;; number++) {
        const mt_stage *stage = &run->plan.stages[number];
        *t = (mt_trainer){.run = run, .session = run->session, .stage = stage, .number = number};
        const mt_status status = mt_stage_blame(stage, run_stage(t, err), err);
        if (status == MT_STOPPED && number > run->first_stage)
            mt_error_set(err, status, "stopped before stage %s; saved %s", stage->name,
                         run->folder.last);
        if (status != MT_OK || t->ending.status != MT_OK || mt_is_last_stage(t)) return status;
        run->steps_before = t->state.step;
        close_stage(t);
    }
}

static mt_status conclude(const mt_trainer *t, mt_error *err)
{
    const mt_run *run = t->run;
    const int64_t step = t->state.step;
    const mt_status status = t->ending.status;
    const char *stage = t->stage->name;
    if (status == MT_OK) {
        mt_info(t->session->log, "Trained %" PRId64 " steps in %s; the model is %s",
                step - run->first_step, mt_duration(mt_seconds() - run->started).text,
                run->folder.last);
        return MT_OK;
    }
    *err = t->ending;
    if (status == MT_ERR_NUMERIC || step == 0) return mt_stage_blame(t->stage, status, err);
    return mt_fail(err, status, "%s%sstopped after step %" PRId64 " of %" PRId64 "%s%s; saved %s",
                   status == MT_STOPPED ? "" : t->ending.message,
                   status == MT_STOPPED ? "" : ". The run has ", step, t->planned_steps,
                   stage ? ", in stage " : "", stage ? stage : "", run->folder.last);
}

/* The loader thread that a step was given up for may never end. */
static void limit_closing(const mt_error *ending)
{
    mt_error stall = *ending;
    stall.status = MT_ERR_STALLED;
    mt_board_fail(mt_activity_board(), &stall);
}

static void tell_outcome(const mt_trainer *t, mt_train_outcome *outcome)
{
    *outcome =
        (mt_train_outcome){.resumable = t->run->started > 0 && mt_is_file(t->run->folder.last),
                           .replayable = t->saver && mt_saver_saved(t->saver, MT_SAVE_FAILED)};
    snprintf(outcome->folder, sizeof outcome->folder, "%s", t->run->folder.path);
}

mt_status mt_train(const mt_train_options *options, mt_metrics *metrics, mt_error *err)
{
    *metrics = (mt_metrics){0};
    mt_run run;
    mt_trainer t = {.run = &run};
    mt_status status = mt_run_prepare(&run, options, err);
    if (status == MT_OK) status = rehearse_later_stages(&run, err);
    if (status == MT_OK) status = run_stages(&t, err);
    if (options->outcome) tell_outcome(&t, options->outcome);
    if (status == MT_OK)
        status = conclude(&t, err);
    else
        mt_job_fail(&options->job, NULL, err);
    if (t.abandoned) limit_closing(err);
    if (status == MT_OK) {
        *metrics = t.validation.metrics;
        t.validation.metrics = (mt_metrics){0};
    }

    mt_activity_phase("close");
    mt_reporter_close(run.reporter, status == MT_OK ? NULL : err);
    close_stage(&t);
    mt_run_free(&run);
    return status;
}
