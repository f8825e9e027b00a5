#include "first_batch.h"

#include "data/dataset.h"
#include "io/proposals/proposals.h"

#include <stdlib.h>

static mt_status load_model(mt_session *session, const mt_corpus *split, mt_error *err)
{
    const mt_load_options options = {
        .data = split->store, .seed = session->config.train.seed, .vocabulary = split->vocabulary};
    mt_import import = {0};
    mt_status status =
        mt_session_open_weights(session, session->config.model.weights, &import, err);
    if (status == MT_OK && import.file)
        status = mt_import_configure(&import, &session->config, NULL, err);
    if (status == MT_OK) status = mt_session_build_model(session, split->outputs, 0, err);
    if (status == MT_OK)
        status =
            mt_import_load(&import, &session->model.params, &options, session->start.weights, err);
    mt_import_close(&import);
    return status;
}

static mt_status read_split(first_batch *f, bool training, mt_corpus *split, mt_error *err)
{
    mt_data_config *data = &f->session->config.data;
    const mt_model_needs needs = mt_model_needs_of(&f->session->config);
    if (needs.questions) {
        MT_TRY(mt_quizzes_read_training(&f->quizzes, f->session, false, err));
        MT_TRY(mt_quizzes_attach(&f->quizzes, f->session, err));
        *split = mt_quiz_corpus(&f->quizzes.train);
        return MT_OK;
    }
    data->masks = training && needs.masks;
    MT_TRY(mt_dataset_read(data, MT_SPLIT_TRAIN, data->train_split, NULL, (mt_stop){0}, &f->store,
                           err));
    *split = mt_corpus_of_store(f->store);
    return MT_OK;
}

mt_status first_batch_open(first_batch *f, char **arguments, bool training, mt_error *err)
{
    const char *gpu = getenv("MTRAIN_GPU");
    *f = (first_batch){.job = {.config = arguments[0],
                               .overrides = (const char **)arguments + 1,
                               .gpus = gpu,
                               .cpus = !gpu}};
    MT_TRY(mt_session_create(&f->job, &f->session, err));
    mt_session *session = f->session;
    mt_config *config = &session->config;
    MT_TRY(mt_session_configure(session, err));
    MT_TRY(mt_devices_choose(&session->devices, &f->job, config, 1, err));
    mt_corpus split;
    MT_TRY(read_split(f, training, &split, err));
    MT_TRY(split.kind->resolve(&split, config, err));
    MT_TRY(load_model(session, &split, err));

    mt_loader_options loading = mt_session_corpus_loader(session, &split, training, 1);
    loading.needs = session->model.needs;
    if (mt_needs_proposals(loading.needs, training)) {
        const mt_proposal_request request = {.store = f->store, .training = training};
        MT_TRY(mt_proposals_read(&config->data, &request, &f->proposals, err));
        loading.proposals = f->proposals;
    }
    MT_TRY(mt_loader_open(&loading, &f->loader, err));
    MT_TRY(mt_loader_next(f->loader, 0, &f->batch, err));
    if (f->batch->unreadable_count > 0)
        return mt_fail(err, MT_ERR_INPUT, "%s", f->batch->unreadable[0].message);
    mt_replica_uses uses = {0};
    *(training ? &uses.training : &uses.evaluation) = f->batch->shape;
    MT_TRY(mt_replica_open(&f->replica, session->devices.backend, &session->devices.options[0],
                           &session->model, uses, err));
    return mt_replica_load(&f->replica, session->start.weights, err);
}

void first_batch_close(first_batch *f)
{
    mt_replica_drain(&f->replica);
    mt_replica_close(&f->replica);
    mt_loader_close(f->loader);
    mt_proposals_free(f->proposals);
    mt_store_free(f->store);
    mt_quizzes_free(&f->quizzes);
    mt_session_free(f->session);
}
