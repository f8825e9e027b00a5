/* mt_check_data on VQA questions, and on their images' features if the job has any. */
#include "train/check.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/poll.h"
#include "data/question_files.h"
#include "data/question_source.h"
#include "data/question_words.h"
#include "io/features/open.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const mt_problem_kind bad_split = {"bad_split", "splits that training cannot use"};
static const mt_problem_kind bad_features = {"bad_features", "features that cannot be used"};

typedef struct {
    mt_checker *checker;
    mt_problems *problems;
    mt_question_source source;
    mt_vocabulary vocabulary;
    mt_features *features;
    float *row;
    mt_quiz train, val;
    size_t split_capacity;
} survey;

mt_status mt_check_is_of_questions(const mt_checker *c, bool *questions, mt_error *err)
{
    const mt_config *config = c->config;
    *questions = mt_plan_asks_questions(&c->plan);
    if (*questions || strcmp(mt_config_origin(config, "model.type"), "default") != 0 ||
        c->session->job->config || !config->data.path[0])
        return MT_OK;
    MT_TRY(mt_has_question_files(config->data.path, c->session->stop, questions, err));
    if (!*questions || config->data.features.count) return MT_OK;
    mt_layout boxes = {0};
    const mt_status status = mt_layout_find(config->data.path, c->session->stop, &boxes, err);
    mt_layout_free(&boxes);
    *questions = status != MT_OK;
    return status == MT_ERR_INPUT ? MT_OK : status;
}

/* Without a config, as they are stored. */
static mt_status open_features(survey *s, mt_error *err)
{
    static const mt_problem_kind unchecked = {"no_features", "features that were not checked"};
    const mt_checker *c = s->checker;
    const mt_data_config *data = &c->config->data;
    if (!data->features.count) {
        mt_problem_note(s->problems, &unchecked, "training needs the images' --features PATH");
        return MT_OK;
    }
    const mt_model_needs needs = mt_model_needs_of(c->config);
    const mt_feature_request request = {needs.questions && !needs.feature_grid, c->session->log,
                                        c->session->stop};
    mt_activity_phase("read features");
    const mt_status status = mt_features_open(data, &request, &s->features, err);
    if (status != MT_OK) return mt_problem_survive(s->problems, &bad_features, status, err);
    MT_TRY(mt_problem_survive(s->problems, &bad_features,
                              mt_resolve_features_shape(c->config, s->features, err), err));
    s->row = mt_alloc(mt_feature_values(mt_features_shape(s->features)), sizeof *s->row, err);
    if (!s->row) return MT_ERR_MEMORY;
    c->result->features = mt_strdup(mt_features_summary(s->features).text, err);
    return c->result->features ? MT_OK : MT_ERR_MEMORY;
}

static mt_status read_row(const survey *s, uint32_t row, mt_error *err)
{
    MT_TRY(mt_features_copy(s->features, &row, 1, s->row, err));
    for (size_t i = mt_feature_values(mt_features_shape(s->features)); i-- > 0;)
        if (!isfinite(s->row[i]))
            return mt_fail(err, MT_ERR_INPUT, "the features of %s hold a number that is not finite",
                           mt_features_name(s->features, row));
    return MT_OK;
}

static mt_status check_image(const survey *s, const mt_questions *all, const mt_question *question,
                             mt_error *err)
{
    static const mt_problem_kind missing = {"missing_features", "images with no features"};
    const char *name = mt_questions_image_name(all, question->image);
    uint32_t row;
    const mt_status status = mt_features_find(s->features, *name ? name : NULL,
                                              all->images[question->image].id, &row, err);
    if (status == MT_OK)
        return mt_problem_survive(s->problems, &bad_features, read_row(s, row, err), err);
    mt_error_prefix(err, "%s: question %" PRId64, mt_questions_source(all), question->id);
    return mt_problem_survive(s->problems, &missing, status, err);
}

static mt_status check_images(const survey *s, const mt_questions *all, mt_error *err)
{
    const mt_session *session = s->checker->session;
    bool *seen = mt_alloc(all->image_count, sizeof *seen, err);
    mt_status status = seen ? MT_OK : MT_ERR_MEMORY;
    mt_activity_phase("check features");
    for (size_t i = 0; i < all->count && status == MT_OK; i++) {
        const mt_question *question = &all->items[i];
        if (seen[question->image]) continue;
        seen[question->image] = true;
        mt_log_progress(session->log, "check features", (double)i, (double)all->count, "");
        status = mt_poll(session->stop, err);
        if (status == MT_OK) status = check_image(s, all, question, err);
    }
    mt_log_progress(session->log, "check features", (double)all->count, (double)all->count, "");
    free(seen);
    return status;
}

static void check_wording(const survey *s, const mt_questions *all, size_t index)
{
    static const mt_problem_kind empty = {"empty_question", "questions with no words"};
    static const mt_problem_kind cut = {"long_question",
                                        "questions that lose words past questions.max_words"};
    const char *text = mt_question_text(all, index), *cursor = text;
    int count = 0;
    for (mt_word word; mt_next_word(&cursor, &word);)
        count++;
    if (!count || count > s->checker->config->questions.max_words)
        mt_problem_note(s->problems, count ? &cut : &empty, "%s: question %" PRId64 ": \"%.200s\"",
                        mt_questions_source(all), all->items[index].id, text);
}

static mt_status check_split(survey *s, const mt_questions *all, mt_split_use use, bool held_out,
                             mt_error *err)
{
    mt_check_result *result = s->checker->result;
    MT_TRY(mt_reserve(&result->splits, &s->split_capacity, result->split_count + 1,
                      sizeof *result->splits, err));
    mt_split_summary *summary = &result->splits[result->split_count++];
    *summary = (mt_split_summary){.name = mt_strdup(all->split, err),
                                  .use = use,
                                  .held_out = held_out,
                                  .images = all->image_count,
                                  .questions = all->count,
                                  .annotated = all->annotated};
    if (!summary->name) return MT_ERR_MEMORY;
    for (size_t i = 0; i < all->count; i++) {
        mt_activity_advance();
        summary->answerable +=
            all->annotated && mt_vocabulary_main_answer(&s->vocabulary, all, i) >= 0;
        check_wording(s, all, i);
    }
    return s->features ? check_images(s, all, err) : MT_OK;
}

/* After an input error, `*questions` is gone and checking goes on. */
static mt_status survive_reading(const survey *s, mt_status status, mt_questions **questions,
                                 const mt_error *err)
{
    if (status == MT_OK) return MT_OK;
    mt_questions_free(*questions);
    *questions = NULL;
    return mt_problem_survive(s->problems, &mt_bad_label_file, status, err);
}

static mt_status check_training(survey *s, const mt_question_roles *roles, mt_error *err)
{
    const mt_config *config = s->checker->config;
    mt_questions **train = &s->train.questions, **val = &s->val.questions;
    MT_TRY(survive_reading(s, mt_question_source_read_train(&s->source, roles, train, val, err),
                           train, err));
    if (*train) {
        const mt_vocabulary_limits limits = {config->questions.answers,
                                             config->questions.min_word_count};
        mt_question_source_announce(&s->source, *train, *val);
        MT_TRY(mt_vocabulary_build(*train, limits, &s->vocabulary, err));
        s->checker->result->words = s->vocabulary.words.count;
        s->checker->result->answers = s->vocabulary.answers.count;
        MT_TRY(check_split(s, *train, MT_FOR_TRAINING, false, err));
    }
    const bool evaluates = mt_plan_evaluates(&s->checker->plan);
    s->problems->unused_split = !evaluates;
    if (roles->val) {
        mt_status status = mt_question_source_read(&s->source, roles->val, val, err);
        if (status == MT_OK && evaluates) status = mt_questions_require_answers(*val, err);
        MT_TRY(survive_reading(s, status, val, err));
    }
    if (!*val) return MT_OK;
    return check_split(s, *val, evaluates ? MT_FOR_VALIDATION : MT_FOR_NOTHING, !roles->val, err);
}

static mt_status check_other_splits(survey *s, const mt_question_roles *roles, mt_error *err)
{
    const mt_layout *layout = &s->source.layout;
    s->problems->unused_split = true;
    for (const mt_split *split = layout->splits; split < layout->splits + layout->count; split++) {
        if (split == roles->train[0] || split == roles->train[1] || split == roles->val) continue;
        mt_questions *all;
        mt_status status = mt_question_source_read(&s->source, split, &all, err);
        status = survive_reading(s, status, &all, err);
        if (all) status = check_split(s, all, MT_FOR_NOTHING, false, err);
        mt_questions_free(all);
        MT_TRY(status);
    }
    s->problems->unused_split = false;
    return MT_OK;
}

static bool can_train(const mt_problems *problems)
{
    for (size_t i = 0; i < problems->count; i++)
        if (problems->items[i].stops_training) return false;
    return true;
}

static mt_status plan_run(survey *s, mt_error *err)
{
    mt_checker *c = s->checker;
    mt_quiz *const quizzes[] = {&s->train, mt_plan_evaluates(&c->plan) ? &s->val : NULL};
    mt_corpus splits[2] = {{0}};
    for (size_t i = 0; i < MT_COUNT(quizzes); i++) {
        if (!quizzes[i] || !quizzes[i]->questions) continue;
        quizzes[i]->vocabulary = &s->vocabulary;
        MT_TRY(mt_quiz_attach(quizzes[i], s->features, c->config, err));
        splits[i] = mt_corpus_of_quiz(quizzes[i]);
    }
    MT_TRY(mt_plan_fit(&c->plan, splits[0], err));
    c->session->config = *c->plan.stages[0].config;
    return mt_check_memory(c, &c->plan.stages[0], splits[0], splits[1], err);
}

static mt_status check_all(survey *s, mt_error *err)
{
    mt_question_roles roles;
    MT_TRY(mt_question_source_open(&s->source, err));
    MT_TRY(open_features(s, err));
    const mt_status status = mt_question_source_roles(&s->source, &roles, err);
    if (status == MT_OK) {
        MT_TRY(check_training(s, &roles, err));
    } else {
        MT_TRY(mt_problem_survive(s->problems, &bad_split, status, err));
        roles = (mt_question_roles){0};
    }
    MT_TRY(check_other_splits(s, &roles, err));
    MT_TRY(mt_problems_check(s->problems, err));
    const bool plans = s->checker->session->job->config && s->features && can_train(s->problems);
    return plans ? plan_run(s, err) : MT_OK;
}

mt_status mt_check_questions(mt_checker *c, mt_error *err)
{
    mt_problems *problems = &c->pieces.problems;
    survey s = {
        .checker = c,
        .problems = problems,
        .source = {.data = &c->config->data, .problems = problems, .stop = c->session->stop}};
    c->result->has_questions = true;
    const mt_status status = check_all(&s, err);
    mt_quiz_free(&s.train);
    mt_quiz_free(&s.val);
    mt_features_free(s.features);
    mt_vocabulary_free(&s.vocabulary);
    mt_layout_free(&s.source.layout);
    free(s.row);
    return status;
}
