/* One device's thread: its share of every step, checkpoint and evaluation. */
#include "base/clock.h"
#include "train/trainer.h"

typedef struct {
    mt_trainer *trainer;
    mt_team *team;
    int rank;
    mt_worker *self;
} worker;

static mt_status meet(const worker *w, mt_once_fn once, mt_error *err)
{
    return mt_team_meet(w->team, once, w->trainer, err);
}

static mt_status synchronize(const worker *w, mt_stream stream, mt_error *err)
{
    mt_device *device = w->self->replica.device;
    return device->backend->synchronize(device, stream, err);
}

static mt_status download(const worker *w, void *host, const void *from, size_t bytes,
                          mt_error *err)
{
    mt_device *device = w->self->replica.device;
    return device->backend->download(device, MT_STREAM_COMPUTE, host, from, bytes, err);
}

static mt_status open_worker(const worker *w, mt_error *err)
{
    mt_trainer *t = w->trainer;
    mt_session *session = t->session;
    mt_replica *replica = &w->self->replica;
    mt_replica_uses uses = {0};
    if (w->rank < t->exchange.contributors)
        uses.training = mt_loader_largest_shape(&session->config, t->train_store, true);
    if (t->val_store) uses.evaluation = mt_validation_largest_shape(&t->validation);
    const size_t beside = mt_optimizer_bytes(&session->config.train, &t->exchange, w->rank) +
                          mt_exchange_staging_bytes(&t->exchange, session->devices.backend);

    MT_TRY(mt_session_start_replica(session, w->team, w->rank, uses, beside, replica, err));
    MT_TRY(mt_optimizer_open(&w->self->optimizer, replica, &t->exchange, w->rank, &session->start,
                             err));
    MT_TRY(mt_exchange_join(&t->exchange, w->team, w->rank, replica->device,
                            replica->regions.at[MT_REGION_SUMS],
                            replica->regions.at[MT_REGION_WEIGHTS], err));
    return mt_links_test(&t->links, w->team, w->rank, replica->device, err);
}

static void release_batches(const worker *w)
{
    for (; w->self->held > 0; w->self->held--)
        mt_loader_release(w->trainer->loader, w->rank);
}

static mt_status next_batch(const worker *w, const mt_batch **batch, mt_error *err)
{
    if (w->self->held == w->trainer->most_held) {
        MT_TRY(synchronize(w, MT_STREAM_UPLOAD, err));
        release_batches(w);
    }
    const double start = mt_seconds();
    MT_TRY(mt_loader_next(w->trainer->loader, w->rank, batch, err));
    w->self->data_seconds += mt_seconds() - start;
    w->self->held++;
    return MT_OK;
}

/* On a worker's last micro-batch, each bucket is offered as soon as backward has finished it. */
static mt_status run_program(const worker *w, const mt_program *program, bool last, mt_error *err)
{
    const mt_exchange *exchange = &w->trainer->exchange;
    const mt_regions *regions = &w->self->replica.regions;
    size_t done = 0;
    for (size_t bucket = 0; last && bucket < exchange->buckets; bucket++) {
        const mt_range range = mt_bucket(exchange, bucket);
        const size_t ready = mt_graph_sums_ready(program->graph, range.begin, range.end);
        MT_TRY(mt_program_run(program, regions, done, ready, err));
        if (ready > done) done = ready;
        MT_TRY(mt_exchange_offer(exchange, w->rank, err));
    }
    return mt_program_run(program, regions, done, program->graph->node_count, err);
}

static mt_status run_micro_batch(const worker *w, int pass, mt_error *err)
{
    const mt_trainer *t = w->trainer;
    mt_replica *replica = &w->self->replica;
    const bool last = pass + t->session->devices.count >= t->session->model.options.passes;
    const mt_batch *batch;
    const mt_program *program;
    MT_TRY(mt_team_check(w->team, err));
    MT_TRY(next_batch(w, &batch, err));
    const size_t images = (size_t)batch->shape.images;
    memcpy(t->report.images + (size_t)pass * images, batch->images, images * sizeof *batch->images);

    w->self->images += batch->shape.images;

    mt_device *device = replica->device;
    if (pass == w->rank) MT_TRY(device->backend->set_busy(device, true, err));
    MT_TRY(mt_replica_begin(replica, batch, true, pass == w->rank, &program, err));
    MT_TRY(run_program(w, program, last, err));
    if (last) MT_TRY(device->backend->set_busy(device, false, err));
    for (int i = 0; i < program->graph->loss_count; i++) {
        const mt_loss *loss = &program->graph->losses[i];
        const float *terms = mt_program_address(program, &replica->regions, loss->terms);
        MT_TRY(download(w, &t->report.losses[pass][i], terms + loss->index, sizeof(float), err));
    }
    return MT_OK;
}

static mt_status run_step(const worker *w, mt_error *err)
{
    mt_trainer *t = w->trainer;
    mt_device *device = w->self->replica.device;
    w->self->data_seconds = 0;
    MT_TRY(mt_replica_set_controls(&w->self->replica, t->report.controls, err));
    for (int pass = w->rank; pass < t->session->model.options.passes;
         pass += t->session->devices.count)
        MT_TRY(run_micro_batch(w, pass, err));
    MT_TRY(mt_exchange_reduce(&t->exchange, w->rank, err));
    MT_TRY(mt_optimizer_measure(&w->self->optimizer, t->report.squares, err));
    MT_TRY(download(w, &t->report.faults[w->rank], w->self->replica.regions.at[MT_REGION_FAULT],
                    sizeof(int32_t), err));
    MT_TRY(synchronize(w, MT_STREAM_COMPUTE, err));
    release_batches(w);
    w->self->busy_seconds = device->backend->busy_seconds(device);

    MT_TRY(meet(w, mt_journal_step, err));
    if (t->skipping) return MT_OK;
    MT_TRY(mt_optimizer_update(&w->self->optimizer, t->report.rule, err));
    mt_replica_weights_changed(&w->self->replica);
    return mt_exchange_share_weights(&t->exchange, w->rank, err);
}

static mt_status room_for_weights(void *trainer, mt_error *err)
{
    mt_trainer *t = trainer;
    return mt_snapshot_allocate(&t->snapshot, &t->session->model.params, 0, err);
}

static mt_status room_for_state(void *trainer, mt_error *err)
{
    mt_trainer *t = trainer;
    return mt_snapshot_allocate(&t->snapshot, &t->session->model.params,
                                mt_moment_count(&t->session->config.train), err);
}

static mt_status save(const worker *w, mt_once_fn make_room, mt_once_fn write, mt_error *err)
{
    const mt_trainer *t = w->trainer;
    MT_TRY(meet(w, make_room, err));
    if (w->rank == 0)
        MT_TRY(download(w, t->snapshot.weights, w->self->replica.regions.at[MT_REGION_WEIGHTS],
                        t->session->model.params.length * sizeof(float), err));
    MT_TRY(mt_optimizer_save(&w->self->optimizer, &t->snapshot, err));
    MT_TRY(synchronize(w, MT_STREAM_COMPUTE, err));
    return meet(w, write, err);
}

static mt_status save_last(const worker *w, mt_error *err)
{
    if (w->trainer->saved_step == w->trainer->step) return MT_OK;
    return save(w, room_for_state, mt_journal_save_last, err);
}

static mt_status validate(const worker *w, mt_error *err)
{
    mt_trainer *t = w->trainer;
    MT_TRY(mt_validation_run(&t->validation, w->team, w->rank, &w->self->replica, err));
    const mt_metrics *metrics = &t->validation.metrics;
    if (metrics->images && !(metrics->stats[MT_STAT_AP] <= t->best_ap))
        MT_TRY(save(w, room_for_weights, mt_journal_save_best, err));
    return meet(w, mt_journal_validation, err);
}

/* What is due after a step. A resumed run starts here, with what its last step still lacks. */
static mt_status between_steps(const worker *w, mt_error *err)
{
    const mt_trainer *t = w->trainer;
    const mt_config *config = &t->session->config;
    const bool finished = t->step == t->schedule.steps;
    if (finished || mt_schedule_due(&t->schedule, config->checkpoint.every, t->step))
        MT_TRY(save_last(w, err));
    if (t->val_store && !t->stopping &&
        mt_schedule_due(&t->schedule, config->eval.every, t->step) &&
        (finished || t->logged_evaluation_step != t->step))
        MT_TRY(validate(w, err));
    return t->stopping ? save_last(w, err) : MT_OK;
}

static mt_status train(const worker *w, mt_error *err)
{
    const mt_trainer *t = w->trainer;
    MT_TRY(open_worker(w, err));
    MT_TRY(meet(w, mt_journal_begin, err));
    for (;;) {
        if (t->step > 0) MT_TRY(between_steps(w, err));
        if (t->stopping || t->step == t->schedule.steps) return MT_OK;
        const long long step = t->step + 1;
        const mt_status status = run_step(w, err);
        if (status == MT_ERR_DEVICE || status == MT_ERR_MEMORY)
            mt_error_prefix(err, "step %lld", step);
        MT_TRY(status);
    }
}

mt_status mt_worker_main(mt_team *team, int rank, void *trainer, mt_error *err)
{
    mt_trainer *t = trainer;
    const worker w = {t, team, rank, &t->workers[rank]};
    const mt_status status = train(&w, err);
    mt_replica_drain(&w.self->replica);
    mt_team_leave(team, status, err);
    if (t->links.stalled) return status;
    mt_links_quit(&t->links, rank);
    mt_exchange_quit(&t->exchange, rank);
    mt_optimizer_close(&w.self->optimizer);
    mt_replica_close(&w.self->replica);
    return status;
}
