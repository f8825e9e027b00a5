#include "train/quizzes.h"

#include "base/activity.h"
#include "base/log.h"
#include "data/blobs.h"
#include "data/question_sets.h"
#include "io/features/open.h"

/* Before any file is read, as that can take a while. */
static mt_status check_source(const mt_data_config *data, mt_error *err)
{
    if (!data->path[0] || data->features.count) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT,
                   "%s: this model reads the stored features of the images; give --features PATH. "
                   "mtrain extract makes them",
                   data->path);
}

mt_status mt_quizzes_read_training(mt_quizzes *q, const mt_session *session, bool with_val,
                                   mt_error *err)
{
    const mt_config *config = &session->config;
    MT_TRY(check_source(&config->data, err));
    mt_activity_phase("read questions");
    MT_TRY(mt_questions_read_training(&config->data, session->log, session->stop,
                                      &q->train.questions, with_val ? &q->val.questions : NULL,
                                      err));
    const mt_vocabulary_limits limits = {config->questions.answers,
                                         config->questions.min_word_count};
    MT_TRY(mt_vocabulary_build(q->train.questions, limits, &q->vocabulary, err));
    q->train.vocabulary = q->val.vocabulary = &q->vocabulary;
    mt_info(session->log, "words    %zu known, and %zu answers", q->vocabulary.words.count,
            q->vocabulary.answers.count);
    q->train.unfiltered = mt_questions_fingerprint(q->train.questions);
    return mt_vocabulary_keep_answerable(&q->vocabulary, session->log, &q->train.questions, err);
}

mt_status mt_quizzes_attach(mt_quizzes *q, const mt_session *session, mt_error *err)
{
    const mt_config *config = &session->config;
    const mt_feature_request request = {.pooled = !mt_model_needs_of(config).feature_grid,
                                        .log = session->log,
                                        .stop = session->stop};
    MT_TRY(check_source(&config->data, err));
    mt_activity_phase("read features");
    MT_TRY(
        config->data.features.count
            ? mt_features_open(&config->data, &request, &q->features, err)
            : mt_builtin_features(&config->data, request.pooled, request.stop, &q->features, err));
    mt_info(session->log, "features %s%s", mt_features_summary(q->features).text,
            config->data.features_blank ? "; all are replaced by zeros (data.features_blank)" : "");
    if (q->train.questions) MT_TRY(mt_quiz_attach(&q->train, q->features, config, err));
    return q->val.questions ? mt_quiz_attach(&q->val, q->features, config, err) : MT_OK;
}

void mt_quizzes_free(mt_quizzes *q)
{
    mt_quiz_free(&q->train);
    mt_quiz_free(&q->val);
    mt_vocabulary_free(&q->vocabulary);
    mt_features_free(q->features);
    q->features = NULL;
}
