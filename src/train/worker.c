/* One device's thread: its share of every step, checkpoint and evaluation. */
#include "base/activity.h"
#include "base/clock.h"
#include "train/trainer.h"

#include <stdlib.h>

static mt_status meet(const mt_worker *w, mt_once_fn once, mt_error *err)
{
    return mt_team_meet(w->team, once, w->trainer, err);
}

static mt_status synchronize(const mt_worker *w, mt_stream stream, mt_error *err)
{
    mt_device *device = w->replica.device;
    return device->backend->synchronize(device, stream, err);
}

static mt_status download(const mt_worker *w, void *host, const void *from, size_t bytes,
                          mt_error *err)
{
    mt_device *device = w->replica.device;
    return device->backend->download(device, MT_STREAM_COMPUTE, host, from, bytes, err);
}

static mt_worker_report *own_report(const mt_worker *w)
{
    return &w->trainer->report.workers[w->number];
}

static bool has_lane(const mt_worker *w)
{
    return w->trainer->exchange.relay && w->member < w->trainer->exchange.buckets.owners;
}

static mt_status join_relay(mt_worker *w, mt_error *err)
{
    mt_trainer *t = w->trainer;
    MT_TRY(mt_relay_join(&t->relay, w->team, w->member, w->replica.device,
                         w->replica.regions.at[MT_REGION_SUMS], err));
    if (t->residuals)
        MT_TRY(mt_relay_copy_residuals(&t->relay, w->member, t->residuals, true, err));
    return synchronize(w, MT_STREAM_COMPUTE, err);
}

/* Fails unless all that the stage needs fits in the devices' memory, and takes none of it yet. */
static mt_status plan_worker(mt_worker *w, mt_error *err)
{
    mt_trainer *t = w->trainer;
    mt_session *session = t->session;
    const mt_config *config = &session->config;
    mt_replica_uses uses = {0};
    if (w->member < t->exchange.contributors)
        uses.training = mt_session_largest_shape(session, &t->run->train, true);
    if (t->val) uses.evaluation = mt_session_largest_shape(session, t->val, false);
    const size_t beside = mt_optimizer_bytes(&config->train, &t->exchange.buckets, w->member) +
                          mt_exchange_staging_bytes(&t->exchange, session->devices.backend) +
                          (has_lane(w) ? mt_relay_device_bytes(&t->relay, w->member) : 0);
    return mt_session_plan_replica(session, w->team, w->member, uses, beside, &w->replica, err);
}

static mt_status open_worker(mt_worker *w, mt_error *err)
{
    mt_trainer *t = w->trainer;
    mt_session *session = t->session;
    mt_replica *replica = &w->replica;
    const mt_buckets *buckets = &t->exchange.buckets;
    MT_TRY(plan_worker(w, err));
    mt_activity_phase("load");
    MT_TRY(mt_replica_load(replica, session->start.weights, err));
    MT_TRY(mt_profile_attach(t->profile, replica->device, err));
    MT_TRY(mt_optimizer_open(&w->optimizer, replica, buckets, w->member, &session->start, err));
    MT_TRY(mt_exchange_join(&t->exchange, w->team, w->member, replica->device,
                            replica->regions.at[MT_REGION_SUMS],
                            replica->regions.at[MT_REGION_WEIGHTS], err));
    mt_activity_phase("test links");
    MT_TRY(mt_links_test(&t->links, w->team, w->member, replica->device, err));
    return has_lane(w) ? join_relay(w, err) : MT_OK;
}

static mt_status begin(void *trainer, mt_error *err)
{
    mt_trainer *t = trainer;
    mt_session *session = t->session;
    mt_snapshot_free(&session->start);
    free(t->residuals);
    t->residuals = NULL;
    mt_session_describe_devices(session);
    if (t->number == t->run->first_stage) mt_links_report(&t->links, &session->own_log);
    if (mt_stop_asked(session->stop))
        return mt_fail(err, MT_STOPPED, "stopped before training began");
    MT_TRY(mt_session_meet_ranks(session, err));
    MT_TRY(mt_feed_open(t, err));
    *t->report.controls = mt_step_controls_for((float)t->state.loss_scale.scale);
    return mt_journal_begin(t, err);
}

static void release_batches(mt_worker *w)
{
    for (; w->held > 0; w->held--)
        mt_loader_release(w->trainer->loader, w->member);
}

static mt_status next_batch(mt_worker *w, const mt_batch **batch, mt_error *err)
{
    mt_activity_phase("data");
    if (w->held == w->trainer->most_held) {
        MT_TRY(synchronize(w, MT_STREAM_UPLOAD, err));
        release_batches(w);
    }
    const double start = mt_seconds();
    const mt_status status = mt_loader_next(w->trainer->loader, w->member, batch, err);
    own_report(w)->abandoned = status == MT_STOPPED;
    if (own_report(w)->abandoned) return MT_OK;
    MT_TRY(status);
    own_report(w)->data_seconds += mt_seconds() - start;
    w->held++;
    return mt_skips_note(&w->trainer->run->skips, *batch, true, err);
}

/* Calls one part of the exchange, and counts the host's time in it. */
static mt_status exchange(mt_worker *w, const char *phase,
                          mt_status (*part)(const mt_exchange *, int, mt_error *), mt_error *err)
{
    const double start = mt_seconds();
    mt_activity_phase(phase);
    MT_TRY(part(&w->trainer->exchange, w->member, err));
    w->reduce_seconds += mt_seconds() - start;
    return MT_OK;
}

static size_t forward_length(const mt_graph *graph)
{
    size_t length = 0;
    for (size_t n = 0; n < graph->node_count; n++)
        for (int i = 0; i < graph->loss_count; i++)
            if (graph->nodes[n].out[0] == graph->losses[i].terms) length = n + 1;
    return length;
}

/* On a worker's last micro-batch, each bucket is offered as soon as backward has finished it. */
static mt_status run_program(mt_worker *w, const mt_program *program, bool last, mt_error *err)
{
    const mt_buckets *buckets = &w->trainer->exchange.buckets;
    const mt_regions *regions = &w->replica.regions;
    size_t done = forward_length(program->graph);
    MT_TRY(mt_program_run(program, regions, 0, done, err));
    for (size_t bucket = 0; last && bucket < buckets->count; bucket++) {
        const mt_range range = mt_bucket(buckets, bucket);
        const size_t ready = mt_graph_sums_ready(program->graph, range.begin, range.end);
        mt_activity_phase("backward");
        MT_TRY(mt_program_run(program, regions, done, ready, err));
        if (ready > done) done = ready;
        MT_TRY(exchange(w, "reduce", mt_exchange_offer, err));
    }
    mt_activity_phase("backward");
    return mt_program_run(program, regions, done, program->graph->node_count, err);
}

static mt_status run_micro_batch(mt_worker *w, int pass, mt_error *err)
{
    const mt_trainer *t = w->trainer;
    mt_replica *replica = &w->replica;
    const bool first = pass == w->number;
    const bool last = pass + t->session->devices.total >= t->session->model.options.passes;
    const mt_batch *batch;
    const mt_program *program;
    MT_TRY(mt_session_check(t->session, err));
    MT_TRY(next_batch(w, &batch, err));
    if (own_report(w)->abandoned) return MT_OK;
    const size_t images = (size_t)batch->shape.images;
    memcpy(t->report.images + (size_t)pass * images, batch->images, images * sizeof *batch->images);
    own_report(w)->work.images += batch->shape.images;

    mt_device *device = replica->device;
    mt_activity_phase("forward");
    if (first) {
        w->busy_since = mt_seconds();
        MT_TRY(device->backend->set_busy(device, true, err));
    }
    MT_TRY(mt_replica_begin(replica, batch, true, first, &program, err));
    MT_TRY(run_program(w, program, last, err));
    if (last) MT_TRY(device->backend->set_busy(device, false, err));
    for (int i = 0; i < program->graph->loss_count; i++) {
        const mt_loss *loss = &program->graph->losses[i];
        const float *terms = mt_program_address(program, &replica->regions, loss->terms);
        MT_TRY(download(w, &t->report.losses[pass][i], terms + loss->index, sizeof(float), err));
    }
    return MT_OK;
}

/* A device that runs behind the host reduces in whatever time its own clock did not count. */
static void report_times(mt_worker *w)
{
    mt_device *device = w->replica.device;
    mt_worker_report *report = own_report(w);
    const double clock = device->backend->busy_seconds(device);
    report->work.busy_seconds = clock - w->busy_seconds;
    report->reduce_seconds = device->backend->is_host
                                 ? w->reduce_seconds
                                 : mt_seconds() - w->busy_since - report->work.busy_seconds;
    w->busy_seconds = clock;
    w->reduce_seconds = 0;
}

static mt_status run_step(mt_worker *w, mt_error *err)
{
    mt_trainer *t = w->trainer;
    MT_TRY(mt_replica_set_controls(&w->replica, t->report.controls, err));
    for (int pass = w->number; pass < t->session->model.options.passes && !own_report(w)->abandoned;
         pass += t->session->devices.total)
        MT_TRY(run_micro_batch(w, pass, err));
    MT_TRY(exchange(w, "reduce", mt_exchange_reduce, err));
    mt_activity_phase("agree");
    MT_TRY(mt_optimizer_measure(&w->optimizer, t->report.squares, err));
    MT_TRY(download(w, &own_report(w)->fault, w->replica.regions.at[MT_REGION_FAULT],
                    sizeof(int32_t), err));
    MT_TRY(synchronize(w, MT_STREAM_COMPUTE, err));
    release_batches(w);
    report_times(w);

    MT_TRY(meet(w, mt_judge_step, err));
    if (t->skipping) return MT_OK;
    mt_activity_phase("update");
    MT_TRY(mt_optimizer_update(&w->optimizer, t->report.rule, err));
    mt_replica_weights_changed(&w->replica);
    return exchange(w, "share weights", mt_exchange_share_weights, err);
}

static mt_status save_last(mt_worker *w, mt_error *err)
{
    const mt_trainer *t = w->trainer;
    if (t->saved_step == t->state.step) return MT_OK;
    MT_TRY(mt_worker_check_replicas(w, err));
    return mt_worker_save(w, MT_SAVE_LAST, err);
}

/* Only the last stage has best weights: those of the others are not the model. */
static mt_status validate(mt_worker *w, mt_error *err)
{
    mt_trainer *t = w->trainer;
    MT_TRY(mt_worker_use_average(w, err));
    MT_TRY(mt_validation_run(&t->validation, w->team, w->member, &w->replica, err));
    if (t->validation.ending.status == MT_OK && mt_is_last_stage(t) &&
        !(mt_validation_metric(t) <= t->state.best)) {
        MT_TRY(mt_worker_check_replicas(w, err));
        MT_TRY(mt_worker_save(w, MT_SAVE_BEST, err));
    }
    MT_TRY(mt_worker_use_own_weights(w, err));
    return meet(w, mt_judge_validation, err);
}

static mt_status save_for_later_stages(mt_worker *w, mt_error *err)
{
    MT_TRY(mt_worker_use_average(w, err));
    return mt_worker_save(w, MT_SAVE_STAGE, err);
}

/* What is due after a step. A resumed run starts here, and evaluates again: the best weights and
 * the patience of its last step may never have reached the disk. */
static mt_status between_steps(mt_worker *w, mt_error *err)
{
    const mt_trainer *t = w->trainer;
    const mt_config *config = &t->session->config;
    const mt_schedule *schedule = &t->schedule;
    const int64_t step = t->state.step;
    if (t->keep_failure) MT_TRY(mt_worker_save(w, MT_SAVE_FAILED, err));
    /* Weights that give NaN are not to take the place of the last good checkpoint. */
    if (step == schedule->before || t->ending.status == MT_ERR_NUMERIC) return MT_OK;
    if (t->finished || t->save_asked || mt_schedule_due(schedule, config->checkpoint.every, step))
        MT_TRY(save_last(w, err));
    else if (mt_schedule_due(schedule, config->train.replica_check, step))
        MT_TRY(mt_worker_check_replicas(w, err));
    if (t->val && t->ending.status == MT_OK &&
        (t->logged_evaluation_step == step || mt_schedule_due(schedule, config->eval.every, step)))
        MT_TRY(validate(w, err));
    return t->finished || t->ending.status != MT_OK ? save_last(w, err) : MT_OK;
}

static mt_status train(mt_worker *w, mt_error *err)
{
    mt_trainer *t = w->trainer;
    MT_TRY(open_worker(w, err));
    MT_TRY(meet(w, begin, err));
    if (w->member == 0 && t->exchange.relay) MT_TRY(mt_courier_start(&t->relay, w->team, err));
    for (;;) {
        MT_TRY(between_steps(w, err));
        if (t->ending.status != MT_OK) return MT_OK;
        if (t->finished) return mt_is_last_stage(t) ? MT_OK : save_for_later_stages(w, err);
        const long long step = t->state.step + 1;
        mt_profile_begin_step(w->replica.device);
        const mt_status status = run_step(w, err);
        if (status == MT_ERR_DEVICE || status == MT_ERR_MEMORY)
            mt_error_prefix(err, "step %lld", step);
        MT_TRY(status);
        mt_profile_end_step(w->replica.device);
    }
}

mt_status mt_worker_main(mt_team *team, int member, void *trainer, mt_error *err)
{
    mt_trainer *t = trainer;
    mt_worker *w = &t->workers[member];
    *w = (mt_worker){
        .trainer = t, .team = team, .member = member, .number = t->session->devices.first + member};
    const mt_status status = train(w, err);
    if (status != MT_OK) mt_job_fail(t->session->job, team, err);
    if (member == 0) mt_courier_stop(&t->relay);
    mt_activity_phase("close");
    mt_replica_drain(&w->replica);
    mt_team_leave(team, status, err);
    if (t->links.stalled) return status;
    mt_links_quit(&t->links, member);
    if (has_lane(w)) mt_relay_quit(&t->relay, member);
    mt_exchange_quit(&t->exchange, member);
    mt_optimizer_close(&w->optimizer);
    mt_profile_detach(w->replica.device);
    mt_replica_close(&w->replica);
    return status;
}

mt_status mt_worker_rehearse(mt_team *team, int member, void *trainer, mt_error *err)
{
    mt_worker w = {.trainer = trainer, .team = team, .member = member};
    const mt_status status = plan_worker(&w, err);
    if (status != MT_OK) mt_job_fail(w.trainer->session->job, team, err);
    mt_replica_close(&w.replica);
    return status;
}
