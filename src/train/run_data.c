/* Reads a run's splits, of the kind that its model needs. */
#include "base/log.h"
#include "data/dataset.h"
#include "train/run.h"

static mt_status read_pictures(mt_run *run, bool with_val, mt_error *err)
{
    mt_session *session = run->session;
    mt_data_config *data = &session->config.data;
    data->masks = run->config->data.masks = mt_plan_needs_masks(&run->plan);
    if (data->features.count)
        mt_warn(session->log, "data.features (%s) has no effect, as this model reads pictures",
                mt_config_origin(&session->config, "data.features"));
    MT_TRY(mt_dataset_read_training(data, session->log, session->stop, &run->train_store,
                                    with_val ? &run->val_store : NULL, err));
    run->train = mt_corpus_of_store(run->train_store);
    run->val = mt_corpus_of_store(run->val_store);
    return MT_OK;
}

static mt_status read_questions(mt_run *run, bool with_val, mt_error *err)
{
    mt_quizzes *quizzes = &run->quizzes;
    MT_TRY(mt_quizzes_read_training(quizzes, run->session, with_val, err));
    MT_TRY(mt_quizzes_attach(quizzes, run->session, err));
    run->train = mt_quiz_corpus(&quizzes->train);
    run->val = mt_quiz_corpus(&quizzes->val);
    return MT_OK;
}

mt_status mt_run_read_data(mt_run *run, bool with_val, mt_error *err)
{
    MT_TRY(
        (mt_plan_asks_questions(&run->plan) ? read_questions : read_pictures)(run, with_val, err));
    run->fingerprint = run->train.kind->fingerprint(&run->train);
    if (run->val.kind) run->val_fingerprint = run->val.kind->fingerprint(&run->val);
    return MT_OK;
}
