/* mt_evaluate: the metrics of given weights on one split. */
#include "base/log.h"
#include "base/memory.h"
#include "data/dataset.h"
#include "data/question_sets.h"
#include "io/wider_submission.h"
#include "train/agreement.h"
#include "train/quizzes.h"
#include "train/test_proposals.h"
#include "train/trained.h"
#include "train/validation.h"

#include <stdlib.h>

typedef struct {
    const mt_evaluate_options *options;
    mt_session *session;
    mt_trained trained;
    mt_store *store;
    mt_proposals *proposals;
    mt_quizzes quizzes;
    mt_validation validation;
} evaluation;

static mt_status announce_devices(void *context, mt_error *err)
{
    (void)err;
    mt_session *session = context;
    mt_snapshot_free(&session->start);
    mt_session_describe_devices(session);
    return MT_OK;
}

/* A test split has no labels, and so no class to keep a detection under. */
static mt_status lend_classes(const mt_trained *trained, mt_store *store, mt_error *err)
{
    free(store->classes);
    if (!(store->classes = mt_alloc(trained->class_count, sizeof *store->classes, err)))
        return MT_ERR_MEMORY;
    for (; store->class_count < trained->class_count; store->class_count++) {
        const mt_class *own = &trained->classes[store->class_count];
        char *name = mt_strdup(own->name, err);
        if (!name) return MT_ERR_MEMORY;
        store->classes[store->class_count] = (mt_class){own->id, name};
    }
    return MT_OK;
}

static mt_status match_classes(evaluation *e, mt_error *err)
{
    const mt_trained *trained = &e->trained;
    if (e->session->model.gives.detections && trained->guessed &&
        trained->source == MT_NAMES_ARE_NUMBERS)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: it has %zu classes and no names for them, but split %s has %zu",
                       mt_tensor_file_path(trained->file), trained->class_count, e->store->split,
                       e->store->class_count);
    if (e->options->submission && !e->store->class_count)
        MT_TRY(lend_classes(trained, e->store, err));
    return mt_validation_create(&e->validation, e->session, mt_corpus_of_store(e->store),
                                trained->classes, trained->class_count, err);
}

static const char *split_name(const evaluation *e)
{
    return e->options->split ? e->options->split : e->session->config.data.val_split;
}

static mt_trained_on trained_on(const evaluation *e)
{
    return (mt_trained_on){e->trained.checkpoint.data, e->trained.checkpoint.validation};
}

/* Features of the same shape from another backbone would only give a low accuracy. */
static void compare_recipes(const evaluation *e, const char *given)
{
    const char *trained = e->trained.checkpoint.features;
    if (trained && *given && strcmp(trained, given) != 0)
        mt_warn(e->session->log,
                "these features were extracted with other settings or another file of weights than "
                "those that %s was trained on",
                mt_tensor_file_path(e->trained.file));
}

/* Each of these two reads the split, loads the weights and creates the validation. */

static mt_status prepare_for_pictures(evaluation *e, mt_error *err)
{
    const mt_evaluate_options *options = e->options;
    mt_session *session = e->session;
    mt_config *config = &session->config;
    config->data.masks = mt_model_gives_of(config).masks;
    MT_TRY(mt_dataset_read_evaluation(&config->data, split_name(e), trained_on(e), session->log,
                                      session->stop, &e->store, err));
    MT_TRY(mt_loader_resolve(config, e->store, err));
    mt_session_describe_split(session, "data", e->store);
    MT_TRY(mt_test_proposals_read(session, e->store, &e->proposals, err));

    if (options->submission && session->leader)
        MT_TRY(mt_wider_submission_prepare(options->submission, e->store, err));

    config->eval.metric = MT_METRIC_AUTO; /* only training needs its figure to exist */
    MT_TRY(mt_trained_load(&e->trained, session, e->store, err));
    if (match_classes(e, err) != MT_OK) {
        if (!config->data.path[0]) mt_error_prefix(err, "no --data was given");
        return err->status;
    }
    e->validation.proposals = e->proposals;
    return MT_OK;
}

static mt_status prepare_for_questions(evaluation *e, mt_error *err)
{
    const mt_evaluate_options *options = e->options;
    mt_session *session = e->session;
    mt_quiz *quiz = &e->quizzes.val;
    if (options->submission && session->leader) MT_TRY(mt_check_writable(options->submission, err));
    MT_TRY(mt_questions_read_evaluation(&session->config.data, split_name(e), trained_on(e),
                                        session->log, session->stop, &quiz->questions, err));
    if (!quiz->questions->annotated && !options->results && !options->submission)
        return mt_fail(
            err, MT_ERR_INPUT,
            "%s: split %s has no annotations to measure by; --submission FILE writes its answers",
            mt_questions_source(quiz->questions), quiz->questions->split);
    quiz->vocabulary = &e->trained.vocabulary;
    MT_TRY(mt_quizzes_attach(&e->quizzes, session, err));
    const mt_corpus split = mt_quiz_corpus(quiz);
    MT_TRY(split.kind->resolve(&split, &session->config, err));
    compare_recipes(e, split.features_recipe);
    mt_session_describe(session, "data", &split);
    MT_TRY(mt_trained_load(&e->trained, session, NULL, err));
    return mt_validation_create(&e->validation, session, split, NULL, 0, err);
}

static mt_status evaluate(evaluation *e, mt_error *err)
{
    const mt_evaluate_options *options = e->options;
    MT_TRY(mt_session_create(&options->job, &e->session, err));
    mt_session *session = e->session;
    mt_config *config = &session->config;
    MT_TRY(mt_trained_open(&e->trained, session, err));
    MT_TRY(mt_test_proposals_check(session, err));
    MT_TRY(mt_devices_choose(&session->devices, &options->job, config, MT_MAX_DEVICES, err));
    if (options->results && session->leader) MT_TRY(mt_check_writable(options->results, err));

    MT_TRY((mt_model_needs_of(config).questions ? prepare_for_questions
                                                : prepare_for_pictures)(e, err));
    e->validation.results = options->results;
    e->validation.submission = options->submission;
    MT_TRY(mt_check_same_inputs(session, e->validation.split, (mt_corpus){0}, e->proposals, err));
    return mt_validation_run_alone(&e->validation, session, announce_devices, err);
}

mt_status mt_evaluate(const mt_evaluate_options *options, mt_metrics *metrics, mt_error *err)
{
    evaluation e = {.options = options};
    const mt_status status = evaluate(&e, err);
    /* All ranks know of an ending already. */
    if (status != MT_OK && status != e.validation.ending.status)
        mt_job_fail(&options->job, NULL, err);
    *metrics = (mt_metrics){0};
    if (status == MT_OK) {
        *metrics = e.validation.metrics;
        e.validation.metrics = (mt_metrics){0};
    }
    mt_validation_free(&e.validation);
    mt_proposals_free(e.proposals);
    mt_store_free(e.store);
    mt_quizzes_free(&e.quizzes);
    mt_trained_close(&e.trained);
    mt_session_free(e.session);
    return status;
}
