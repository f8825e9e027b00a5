/* mt_train: checks and reads everything that a run needs, then starts the workers. */
#include "base/activity.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "data/dataset.h"
#include "train/agreement.h"
#include "train/trainer.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static mt_status name_folder(mt_trainer *t, mt_error *err)
{
    const mt_train_options *options = t->options;
    if (options->out) return mt_run_folder_name(&t->folder, options->out, err);
    if (!options->job.config)
        return mt_fail(err, MT_ERR_INPUT, "give --cfg FILE, or --out DIR of the run to resume");
    const char *name = mt_path_name(options->job.config), *dot = strrchr(name, '.');
    char path[MT_PATH_MAX];
    MT_TRY(
        mt_path(path, err, "runs/%.*s", (int)(dot && dot > name ? dot - name : MT_PATH_MAX), name));
    return mt_run_folder_name(&t->folder, path, err);
}

/* Without --cfg, all ranks start from the config in the leader's folder. */
static mt_status load_folder_config(mt_trainer *t, mt_error *err)
{
    mt_session *session = t->session;
    const bool wanted = !t->options->job.config;
    if (wanted && session->leader) {
        if (!t->options->resume || !mt_is_file(t->folder.config))
            return mt_fail(err, MT_ERR_INPUT, "%s: there is no run to resume; give --cfg FILE",
                           t->folder.path);
        MT_TRY(mt_config_load(&session->config, t->folder.config, err));
    }
    mt_text text = {0};
    mt_config_write(&session->config, MT_CONFIG_ALL, &text);
    mt_status status = mt_share_text(session->ranks, &text, err);
    if (status == MT_OK && wanted && !session->leader)
        status = mt_config_parse(&session->config, t->folder.config, mt_text_string(&text), err);
    mt_text_free(&text);
    return status;
}

static mt_status claim_folder(mt_trainer *t, mt_error *err)
{
    const mt_train_options *options = t->options;
    t->folder.log = t->session->log;
    MT_TRY(mt_run_folder_open(&t->folder, err));
    const char *occupant = mt_run_folder_occupant(&t->folder);
    if (!occupant || options->resume || options->overwrite) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT,
                   "%s holds an earlier run (%s); add --resume to go on with it or --overwrite "
                   "to replace it, or choose another --out",
                   t->folder.path, mt_path_name(occupant));
}

/* A resumed run keeps the precision that `auto` gave it. */
static mt_status find_checkpoint(mt_trainer *t, mt_resume *resume, mt_error *err)
{
    mt_session *session = t->session;
    if (session->leader && t->options->resume) {
        MT_TRY(claim_folder(t, err));
        MT_TRY(mt_resume_find(resume, &t->folder, session->log, err));
        if (!resume->file)
            mt_warn(session->log, "%s holds no checkpoint to resume; starting at step 0",
                    t->folder.path);
    }
    struct {
        bool found;
        mt_precision precision;
    } checkpoint = {resume->file != NULL, resume->file ? resume->config->train.precision : 0};
    MT_TRY(mt_ranks_copy(session->ranks, 0, MT_ALL_RANKS, &checkpoint, sizeof checkpoint, err));
    t->resuming = checkpoint.found;
    if (!t->resuming || session->config.train.precision != MT_PRECISION_AUTO) return MT_OK;
    return mt_config_set(&session->config, "train.precision",
                         mt_precision_name(checkpoint.precision), t->folder.last, err);
}

static mt_status choose_devices(mt_trainer *t, mt_error *err)
{
    mt_session *session = t->session;
    mt_config *config = &session->config;
    const int passes = config->train.batch / config->train.micro_batch;
    MT_TRY(mt_devices_choose(&session->devices, session->job, config, passes, err));
    const int total = session->devices.total;
    if (total > passes)
        mt_warn(
            session->log,
            "%d of %d devices will idle in training: train.batch = %d makes only %d micro-batch%s "
            "of train.micro_batch = %d",
            total - passes, total, config->train.batch, passes, passes == 1 ? "" : "es",
            config->train.micro_batch);
    if (!session->ranks && config->ranks.wire != MT_WIRE_EXACT)
        mt_warn(session->log, "ranks.wire has no effect, as the job is one process");
    return MT_OK;
}

static mt_status read_data(mt_trainer *t, mt_error *err)
{
    mt_session *session = t->session;
    mt_config *config = &session->config;
    const mt_data_config *data = &config->data;
    if (!data->path[0])
        mt_info(session->log, "No --data was given; training on the built-in set of shapes.");
    const bool evaluates = config->eval.every.unit != MT_SPAN_NEVER;
    MT_TRY(mt_dataset_read_training(data, session->log, session->stop, &t->train_store,
                                    evaluates ? &t->val_store : NULL, err));
    t->fingerprint = mt_store_fingerprint(t->train_store);
    MT_TRY(mt_loader_resolve(config, t->train_store, err));
    mt_session_describe_split(session, "train", t->train_store);
    t->schedule = mt_schedule_of(&config->train, mt_loader_steps_per_epoch(config, t->train_store));
    if (!evaluates) return MT_OK;

    if (!t->val_store) {
        mt_warn(session->log,
                "%s has no validation split, so nothing is evaluated (data.val_split)", data->path);
        return MT_OK;
    }
    t->val_fingerprint = mt_store_fingerprint(t->val_store);
    mt_session_describe_split(session, "val", t->val_store);
    return mt_validation_create(&t->validation, session, t->val_store, t->train_store->classes,
                                t->train_store->class_count, err);
}

static mt_status check_agreement(const mt_trainer *t, mt_error *err)
{
    if (!t->session->ranks) return MT_OK;
    mt_text facts = {0};
    mt_describe_data("training data", t->train_store, t->fingerprint, &facts);
    mt_describe_data("validation data", t->val_store, t->val_fingerprint, &facts);
    mt_text_printf(&facts, "--profile = %s\n", t->options->profile ? "on" : "off");
    return mt_check_agreement(t->session, &facts, err);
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
    const mt_batch_shape largest =
        mt_loader_largest_shape(config, t->train_store, session->model.needs, true);
    mt_info(session->log, "model    %.2f M parameters, %.2f M trained, in %s; images up to %dx%d",
            parameters / 1e6, trained / 1e6, mt_precision_name(config->train.precision),
            largest.width, largest.height);
    mt_info(session->log,
            "plan     %" PRId64 " steps (%.1f epochs) of %d images, %d at a time; writing to %s",
            t->schedule.steps, (double)t->schedule.steps / t->schedule.steps_per_epoch,
            config->train.batch, config->train.micro_batch, t->folder.path);
    if (config->eval.patience && !t->val_store)
        mt_warn(session->log, "eval.patience has no effect, as nothing is evaluated");
}

static mt_status prepare(mt_trainer *t, mt_resume *resume, mt_error *err)
{
    const mt_train_options *options = t->options;
    mt_session *session = t->session;
    if (options->resume && options->overwrite)
        return mt_fail(err, MT_ERR_INPUT, "give either --resume or --overwrite, not both");
    MT_TRY(name_folder(t, err));
    MT_TRY(load_folder_config(t, err));
    MT_TRY(mt_session_configure(session, err));
    MT_TRY(find_checkpoint(t, resume, err));
    MT_TRY(choose_devices(t, err));
    if (session->leader && !options->resume) MT_TRY(claim_folder(t, err));
    MT_TRY(read_data(t, err));
    MT_TRY(check_agreement(t, err));
    MT_TRY(mt_session_cache_images(session, t->train_store, t->val_store, err));
    MT_TRY(mt_start_run(t, resume, err));
    describe_plan(t);
    return mt_crew_create(t, err);
}

static mt_status write_profile(const mt_trainer *t, mt_error *err)
{
    const mt_session *session = t->session;
    const int rank = mt_ranks_own(session->ranks);
    char path[MT_PATH_MAX];
    MT_TRY(mt_path(path, err, "%s/trace.json", t->folder.path));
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

static mt_status conclude(const mt_trainer *t, mt_error *err)
{
    const int64_t step = t->state.step;
    const mt_status status = t->ending.status;
    if (status == MT_OK)
        mt_info(t->session->log, "Trained %" PRId64 " steps in %s; the model is %s",
                step - t->first_step, mt_duration(mt_seconds() - t->started).text, t->folder.last);
    else if (status == MT_ERR_NUMERIC || step == 0)
        *err = t->ending;
    else
        mt_error_set(err, status, "%s%sstopped after step %" PRId64 " of %" PRId64 "; saved %s",
                     status == MT_STOPPED ? "" : t->ending.message,
                     status == MT_STOPPED ? "" : ". The run has ", step, t->schedule.steps,
                     t->folder.last);
    return status;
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
        (mt_train_outcome){.resumable = t->started > 0 && mt_is_file(t->folder.last),
                           .replayable = t->saver && mt_saver_saved(t->saver, MT_SAVE_FAILED)};
    snprintf(outcome->folder, sizeof outcome->folder, "%s", t->folder.path);
}

mt_status mt_train(const mt_train_options *options, mt_metrics *metrics, mt_error *err)
{
    *metrics = (mt_metrics){0};
    mt_trainer t = {.options = options, .folder = {.lock = -1}, .skips = MT_NO_SKIPS};
    mt_resume resume = {0};
    mt_status status = mt_session_create(&options->job, &t.session, err);
    if (status == MT_OK) status = prepare(&t, &resume, err);
    mt_resume_close(&resume);
    if (status == MT_OK) status = run_workers(&t, err);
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
    mt_reporter_close(t.reporter, status == MT_OK ? NULL : err);
    mt_loader_close(t.loader);
    mt_validation_free(&t.validation);
    mt_crew_free(&t);
    mt_skips_free(&t.skips);
    free(t.residuals);
    mt_store_free(t.train_store);
    mt_store_free(t.val_store);
    mt_run_folder_close(&t.folder);
    mt_session_free(t.session);
    return status;
}
