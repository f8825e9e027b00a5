/* What happens once for all workers: the step's verdict, metrics, progress and checkpoints. */
#include "base/clock.h"
#include "base/log.h"
#include "train/loss_scale.h"
#include "train/trainer.h"

#include <inttypes.h>
#include <stdio.h>

static void report_progress(const mt_trainer *t)
{
    char detail[96] = "";
    if (t->recent_seconds > 0) {
        const double rate = t->session->config.train.batch / t->recent_seconds;
        snprintf(detail, sizeof detail, "step %" PRId64 "  loss %.3f  %.*f img/s", t->step,
                 t->recent_loss, rate < 10 ? 2 : rate < 100, rate);
    }
    mt_log_progress(t->session->log, "train", (double)t->step, (double)t->schedule.steps, detail);
}

mt_status mt_journal_begin(void *trainer, mt_error *err)
{
    mt_trainer *t = trainer;
    mt_snapshot_free(&t->session->start);
    for (int rank = 0; rank < t->session->devices.count; rank++)
        mt_session_describe_device(t->session, rank, t->workers[rank].replica.device);
    mt_links_report(&t->links, t->session->log);
    if (mt_stop_asked(t->session->stop))
        return mt_fail(err, MT_STOPPED, "stopped before training began");

    /* Holding a step's batches to its end spares waits for uploads; as many again are prefetched.
     */
    const int workers = t->session->devices.count;
    t->most_held = mt_min_int((t->session->model.options.passes + workers - 1) / workers, 8);
    mt_loader_options loading =
        mt_session_loader(t->session, t->train_store, true, 2 * t->most_held);
    loading.first_step = t->first_step = t->step;
    MT_TRY(mt_loader_open(&loading, &t->loader, err));
    *t->report.controls = mt_step_controls_for((float)t->loss_scale.scale);

    bool evaluated = false;
    mt_text config = {0};
    mt_config_write(&t->session->config, MT_CONFIG_ALL, &config);
    const mt_status status = mt_run_folder_begin(&t->folder, &config, t->step, &evaluated, err);
    mt_text_free(&config);
    t->saved_step = t->step;
    t->logged_evaluation_step = evaluated ? t->step : -1;
    t->started = t->step_started = mt_seconds();
    report_progress(t);
    return status;
}

/* Names the images of every `stride`th micro-batch from `first`. */
static mt_status numeric_failure(const mt_trainer *t, const char *what, int first, int stride,
                                 mt_error *err)
{
    const mt_train_config *config = &t->session->config.train;
    mt_text images = {0};
    for (int sample = 0; sample < config->batch && images.length < 600; sample++)
        if (sample / config->micro_batch >= first &&
            (sample / config->micro_batch - first) % stride == 0)
            mt_text_printf(&images, "%s%s", images.length ? ", " : "",
                           mt_store_file_name(t->train_store, t->report.images[sample]));
    mt_error_set(err, MT_ERR_NUMERIC,
                 "step %" PRId64
                 " on %s: %s (images: %s). The weights were not changed; try a lower "
                 "train.lr, or train.clip_norm",
                 t->step + 1, t->workers[first % t->session->devices.count].replica.device->name,
                 what, mt_text_string(&images));
    mt_text_free(&images);
    return MT_ERR_NUMERIC;
}

/* While the loss scale can still fall, a bad gradient only skips the step. */
static mt_status check_finite(mt_trainer *t, mt_error *err)
{
    const mt_model *model = &t->session->model;
    const int passes = model->options.passes;
    char what[256];
    for (int pass = 0; pass < passes; pass++)
        for (int i = 0; i < model->loss_count; i++)
            if (!isfinite(t->report.losses[pass][i])) {
                snprintf(what, sizeof what, "%s is not finite", model->loss_names[i]);
                return numeric_failure(t, what, pass, passes, err);
            }
    t->skipping = false;
    for (int rank = 0; rank < t->exchange.contributors; rank++)
        if (t->report.faults[rank] && t->loss_scale.scale > 1) {
            t->skipping = true;
        } else if (t->report.faults[rank]) {
            const float *losses = t->report.losses[rank];
            int largest = 0;
            for (int i = 1; i < model->loss_count; i++)
                if (losses[i] > losses[largest]) largest = i;
            snprintf(what, sizeof what,
                     "the gradient of %s is not finite or too large to sum, with %s at %.3g",
                     model->params.params[t->report.faults[rank] - 1].name,
                     model->loss_names[largest], losses[largest]);
            return numeric_failure(t, what, rank, t->session->devices.count, err);
        }
    return MT_OK;
}

static void add_field(mt_text *line, const char *name, double value)
{
    mt_text_printf(line, ",\"%s\":", name);
    mt_text_json_number(line, value);
}

static void begin_line(const mt_trainer *t, mt_text *line)
{
    mt_text_printf(line, "{\"step\":%" PRId64 ",\"epoch\":%.4f", t->step,
                   (double)t->step / t->schedule.steps_per_epoch);
}

static mt_status end_line(const mt_trainer *t, mt_text *line, mt_error *err)
{
    mt_text_printf(line, "}\n");
    const mt_status status = mt_run_folder_log(&t->folder, line, err);
    mt_text_free(line);
    return status;
}

static mt_status log_step(mt_trainer *t, double rate, double gradient_norm, mt_error *err)
{
    const mt_model *model = &t->session->model;
    double terms[MT_MAX_LOSSES] = {0}, loss = 0, data_seconds = 0;
    for (int i = 0; i < model->loss_count; i++) {
        for (int pass = 0; pass < model->options.passes; pass++)
            terms[i] += (double)t->report.losses[pass][i] / model->options.passes;
        loss += terms[i];
    }
    for (int rank = 0; rank < t->exchange.contributors; rank++)
        data_seconds = fmax(data_seconds, t->workers[rank].data_seconds);

    const double now = mt_seconds(), seconds = now - t->step_started;
    const double weight = t->recent_seconds > 0 ? 0.1 : 1;
    t->step_started = now;
    t->stepping_seconds += seconds;
    t->recent_loss += weight * (loss - t->recent_loss);
    t->recent_seconds += weight * (seconds - t->recent_seconds);
    report_progress(t);

    mt_text line = {0};
    begin_line(t, &line);
    add_field(&line, "loss", loss);
    for (int i = 0; i < model->loss_count; i++)
        add_field(&line, model->loss_names[i], terms[i]);
    add_field(&line, "lr", rate);
    add_field(&line, "grad_norm", t->skipping ? NAN : gradient_norm);
    if (model->options.dtype == MT_F16) add_field(&line, "loss_scale", (double)t->loss_scale.scale);
    if (t->skipping) mt_text_printf(&line, ",\"skipped\":true");
    mt_text_printf(&line, ",\"step_seconds\":%.6f,\"data_seconds\":%.6f", seconds, data_seconds);
    return end_line(t, &line, err);
}

static void report_devices(const mt_trainer *t)
{
    for (const mt_worker *w = t->workers; w < t->workers + t->session->devices.count; w++)
        mt_info(t->session->log, "%-8s %" PRId64 " images, busy %.1f s (%.0f%% of the steps' time)",
                w->replica.device->name, w->images, w->busy_seconds,
                100 * w->busy_seconds / t->stepping_seconds);
}

mt_status mt_journal_step(void *trainer, mt_error *err)
{
    enum { EARLY_REPORT_STEPS = 20 };
    mt_trainer *t = trainer;
    const mt_model *model = &t->session->model;
    MT_TRY(check_finite(t, err));
    const double rate = mt_schedule_rate(&t->schedule, t->step++);
    const double gradient_norm = mt_gradient_norm(model, t->report.squares);
    *t->report.rule =
        mt_update_rule_for(model, t->step - t->loss_scale.skipped_steps, rate, gradient_norm);
    t->stopping = mt_stop_asked(t->session->stop);
    MT_TRY(log_step(t, rate, gradient_norm, err));

    mt_loss_scale_step(&t->loss_scale, &model->config->train, t->skipping);
    *t->report.controls = mt_step_controls_for((float)t->loss_scale.scale);
    const bool ending = t->stopping || t->step == t->schedule.steps;
    if (ending || t->step == t->first_step + EARLY_REPORT_STEPS) report_devices(t);
    if (ending && t->loss_scale.skipped_steps)
        mt_warn(t->session->log,
                "%" PRId64 " of %" PRId64 " steps overflowed fp16 and were skipped; the loss scale "
                "is now %" PRId64,
                t->loss_scale.skipped_steps, t->step, t->loss_scale.scale);
    return MT_OK;
}

static mt_status write_snapshot(mt_trainer *t, const char *path, double ap, mt_error *err)
{
    mt_text config = {0};
    mt_config_write(&t->session->config, MT_CONFIG_RESULT, &config);
    const mt_checkpoint_info info = {.config = mt_text_string(&config),
                                     .classes = t->train_store->classes,
                                     .class_count = t->train_store->class_count,
                                     .step = t->step,
                                     .loss_scale = t->loss_scale,
                                     .data = mt_store_fingerprint(t->train_store),
                                     .ap = ap};
    mt_status status = mt_text_check(&config, err);
    if (status == MT_OK)
        status = mt_checkpoint_write(path, &info, &t->session->model.params, &t->snapshot, err);
    mt_text_free(&config);
    mt_snapshot_free(&t->snapshot);
    t->step_started = mt_seconds();
    return status;
}

mt_status mt_journal_save_last(void *trainer, mt_error *err)
{
    mt_trainer *t = trainer;
    MT_TRY(mt_run_folder_sync(&t->folder, err));
    MT_TRY(write_snapshot(t, t->folder.last, NAN, err));
    t->saved_step = t->step;
    return MT_OK;
}

mt_status mt_journal_save_best(void *trainer, mt_error *err)
{
    mt_trainer *t = trainer;
    t->best_ap = t->validation.metrics.stats[MT_STAT_AP];
    return write_snapshot(t, t->folder.best, t->best_ap, err);
}

mt_status mt_journal_validation(void *trainer, mt_error *err)
{
    mt_trainer *t = trainer;
    const double *stats = t->validation.metrics.stats;
    t->step_started = mt_seconds();
    t->stopping = t->validation.metrics.images == 0;
    if (t->stopping || t->logged_evaluation_step == t->step) return MT_OK;
    t->logged_evaluation_step = t->step;
    mt_info(t->session->log, "step %" PRId64 ": AP %.3f, AP50 %.3f on %s%s", t->step,
            stats[MT_STAT_AP], stats[MT_STAT_AP50], t->val_store->split,
            stats[MT_STAT_AP] == t->best_ap ? " (best so far)" : "");

    mt_text line = {0};
    begin_line(t, &line);
    add_field(&line, "ap", stats[MT_STAT_AP]);
    add_field(&line, "ap50", stats[MT_STAT_AP50]);
    add_field(&line, "ap75", stats[MT_STAT_AP75]);
    add_field(&line, "ar", stats[MT_STAT_AR]);
    return end_line(t, &line, err);
}
