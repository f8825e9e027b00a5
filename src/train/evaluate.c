/* mt_evaluate: the metrics of given weights on one split. */
#include "base/hash.h"
#include "base/log.h"
#include "base/memory.h"
#include "data/dataset.h"
#include "train/agreement.h"
#include "train/trained.h"
#include "train/validation.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
    const mt_evaluate_options *options;
    mt_session *session;
    mt_trained trained;
    mt_store *store;
    mt_validation validation;
    mt_replica *replicas;
} evaluation;

static mt_status announce_devices(void *context, mt_error *err)
{
    (void)err;
    const evaluation *e = context;
    mt_snapshot_free(&e->session->start);
    mt_session_describe_devices(e->session);
    return MT_OK;
}

static mt_status evaluate_share(evaluation *e, mt_team *team, int member, mt_error *err)
{
    mt_replica *replica = &e->replicas[member];
    const mt_replica_uses uses = {.evaluation = mt_validation_largest_shape(&e->validation)};
    MT_TRY(mt_session_start_replica(e->session, team, member, uses, 0, replica, err));
    MT_TRY(mt_team_meet(team, announce_devices, e, err));
    return mt_validation_run(&e->validation, team, member, replica, err);
}

static mt_status worker_main(mt_team *team, int member, void *context, mt_error *err)
{
    evaluation *e = context;
    const mt_status status = evaluate_share(e, team, member, err);
    if (status != MT_OK) mt_job_fail(e->session->job, team, err);
    mt_replica_drain(&e->replicas[member]);
    mt_team_leave(team, status, err);
    mt_replica_close(&e->replicas[member]);
    return status;
}

static mt_status check_agreement(const evaluation *e, mt_error *err)
{
    const mt_session *session = e->session;
    if (!session->ranks) return MT_OK;
    mt_text facts = {0};
    mt_describe_data("data", e->store, mt_store_fingerprint(e->store), &facts);
    mt_text_printf(&facts, "weights = fingerprint %016" PRIx64 "\n",
                   mt_hash_bytes(MT_HASH_START, session->start.weights,
                                 session->model.params.length * sizeof(float)));
    return mt_check_agreement(session, &facts, err);
}

static mt_status match_classes(evaluation *e, mt_error *err)
{
    const mt_trained *trained = &e->trained;
    if (trained->guessed && trained->source == MT_NAMES_ARE_NUMBERS)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: it has %zu classes and no names for them, but split %s has %zu",
                       mt_tensor_file_path(trained->file), trained->class_count, e->store->split,
                       e->store->class_count);
    return mt_validation_create(&e->validation, e->session, e->store, trained->classes,
                                trained->class_count, err);
}

static mt_status evaluate(evaluation *e, mt_error *err)
{
    const mt_evaluate_options *options = e->options;
    MT_TRY(mt_session_create(&options->job, &e->session, err));
    mt_session *session = e->session;
    mt_config *config = &session->config;
    MT_TRY(mt_trained_open(&e->trained, session, err));
    MT_TRY(mt_devices_choose(&session->devices, &options->job, config, MT_MAX_DEVICES, err));
    const char *results = session->leader ? options->results : NULL;
    if (results) MT_TRY(mt_check_writable(results, err));

    const mt_trained_on trained_on = {e->trained.checkpoint.data, e->trained.checkpoint.validation};
    MT_TRY(mt_dataset_read_evaluation(&config->data,
                                      options->split ? options->split : config->data.val_split,
                                      trained_on, session->log, session->stop, &e->store, err));
    MT_TRY(mt_loader_resolve(config, e->store, err));
    mt_session_describe_split(session, "data", e->store);

    MT_TRY(mt_trained_load(&e->trained, session, e->store, err));
    if (match_classes(e, err) != MT_OK) {
        if (!config->data.path[0]) mt_error_prefix(err, "no --data was given");
        return err->status;
    }
    e->validation.results = results;
    MT_TRY(check_agreement(e, err));

    if (!(e->replicas = mt_alloc((size_t)session->devices.count, sizeof *e->replicas, err)))
        return MT_ERR_MEMORY;
    MT_TRY(mt_team_run(session->devices.count, worker_main, e, err));
    return mt_session_meet_ranks(session, err);
}

mt_status mt_evaluate(const mt_evaluate_options *options, mt_metrics *metrics, mt_error *err)
{
    evaluation e = {.options = options};
    mt_status status = evaluate(&e, err);
    if (status != MT_OK) {
        mt_job_fail(&options->job, NULL, err);
    } else if (e.validation.ending.status != MT_OK) {
        *err = e.validation.ending;
        status = err->status;
    }
    *metrics = (mt_metrics){0};
    if (status == MT_OK) {
        *metrics = e.validation.metrics;
        e.validation.metrics = (mt_metrics){0};
    }
    free(e.replicas);
    mt_validation_free(&e.validation);
    mt_store_free(e.store);
    mt_trained_close(&e.trained);
    mt_session_free(e.session);
    return status;
}
