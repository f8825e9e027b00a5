#include "train/trained.h"

/* The size that a checkpoint was evaluated at holds until the job asks for another. */
static mt_status apply_job(mt_session *session, mt_error *err)
{
    mt_config *config = &session->config;
    const mt_number_list trained = config->data.min_size, *asked = &config->data.min_size;
    const int evaluated = config->eval.min_size;
    config->eval.min_size = MT_AUTO;
    MT_TRY(mt_session_configure(session, err));
    bool resized = asked->count > 0 && asked->count != trained.count;
    for (int i = 0; i < asked->count && !resized; i++)
        resized = asked->values[i] != trained.values[i];
    if (config->eval.min_size == MT_AUTO && !resized) config->eval.min_size = evaluated;
    return MT_OK;
}

/* A checkpoint's own config comes first, so that --cfg and --set can change parts of it. */
mt_status mt_trained_open(mt_trained *trained, mt_session *session, mt_error *err)
{
    const mt_job *job = session->job;
    mt_config *config = &session->config;
    if (job->weights) MT_TRY(mt_session_open_weights(session, job->weights, &trained->file, err));
    if (!trained->file) return mt_fail(err, MT_ERR_INPUT, "--weights must name a trained model");

    if (mt_is_checkpoint(trained->file)) {
        MT_TRY(mt_checkpoint_read_info(trained->file, &trained->checkpoint, err));
        MT_TRY(mt_checkpoint_read_config(trained->file, &trained->checkpoint, config, err));
        trained->classes = trained->checkpoint.classes;
        trained->class_count = trained->checkpoint.class_count;
        /* These describe the machine that trained it, not this one. */
        config->train.threads = 1;
        if (config->train.precision != MT_PRECISION_FP32)
            config->train.precision = MT_PRECISION_AUTO;
    } else if (!job->config) {
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: not an mtrain checkpoint, so --cfg must describe its model",
                       job->weights);
    }
    return apply_job(session, err);
}

mt_status mt_trained_load(mt_trained *trained, mt_session *session, const mt_store *data,
                          mt_error *err)
{
    if (!trained->classes && data) {
        trained->classes = data->classes;
        trained->class_count = data->class_count;
    }
    const mt_load_options whole = {.whole = true, .log = session->log};
    MT_TRY(mt_session_build_model(session, trained->class_count, 0, err));
    return mt_weights_load(&session->model.params, trained->file, &whole, session->start.weights,
                           err);
}

void mt_trained_close(mt_trained *trained)
{
    mt_checkpoint_free_info(&trained->checkpoint);
    mt_safetensors_close(trained->file);
}
