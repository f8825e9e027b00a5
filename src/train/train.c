/* mt_train: checks and reads everything that a run needs, then starts the workers. */
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "data/dataset.h"
#include "train/loss_scale.h"
#include "train/resume.h"
#include "train/trainer.h"

#include <inttypes.h>
#include <stdlib.h>

static mt_status name_folder(mt_trainer *t, const mt_train_options *options, mt_error *err)
{
    if (options->out) return mt_run_folder_name(&t->folder, options->out, err);
    if (!options->job.config)
        return mt_fail(err, MT_ERR_INPUT, "give --cfg FILE, or --out DIR of the run to resume");
    const char *name = mt_path_name(options->job.config), *dot = strrchr(name, '.');
    char path[MT_PATH_MAX];
    MT_TRY(
        mt_path(path, err, "runs/%.*s", (int)(dot && dot > name ? dot - name : MT_PATH_MAX), name));
    return mt_run_folder_name(&t->folder, path, err);
}

static mt_status configure(mt_trainer *t, const mt_train_options *options, mt_resume *resume,
                           mt_error *err)
{
    mt_session *session = t->session;
    mt_config *config = &session->config;
    if (options->resume && options->overwrite)
        return mt_fail(err, MT_ERR_INPUT, "give either --resume or --overwrite, not both");
    if (!options->job.config) {
        if (!options->resume || !mt_is_file(t->folder.config))
            return mt_fail(err, MT_ERR_INPUT, "%s: there is no run to resume; give --cfg FILE",
                           t->folder.path);
        MT_TRY(mt_config_load(config, t->folder.config, err));
    }
    MT_TRY(mt_session_configure(session, err));

    if (options->resume && mt_is_file(t->folder.last)) {
        MT_TRY(mt_resume_open(resume, t->folder.last, err));
        if (config->train.precision == MT_PRECISION_AUTO)
            MT_TRY(mt_config_set(config, "train.precision",
                                 mt_precision_name(resume->config->train.precision), t->folder.last,
                                 err));
    }
    const int passes = config->train.batch / config->train.micro_batch;
    MT_TRY(mt_devices_choose(&session->devices, &options->job, config, passes, err));
    if (session->devices.count > passes)
        mt_warn(
            session->log,
            "%d of %d devices will idle in training: train.batch = %d makes only %d micro-batch%s "
            "of train.micro_batch = %d",
            session->devices.count - passes, session->devices.count, config->train.batch, passes,
            passes == 1 ? "" : "es", config->train.micro_batch);
    return MT_OK;
}

static mt_status claim_folder(mt_trainer *t, const mt_train_options *options, mt_error *err)
{
    MT_TRY(mt_run_folder_open(&t->folder, err));
    const char *occupant = mt_run_folder_occupant(&t->folder);
    if (occupant && !options->resume && !options->overwrite)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s holds an earlier run (%s); add --resume to go on with it or --overwrite "
                       "to replace it, or choose another --out",
                       t->folder.path, mt_path_name(occupant));
    if (!options->resume || mt_is_file(t->folder.last)) return MT_OK;
    if (mt_is_file(t->folder.best))
        return mt_fail(
            err, MT_ERR_INPUT,
            "%s is missing, and starting again would replace %s; use --overwrite to do so",
            t->folder.last, t->folder.best);
    mt_warn(t->session->log, "%s holds no checkpoint to resume; starting at step 0",
            t->folder.path);
    return MT_OK;
}

static mt_status read_data(mt_trainer *t, mt_error *err)
{
    mt_session *session = t->session;
    mt_config *config = &session->config;
    const mt_data_config *data = &config->data;
    if (!data->path[0])
        mt_info(session->log, "No --data was given; training on the built-in set of shapes.");
    MT_TRY(mt_dataset_read(data, MT_SPLIT_TRAIN, data->train_split, session->log, session->stop,
                           &t->train_store, err));
    MT_TRY(mt_loader_resolve(config, t->train_store, err));
    mt_session_describe_split(session, "train", t->train_store);
    t->schedule = mt_schedule_of(&config->train, mt_loader_steps_per_epoch(config, t->train_store));
    if (config->eval.every.unit == MT_SPAN_NEVER) return MT_OK;

    MT_TRY(mt_dataset_read(data, MT_SPLIT_VAL, data->val_split, session->log, session->stop,
                           &t->val_store, err));
    if (!t->val_store) {
        mt_warn(session->log,
                "%s has no validation split, so nothing is evaluated (data.val_split)", data->path);
        return MT_OK;
    }
    mt_session_describe_split(session, "val", t->val_store);
    return mt_validation_create(&t->validation, session, t->val_store, t->train_store->classes,
                                t->train_store->class_count, err);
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
    const mt_batch_shape largest = mt_loader_largest_shape(config, t->train_store, true);
    mt_info(session->log, "model    %.2f M parameters, %.2f M trained, in %s; images up to %dx%d",
            parameters / 1e6, trained / 1e6, mt_precision_name(config->train.precision),
            largest.width, largest.height);
    mt_info(session->log,
            "plan     %" PRId64 " steps (%.1f epochs) of %d images, %d at a time; writing to %s",
            t->schedule.steps, (double)t->schedule.steps / t->schedule.steps_per_epoch,
            config->train.batch, config->train.micro_batch, t->folder.path);
}

static mt_status start_afresh(mt_trainer *t, mt_error *err)
{
    mt_session *session = t->session;
    const mt_config *config = &session->config;
    const mt_load_options options = {.seed = config->train.seed, .log = session->log};
    mt_safetensors *file;
    t->loss_scale = mt_loss_scale_start(&config->train);
    MT_TRY(mt_session_build_model(session, t->train_store->class_count, 0, err));
    MT_TRY(mt_session_open_weights(session, config->model.weights, &file, err));
    if (!file && (config->model.freeze > 0 || config->model.norm == MT_NORM_FROZEN))
        mt_warn(session->log,
                "with no initial weights the frozen layers stay random; to train from "
                "scratch, set model.freeze = 0 and model.norm = batch");
    const mt_status status =
        mt_weights_load(&session->model.params, file, &options, session->start.weights, err);
    mt_safetensors_close(file);
    return status;
}

static mt_status start_from(mt_trainer *t, const mt_resume *resume, mt_error *err)
{
    mt_session *session = t->session;
    MT_TRY(mt_resume_check(resume, &session->config, t->train_store, t->schedule.steps,
                           session->log, err));
    MT_TRY(mt_session_build_model(session, t->train_store->class_count,
                                  mt_moment_count(&session->config.train), err));
    MT_TRY(mt_checkpoint_read(resume->file, &session->model.params, &session->start, err));
    t->step = resume->info.step;
    t->loss_scale = resume->info.loss_scale;
    t->best_ap = mt_resume_best_ap(&t->folder, session->log);
    mt_info(session->log, "weights  %s, resuming after step %" PRId64, t->folder.last, t->step);
    return MT_OK;
}

static mt_status allocate_report(mt_trainer *t, mt_error *err)
{
    const mt_session *session = t->session;
    const size_t chunks = session->model.params.trainable_length / MT_CHUNK;
    const size_t passes = (size_t)session->model.options.passes;
    const size_t samples = (size_t)session->config.train.batch;
    const size_t workers = (size_t)session->devices.count;
    mt_step_report *r = &t->report;
    void *block;
    MT_TRY(mt_session_allocate_host(session,
                                    sizeof *r->controls + chunks * sizeof *r->squares +
                                        passes * sizeof *r->losses + samples * sizeof *r->images +
                                        workers * sizeof *r->faults + sizeof *r->rule,
                                    &block, err));
    r->controls = block;
    r->squares = (void *)(r->controls + 1);
    r->losses = (void *)(r->squares + chunks);
    r->images = (void *)(r->losses + passes);
    r->faults = (void *)(r->images + samples);
    r->rule = (void *)(r->faults + workers);
    return MT_OK;
}

static mt_status run_workers(mt_trainer *t, mt_error *err)
{
    const mt_session *session = t->session;
    const mt_model *model = &session->model;
    const int workers = session->devices.count, passes = model->options.passes;
    if (!(t->workers = mt_alloc((size_t)workers, sizeof *t->workers, err))) return MT_ERR_MEMORY;
    MT_TRY(allocate_report(t, err));
    MT_TRY(mt_exchange_create(&t->exchange, model->params.trainable_length,
                              model->options.sum_dtype,
                              (size_t)(session->config.train.bucket_mb * 1e6), workers,
                              mt_min_int(workers, passes), err));
    t->links.members = workers;
    t->links.sources = t->exchange.contributors;
    t->links.allow_direct = session->config.train.peer_copies;
    t->links.timeout = session->config.train.link_timeout;
    MT_TRY(mt_links_create(&t->links, err));
    return mt_team_run(workers, mt_worker_main, t, err);
}

static mt_status train(mt_trainer *t, const mt_train_options *options, mt_resume *resume,
                       mt_error *err)
{
    MT_TRY(name_folder(t, options, err));
    MT_TRY(mt_session_create(&options->job, &t->session, err));
    MT_TRY(configure(t, options, resume, err));
    MT_TRY(claim_folder(t, options, err));
    MT_TRY(read_data(t, err));
    MT_TRY(resume->file ? start_from(t, resume, err) : start_afresh(t, err));
    mt_resume_close(resume);
    describe_plan(t);

    MT_TRY(run_workers(t, err));
    if (t->stopping)
        return mt_fail(err, MT_STOPPED, "stopped after step %" PRId64 " of %" PRId64 "; saved %s",
                       t->step, t->schedule.steps, t->folder.last);
    mt_info(t->session->log, "Trained %" PRId64 " steps in %s; the model is %s",
            t->step - t->first_step, mt_duration(mt_seconds() - t->started).text, t->folder.last);
    return MT_OK;
}

mt_status mt_train(const mt_train_options *options, mt_metrics *metrics, mt_error *err)
{
    *metrics = (mt_metrics){0};
    mt_trainer t = {.folder = {.lock = -1, .metrics_fd = -1}, .best_ap = NAN};
    mt_resume resume = {0};
    const mt_status status = train(&t, options, &resume, err);
    if (status == MT_OK) {
        *metrics = t.validation.metrics;
        t.validation.metrics = (mt_metrics){0};
    }

    mt_resume_close(&resume);
    mt_loader_close(t.loader);
    mt_validation_free(&t.validation);
    mt_exchange_free(&t.exchange);
    mt_snapshot_free(&t.snapshot);
    if (!t.links.stalled) mt_session_release_host(t.session, t.report.controls);
    mt_links_free(&t.links);
    free(t.workers);
    mt_store_free(t.train_store);
    mt_store_free(t.val_store);
    mt_run_folder_close(&t.folder);
    mt_session_free(t.session);
    return status;
}
