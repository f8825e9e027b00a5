#include "eval/vqa_eval.h"

#include "base/activity.h"
#include "base/memory.h"
#include "data/names.h"
#include "eval/metrics.h"
#include "eval/vqa_answers.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { FULL_AGREEMENT = 3 };

/* An answer's two forms, as numbers that are equal where the forms are. */
typedef struct {
    uint32_t trimmed, normalised;
} forms;

/* Answers repeat, so the forms of each are worked out once. */
typedef struct {
    mt_words answers, spellings;
    forms *known; /* one for each of `answers` */
    size_t capacity;
    mt_text trimmed, normalised;
} speller;

static mt_status number_spelling(speller *s, const mt_text *text, uint32_t *number, mt_error *err)
{
    MT_TRY(mt_text_check(text, err));
    return mt_words_add(&s->spellings, mt_text_string(text), text->length, number, err);
}

static mt_status forms_of(speller *s, const char *answer, forms *out, mt_error *err)
{
    const size_t count = s->answers.count;
    uint32_t number;
    MT_TRY(mt_reserve(&s->known, &s->capacity, count + 1, sizeof *s->known, err));
    MT_TRY(mt_words_add(&s->answers, answer, strlen(answer), &number, err));
    if (number == count) {
        mt_vqa_trim(answer, &s->trimmed);
        mt_vqa_normalise(mt_text_string(&s->trimmed), &s->normalised);
        MT_TRY(number_spelling(s, &s->trimmed, &s->known[number].trimmed, err));
        MT_TRY(number_spelling(s, &s->normalised, &s->known[number].normalised, err));
    }
    *out = s->known[number];
    return MT_OK;
}

/* The mean, over leaving each person out, of min(1, the others who agree / 3). */
static double accuracy_of(int agreeing, int people)
{
    if (people == 1) return agreeing; /* which that rule would always score 0 */
    const double thirds = agreeing * fmin(agreeing - 1, FULL_AGREEMENT) +
                          (people - agreeing) * fmin(agreeing, FULL_AGREEMENT);
    return thirds / (FULL_AGREEMENT * people);
}

/* As in the official script, nothing is normalised where everyone gave the same answer. */
static mt_status score_answer(speller *s, const mt_questions *truth, size_t index,
                              const char *answer, double *accuracy, mt_error *err)
{
    const int people = truth->items[index].answer_count;
    forms given, first = {0};
    MT_TRY(forms_of(s, answer, &given, err));
    int agreeing = 0;
    bool unanimous = true;
    for (int person = 0; person < people; person++) {
        forms said;
        MT_TRY(forms_of(s, mt_question_answer(truth, index, person), &said, err));
        if (!person) first = said;
        unanimous &= said.trimmed == first.trimmed;
        agreeing += said.normalised == given.normalised;
    }
    if (unanimous) agreeing = given.trimmed == first.trimmed ? people : 0;
    *accuracy = accuracy_of(agreeing, people);
    return MT_OK;
}

/* Until the end, each accuracy is a sum. */
typedef struct {
    mt_metrics *metrics;
    double sum, answer_type_sums[MT_ANSWER_TYPES];
    mt_words types;
    size_t type_capacity;
} tally;

static mt_status count_in(tally *t, const mt_questions *truth, const mt_question *question,
                          double accuracy, mt_error *err)
{
    mt_metrics *m = t->metrics;
    t->sum += accuracy;
    t->answer_type_sums[question->answer_type] += accuracy;
    m->answer_type_questions[question->answer_type]++;
    const char *name = mt_words_at(&truth->strings, question->type);
    if (!*name) return MT_OK;
    uint32_t type;
    MT_TRY(mt_words_add(&t->types, name, strlen(name), &type, err));
    if (type == m->question_type_count) {
        MT_TRY(mt_reserve(&m->question_types, &t->type_capacity, type + 1,
                          sizeof *m->question_types, err));
        m->question_types[type] = (mt_question_type_metrics){.name = mt_strdup(name, err)};
        if (!m->question_types[m->question_type_count++].name) return MT_ERR_MEMORY;
    }
    m->question_types[type].questions++;
    m->question_types[type].accuracy += accuracy;
    return MT_OK;
}

static double mean(double sum, size_t count)
{
    return count ? sum / (double)count : -1;
}

static void conclude(const tally *t, size_t questions)
{
    mt_metrics *m = t->metrics;
    m->measured = MT_MEASURE_ANSWERS;
    m->questions = questions;
    m->accuracy = mean(t->sum, questions);
    for (int type = 0; type < MT_ANSWER_TYPES; type++)
        m->answer_type_accuracy[type] =
            mean(t->answer_type_sums[type], m->answer_type_questions[type]);
    mt_question_type_metrics *types = m->question_types;
    for (size_t i = 0; i < m->question_type_count; i++)
        types[i].accuracy = mean(types[i].accuracy, types[i].questions);
    if (types) qsort(types, m->question_type_count, sizeof *types, mt_compare_strings);
}

mt_status mt_vqa_evaluate(const mt_questions *truth, const char *const *answers,
                          mt_metrics *metrics, mt_error *err)
{
    mt_metrics_begin(metrics, truth->image_count);
    MT_TRY(mt_questions_require_answers(truth, err));
    speller s = {0};
    tally t = {.metrics = metrics};
    mt_status status = MT_OK;
    for (size_t i = 0; i < truth->count && status == MT_OK; i++) {
        double accuracy = 0;
        mt_activity_advance();
        if (answers[i]) status = score_answer(&s, truth, i, answers[i], &accuracy, err);
        if (status == MT_OK) status = count_in(&t, truth, &truth->items[i], accuracy, err);
    }
    if (status == MT_OK)
        conclude(&t, truth->count);
    else
        mt_metrics_free(metrics);
    mt_words_free(&t.types);
    mt_words_free(&s.answers);
    mt_words_free(&s.spellings);
    mt_text_free(&s.trimmed);
    mt_text_free(&s.normalised);
    free(s.known);
    return status;
}
