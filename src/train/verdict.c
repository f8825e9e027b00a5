/* What is decided once for all workers. Every rank decides from the same report, and so alike. */
#include "base/clock.h"
#include "base/log.h"
#include "base/number.h"
#include "train/loss_scale.h"
#include "train/trainer.h"

#include <inttypes.h>
#include <stdio.h>

/* Something that is not finite, in micro-batch `first` or any `stride`th after it. */
typedef struct {
    char what[256];
    int first, stride;
} numeric_fault;

static bool find_bad_loss(const mt_trainer *t, numeric_fault *fault)
{
    const mt_model *model = &t->session->model;
    for (int pass = 0; pass < model->options.passes; pass++)
        for (int i = 0; i < model->loss_count; i++)
            if (!isfinite(t->report.losses[pass][i])) {
                *fault = (numeric_fault){"", pass, model->options.passes};
                snprintf(fault->what, sizeof fault->what, "%s is not finite", model->loss_names[i]);
                return true;
            }
    return false;
}

static bool find_bad_gradient(const mt_trainer *t, numeric_fault *fault)
{
    const mt_model *model = &t->session->model;
    for (int worker = 0; worker < t->session->devices.total; worker++) {
        const int32_t tag = t->report.workers[worker].fault;
        if (!tag) continue;
        const float *losses = t->report.losses[worker];
        int largest = 0;
        for (int i = 1; i < model->loss_count; i++)
            if (losses[i] > losses[largest]) largest = i;
        *fault = (numeric_fault){"", worker, t->session->devices.total};
        mt_snprintf(fault->what, sizeof fault->what,
                    "the gradient of %s is not finite or too large to sum, with %s at %.3g",
                    model->params.params[tag - 1].name, model->loss_names[largest],
                    losses[largest]);
        return true;
    }
    return false;
}

static void describe_fault(const mt_trainer *t, const numeric_fault *fault, mt_text *out)
{
    const mt_session *session = t->session;
    const mt_corpus *train = &t->run->train;
    const int size = session->config.train.micro_batch;
    mt_text_printf(out, "step %" PRId64 " on %s: %s (%s:", t->state.step + 1,
                   session->workers[fault->first % session->devices.total].name, fault->what,
                   train->kind->samples);
    for (int pass = fault->first; pass < session->model.options.passes; pass += fault->stride)
        for (int sample = pass * size; sample < (pass + 1) * size && out->length < 900; sample++) {
            mt_text_printf(out, "%s ", sample > fault->first * size ? "," : "");
            train->kind->name_sample(train, t->report.images[sample], out);
        }
    mt_text_printf(out, ")");
}

/* Skips the step while train.skip_nonfinite allows, and else ends the run. */
static void judge_fault(mt_trainer *t, const numeric_fault *fault)
{
    const int allowed = t->session->config.train.skip_nonfinite;
    const bool ends = t->state.nonfinite_steps >= allowed;
    mt_text text = {0};
    describe_fault(t, fault, &text);
    if (ends)
        mt_error_set(
            &t->ending, MT_ERR_NUMERIC,
            "%s. The weights were not changed; try a lower train.lr or train.clip_norm, or "
            "allow more than %d such steps with train.skip_nonfinite",
            mt_text_string(&text), allowed);
    else
        mt_warn(t->session->log,
                "%s; skipping it (%" PRId64 " of the %d that train.skip_nonfinite allows)",
                mt_text_string(&text), ++t->state.nonfinite_steps, allowed);
    mt_text_free(&text);
    t->keep_failure = ends || !t->failure_kept;
}

/* While the loss scale can still fall, a bad gradient only lowers it. */
static void judge_numbers(mt_trainer *t)
{
    numeric_fault fault;
    const bool bad_loss = find_bad_loss(t, &fault);
    t->skipping = bad_loss || find_bad_gradient(t, &fault);
    t->overflowed = t->skipping && !bad_loss && t->state.loss_scale.scale > 1;
    if (t->skipping && !t->overflowed) judge_fault(t, &fault);
}

static mt_status join_reports(mt_trainer *t, mt_error *err)
{
    const mt_session *session = t->session;
    const mt_job *job = session->job;
    *t->report.requests = (mt_requests){mt_stop_asked(session->stop),
                                        job->should_save && job->should_save(job->log.user),
                                        t->run->skips.note_count > 0};
    return mt_ranks_sum(session->ranks, t->report.requests, t->report.shared_words, MT_I64, err);
}

static mt_status take_step(mt_trainer *t, mt_error *err)
{
    mt_run_state *state = &t->state;
    const mt_model *model = &t->session->model;
    const int64_t done = state->step++;
    const double gradient_norm = mt_gradient_norm(model, t->report.squares);
    const int64_t updates =
        state->step - t->schedule.before - state->loss_scale.skipped_steps - state->nonfinite_steps;
    const mt_rates rates = mt_schedule_rates(&t->schedule, done, updates);
    *t->report.rule = mt_update_rule_for(model, updates, rates, gradient_norm);
    MT_TRY(mt_journal_step(t, rates.rate, gradient_norm, err));

    if (!t->skipping) mt_relay_accept(&t->relay);
    if (!t->skipping || t->overflowed)
        mt_loss_scale_step(&state->loss_scale, &model->config->train, t->overflowed);
    *t->report.controls = mt_step_controls_for((float)state->loss_scale.scale);
    t->relay.exact = state->step < model->config->ranks.exact_steps;
    state->patience = t->next_patience;
    mt_feed_step(t);
    t->finished = state->step == mt_schedule_end(&t->schedule);
    t->save_asked = t->report.requests->save;
    if (t->report.requests->stop) mt_error_set(&t->ending, MT_STOPPED, "stopped");
    return MT_OK;
}

mt_status mt_judge_step(void *trainer, mt_error *err)
{
    mt_trainer *t = trainer;
    MT_TRY(join_reports(t, err));
    t->skipping = true;
    t->keep_failure = false;
    if (t->report.requests->settle_skips)
        MT_TRY(mt_skips_settle(&t->run->skips, t->session, &t->ending, err));
    for (int worker = 0; worker < t->session->devices.total; worker++)
        t->abandoned |= t->report.workers[worker].abandoned;
    if (t->abandoned) mt_error_set(&t->ending, MT_STOPPED, "stopped");
    if (t->ending.status == MT_OK) judge_numbers(t);
    if (t->ending.status == MT_OK) MT_TRY(take_step(t, err));
    memset(t->report.requests, 0, t->report.shared_words * sizeof(int64_t));
    return MT_OK;
}

double mt_validation_metric(const mt_trainer *t)
{
    const mt_metrics *metrics = &t->validation.metrics;
    const mt_metric_kind metric = t->session->config.eval.metric;
    if (metric != MT_METRIC_FITNESS) return mt_metrics_figure(metrics, mt_metric_name(metric));
    return 0.9 * metrics->stats[MT_STAT_AP] + 0.1 * metrics->stats[MT_STAT_AP50];
}

static void spend_patience(mt_trainer *t)
{
    const mt_eval_config *config = &t->session->config.eval;
    const double metric = mt_validation_metric(t);
    mt_patience *next = &t->next_patience;
    const bool gain = next->evaluations++ == 0 || metric > next->best + config->min_gain;
    if (gain) next->best = metric;
    next->without_gain = gain ? 0 : next->without_gain + 1;
    if (t->finished || next->without_gain < config->patience) return;
    t->finished = true;
    mt_info(t->session->log,
            "Stopping %searly after step %" PRId64 ": no gain on %.3f in %" PRId64
            " evaluation%s (eval.patience)",
            t->stage->name ? "the stage " : "", t->state.step, next->best, next->without_gain,
            next->without_gain == 1 ? "" : "s");
}

mt_status mt_judge_validation(void *trainer, mt_error *err)
{
    mt_trainer *t = trainer;
    t->step_started = mt_seconds();
    t->ending = t->validation.ending;
    if (t->ending.status != MT_OK) return MT_OK;
    MT_TRY(mt_journal_validation(t, err));
    if (t->session->config.eval.patience) spend_patience(t);
    return mt_feed_renew(t, err);
}
