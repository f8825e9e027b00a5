/* What the user is told of a run: the summary, progress, the lines of metrics.jsonl, and what the
 * reporter needs beside them. */
#include "base/clock.h"
#include "base/log.h"
#include "base/number.h"
#include "data/names.h"
#include "train/trainer.h"

#include <inttypes.h>
#include <stdio.h>

enum { EARLY_REPORT_STEPS = 20 };

static int64_t stage_step(const mt_trainer *t)
{
    return t->state.step - t->schedule.before;
}

static double epoch(const mt_trainer *t)
{
    return (double)stage_step(t) / t->schedule.steps_per_epoch;
}

static void report_progress(const mt_trainer *t)
{
    char stage[MT_STAGE_NAME_MAX + 32] = "", detail[sizeof stage + 96] = "";
    if (t->stage->name)
        snprintf(stage, sizeof stage, "stage %d/%d %s  ", t->number + 1, t->run->plan.count,
                 t->stage->name);
    if (t->recent_seconds > 0) {
        const double rate = t->session->config.train.batch / t->recent_seconds;
        mt_snprintf(detail, sizeof detail, "%sstep %" PRId64 "  loss %.3f  %.*f %s", stage,
                    t->state.step, t->recent_loss, rate < 10 ? 2 : rate < 100, rate,
                    t->run->train.kind->rate);
    }
    mt_log_progress(t->session->log, "train", (double)t->state.step, (double)t->planned_steps,
                    detail);
}

static mt_status begin_folder(mt_trainer *t, bool *evaluated, mt_error *err)
{
    mt_text config = {0};
    mt_config_write(t->stage->name ? t->run->config : t->stage->config, MT_CONFIG_ALL, &config);
    mt_config_write_stages(t->run->config, MT_CONFIG_ALL, &config);
    const bool html = t->session->config.report.html;
    t->run->folder.keep_report = html && t->resuming;
    const mt_status status =
        mt_run_folder_begin(&t->run->folder, &config, t->state.step, evaluated, err);
    mt_text_free(&config);
    MT_TRY(status);
    t->run->reporter = mt_reporter_open(&(mt_reporter_options){.session = t->session,
                                                               .folder = &t->run->folder,
                                                               .train = &t->run->train,
                                                               .val = &t->run->val,
                                                               .schedule = &t->schedule,
                                                               .first_step = t->state.step});
    if (t->run->reporter && html) mt_info(t->session->log, "report   %s", t->run->folder.report);
    return MT_OK;
}

mt_status mt_journal_begin(mt_trainer *t, mt_error *err)
{
    bool evaluated = false;
    const bool first = t->number == t->run->first_stage;
    if (first && t->session->leader) MT_TRY(begin_folder(t, &evaluated, err));
    if (t->stage->name)
        mt_reporter_stage(t->run->reporter,
                          &(mt_stage_place){t->stage->name, t->number + 1, t->run->plan.count,
                                            t->state.step, t->planned_steps,
                                            t->schedule.steps_per_epoch});
    t->validation.analysed = t->run->reporter && t->session->config.report.html;
    MT_TRY(mt_ranks_copy(t->session->ranks, 0, MT_ALL_RANKS, &evaluated, sizeof evaluated, err));
    t->logged_evaluation_step = evaluated ? t->state.step : -1;
    t->step_started = mt_seconds();
    if (first) t->run->started = t->step_started;
    report_progress(t);
    return MT_OK;
}

static void add_field(mt_text *line, const char *name, double value)
{
    mt_text_printf(line, ",\"%s\":", name);
    mt_text_json_number(line, value);
}

static void begin_line(const mt_trainer *t, mt_text *line)
{
    mt_text_printf(line, "{\"step\":%" PRId64 ",\"epoch\":%.4f", t->state.step, epoch(t));
    if (t->stage->name)
        mt_text_printf(line, ",\"stage\":\"%s\",\"stage_step\":%" PRId64, t->stage->name,
                       stage_step(t));
}

static mt_status end_line(const mt_trainer *t, mt_text *line, mt_error *err)
{
    mt_text_printf(line, ",\"unix_seconds\":%.3f}\n", mt_unix_seconds());
    const mt_status status = mt_run_folder_log(&t->run->folder, line, err);
    mt_text_free(line);
    return status;
}

static double add_losses(const mt_trainer *t, mt_text *line)
{
    const mt_model *model = &t->session->model;
    double terms[MT_MAX_LOSSES] = {0}, loss = 0;
    for (int i = 0; i < model->loss_count; i++) {
        for (int pass = 0; pass < model->options.passes; pass++)
            terms[i] += (double)t->report.losses[pass][i] / model->options.passes;
        loss += terms[i];
    }
    add_field(line, "loss", loss);
    for (int i = 0; i < model->loss_count; i++)
        add_field(line, model->loss_names[i], terms[i]);
    return loss;
}

/* The worker that finishes last waits for no other, so its time in reduction is the exposed one. */
static void add_times(const mt_trainer *t, double seconds, mt_text *line)
{
    double data = 0, reduce = seconds;
    for (int worker = 0; worker < t->session->devices.total; worker++) {
        const mt_worker_report *report = &t->report.workers[worker];
        data = fmax(data, report->data_seconds);
        if (report->work.images) reduce = fmin(reduce, report->reduce_seconds);
    }
    mt_text_printf(line, ",\"step_seconds\":%.6f,\"data_seconds\":%.6f,\"reduce_seconds\":%.6f",
                   seconds, data, fmax(reduce, 0));
}

static void report_workers(const mt_trainer *t)
{
    for (int worker = 0; worker < t->session->devices.total; worker++) {
        const mt_work *total = &t->paces[worker].total;
        mt_info(t->session->log, "%-8s %" PRId64 " %s, busy %.1f s (%.0f%% of the steps' time)",
                t->session->workers[worker].name, total->images, t->run->train.kind->samples,
                total->busy_seconds, 100 * total->busy_seconds / t->stepping_seconds);
    }
}

static void watch_pace(const mt_trainer *t)
{
    const int workers = t->session->devices.total;
    for (int worker = 0; worker < workers; worker++)
        t->paces[worker].last_step = t->report.workers[worker].work;
    mt_pace_record(t->paces, workers);
    for (int worker = 0; worker < workers; worker++) {
        mt_pace *pace = &t->paces[worker];
        if (pace->named || pace->slow_steps < MT_SLOW_STEPS) continue;
        pace->named = true;
        mt_warn(
            t->session->log,
            "%s is steadily slower than the rest, who wait for it: %.1f times their time for an "
            "image, and so for %d steps. Look for another program on it, heat, or a slow slot",
            t->session->workers[worker].name, mt_pace_ratio(t->paces, workers, worker),
            MT_SLOW_STEPS);
    }
    if (t->state.step == t->first_step + EARLY_REPORT_STEPS &&
        t->state.step < mt_schedule_end(&t->schedule))
        report_workers(t);
}

mt_status mt_journal_step(mt_trainer *t, double rate, double gradient_norm, mt_error *err)
{
    if (!t->session->leader) return MT_OK;
    const double now = mt_seconds(), seconds = now - t->step_started;
    t->step_started = now;
    t->stepping_seconds += seconds;

    mt_text line = {0};
    begin_line(t, &line);
    const double loss = add_losses(t, &line);
    add_field(&line, "lr", rate);
    if (t->stage->name) add_field(&line, "batch", t->session->config.train.batch);
    add_field(&line, "grad_norm", t->skipping ? NAN : gradient_norm);
    if (t->session->model.options.dtype == MT_F16)
        add_field(&line, "loss_scale", (double)t->state.loss_scale.scale);
    if (t->skipping) mt_text_printf(&line, ",\"skipped\":true");
    add_times(t, seconds, &line);
    if (t->exchange.relay) add_field(&line, "sent_bytes", round(mt_relay_step_bytes(&t->relay)));

    const double weight = t->recent_seconds > 0 ? 0.1 : 1;
    if (isfinite(loss)) t->recent_loss += weight * (loss - t->recent_loss);
    t->recent_seconds += weight * (seconds - t->recent_seconds);
    report_progress(t);
    watch_pace(t);
    mt_reporter_step(t->run->reporter, t->paces, t->stepping_seconds);
    if (t->run->options->on_step)
        t->run->options->on_step(t->run->options->job.log.user,
                                 &(mt_step){t->state.step, t->planned_steps, epoch(t), loss, rate,
                                            seconds, t->stage->name, stage_step(t),
                                            t->schedule.steps});
    return end_line(t, &line, err);
}

static bool is_headline(const mt_figure *figure)
{
    const char *key = figure->key;
    if (mt_starts_with(key, "accuracy_")) return figure->value >= 0;
    return !mt_ends_with(key, "ap75") && !mt_ends_with(key, "ar");
}

static void announce_figures(const mt_trainer *t, const mt_figure *figures, size_t count)
{
    const char *deciding = mt_metric_name(t->session->config.eval.metric);
    mt_text list = {0};
    for (size_t i = 0; i < count; i++)
        if (is_headline(&figures[i]) || strcmp(figures[i].key, deciding) == 0)
            mt_text_printf(&list, "%s%s %.3f", list.length ? ", " : "", figures[i].label,
                           figures[i].value);
    mt_info(t->session->log, "step %" PRId64 ": %s on %s%s", t->state.step, mt_text_string(&list),
            t->val->name, mt_validation_metric(t) == t->state.best ? " (best so far)" : "");
    mt_text_free(&list);
}

static mt_status log_validation(mt_trainer *t, mt_error *err)
{
    const mt_metrics *metrics = &t->validation.metrics;
    mt_figure figures[MT_MAX_FIGURES + 1];
    size_t count = mt_metrics_figures(metrics, figures);
    if (t->session->config.eval.metric == MT_METRIC_FITNESS)
        figures[count++] = (mt_figure){"fitness", "fitness", mt_validation_metric(t)};
    t->logged_evaluation_step = t->state.step;
    announce_figures(t, figures, count);
    if (t->run->options->on_validation)
        t->run->options->on_validation(t->run->options->job.log.user, t->state.step,
                                       &t->validation.metrics);

    mt_text line = {0};
    begin_line(t, &line);
    for (size_t i = 0; i < count; i++)
        add_field(&line, figures[i].key, figures[i].value);
    if (metrics->measured & MT_MEASURE_BOXES) {
        add_field(&line, "threshold", metrics->threshold);
        add_field(&line, "f1", metrics->f1);
        add_field(&line, "precision", metrics->precision);
        add_field(&line, "recall", metrics->recall);
    }
    return end_line(t, &line, err);
}

mt_status mt_journal_validation(mt_trainer *t, mt_error *err)
{
    if (!t->session->leader) return MT_OK;
    if (t->logged_evaluation_step != t->state.step) MT_TRY(log_validation(t, err));
    mt_reporter_evaluation(t->run->reporter, t->state.step, &t->validation);
    return MT_OK;
}

void mt_journal_end(const mt_trainer *t)
{
    const mt_run_state *state = &t->state;
    const mt_log *log = t->session->log;
    if (t->stepping_seconds > 0) report_workers(t);
    if (t->session->cache) mt_info(log, "%s", mt_image_cache_summary(t->session->cache).text);
    if (state->loss_scale.skipped_steps)
        mt_warn(log,
                "%" PRId64 " of %" PRId64 " steps overflowed fp16 and were skipped; the loss scale "
                "is now %" PRId64,
                state->loss_scale.skipped_steps, stage_step(t), state->loss_scale.scale);
    if (state->nonfinite_steps)
        mt_warn(log, "%" PRId64 " of %" PRId64 " steps were not finite and were skipped",
                state->nonfinite_steps, stage_step(t));
    if (t->run->skips.count || t->validation.skips.count)
        mt_warn(log, "unreadable images were skipped: %zu in training and %zu in validation",
                t->run->skips.count, t->validation.skips.count);
}
