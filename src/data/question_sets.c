#include "data/question_sets.h"

#include "base/log.h"
#include "data/question_source.h"
#include "data/source.h"

#include <string.h>

static void drop(mt_questions **questions)
{
    mt_questions_free(*questions);
    *questions = NULL;
}

static mt_status conclude(mt_question_source *source, mt_status status, mt_questions **out,
                          mt_error *err)
{
    if (status == MT_OK) status = mt_problems_flush(source->problems, err);
    mt_problems_free(source->problems);
    mt_layout_free(&source->layout);
    if (status != MT_OK) drop(out);
    return status;
}

static mt_status read_training(mt_question_source *source, bool with_val, mt_questions **train,
                               mt_questions **val, mt_error *err)
{
    mt_question_roles roles;
    MT_TRY(mt_question_source_open(source, err));
    MT_TRY(mt_question_source_roles(source, &roles, err));
    MT_TRY(mt_question_source_read_train(source, &roles, train, val, err));
    mt_question_source_announce(source, *train, *val);
    if (!with_val || !roles.val) return MT_OK;
    if (roles.val == roles.train[0] || roles.val == roles.train[1])
        mt_warn(source->problems->log,
                "training on split %s and validating on split %s: its metrics will be too high",
                (*train)->split, roles.val->name);
    MT_TRY(mt_question_source_read(source, roles.val, val, err));
    return mt_questions_require_answers(*val, err);
}

mt_status mt_questions_read_training(const mt_data_config *data, const mt_log *log, mt_stop stop,
                                     mt_questions **train, mt_questions **val, mt_error *err)
{
    mt_problems problems = {.log = log};
    mt_question_source source = {.data = data, .problems = &problems, .stop = stop};
    mt_questions *validation = NULL;
    *train = NULL;
    const mt_status status =
        conclude(&source, read_training(&source, val, train, &validation, err), train, err);
    if (status != MT_OK || !val) drop(&validation);
    if (val) *val = validation;
    return status;
}

/* One of the two shares that training cuts its split into. `*out` is NULL if nothing is held out,
 * or if the data cannot be trained on. */
static mt_status read_share(const mt_question_source *source, bool held_out, mt_questions **out,
                            mt_error *err)
{
    mt_question_roles roles;
    if (mt_question_source_roles(source, &roles, err) != MT_OK || (held_out && roles.val))
        return MT_OK;
    mt_questions *rest = NULL, *held = NULL;
    const mt_status status = mt_question_source_read_train(source, &roles, &rest, &held, err);
    *out = held_out ? held : rest;
    mt_questions_free(held_out ? rest : held);
    return status;
}

static mt_status read_named(const mt_question_source *source, const char *name, mt_questions **out,
                            mt_error *err)
{
    const mt_split *split;
    mt_error absent;
    if (mt_question_source_pick(source, MT_SPLIT_EVAL, name, &split, &absent) == MT_OK)
        return mt_question_source_read(source, split, out, err);
    const bool held_out = strcmp(name, MT_HELD_OUT_SPLIT) == 0 || strcmp(name, "val") == 0;
    if (held_out || strcmp(name, MT_REST_SPLIT) == 0 || strcmp(name, "train") == 0)
        MT_TRY(read_share(source, held_out, out, err));
    if (*out) return MT_OK;
    *err = absent;
    return MT_ERR_INPUT;
}

/* The held-out questions, if the model was validated on them or trained on the rest; else NULL. */
static mt_status read_own_validation(const mt_question_source *source, mt_trained_on model,
                                     mt_questions **out, mt_error *err)
{
    mt_question_roles roles;
    if (mt_question_source_roles(source, &roles, err) != MT_OK || roles.val) return MT_OK;
    mt_questions *rest = NULL;
    const mt_status status = mt_question_source_read_train(source, &roles, &rest, out, err);
    if (status != MT_OK || !*out ||
        (mt_questions_fingerprint(*out) != model.val &&
         mt_questions_fingerprint(rest) != model.train))
        drop(out);
    mt_questions_free(rest);
    return status;
}

static mt_status read_evaluation(mt_question_source *source, const char *name, mt_trained_on model,
                                 mt_questions **out, mt_error *err)
{
    MT_TRY(mt_question_source_open(source, err));
    if (name && *name) return read_named(source, name, out, err);
    if (model.train || model.val) {
        /* An input error here is either none for evaluation, or is met again below. */
        const mt_status status = read_own_validation(source, model, out, err);
        if (status != MT_ERR_INPUT) MT_TRY(status);
        if (*out) {
            mt_info(source->problems->log,
                    "The model was trained on this data, so it is measured on the questions that "
                    "were held out; to score its results, add --split %s",
                    (*out)->split);
            return MT_OK;
        }
    }
    const mt_split *split;
    MT_TRY(mt_question_source_pick(source, MT_SPLIT_EVAL, "", &split, err));
    return mt_question_source_read(source, split, out, err);
}

mt_status mt_questions_read_evaluation(const mt_data_config *data, const char *name,
                                       mt_trained_on model, const mt_log *log, mt_stop stop,
                                       mt_questions **out, mt_error *err)
{
    mt_problems problems = {.log = log};
    mt_question_source source = {.data = data, .problems = &problems, .stop = stop};
    *out = NULL;
    return conclude(&source, read_evaluation(&source, name, model, out, err), out, err);
}

mt_status mt_questions_read_truth(const mt_data_config *data, const char *name, const mt_log *log,
                                  mt_questions **out, mt_error *err)
{
    mt_problems problems = {.log = log};
    mt_question_source source = {.data = data, .problems = &problems, .answers_suffice = true};
    *out = NULL;
    mt_status status = read_evaluation(&source, name, (mt_trained_on){0}, out, err);
    if (status == MT_OK) status = mt_questions_require_answers(*out, err);
    return conclude(&source, status, out, err);
}
