#include "eval/vqa_results.h"

#include "base/memory.h"
#include "data/question_reader.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

mt_status mt_vqa_results_write(const char *path, const mt_questions *questions,
                               const char *const *answers, mt_error *err)
{
    mt_text json = {0};
    mt_text_printf(&json, "[");
    for (size_t i = 0; i < questions->count; i++) {
        mt_text_printf(&json, "%s\n{\"question_id\":%" PRId64 ",\"answer\":", i ? "," : "",
                       questions->items[i].id);
        mt_text_json_string(&json, answers[i]);
        mt_text_append(&json, "}", 1);
    }
    mt_text_printf(&json, "\n]\n");
    mt_status status = mt_text_check(&json, err);
    if (status == MT_OK) status = mt_write_file(path, json.data, json.length, err);
    mt_text_free(&json);
    return status;
}

typedef struct {
    const mt_questions *questions;
    mt_words *strings;
    uint32_t *answers; /* for each question 0, or 1 + its answer's number */
    bool at_id, has_id, has_answer;
    int64_t id;
    char answer[MT_MAX_PHRASE_BYTES + 1];
} parser;

static mt_status take_result(parser *p, mt_error *err)
{
    if (!p->has_id || !p->has_answer)
        return mt_fail(err, MT_ERR_INPUT, "a result has no \"%s\"",
                       p->has_id ? "answer" : "question_id");
    p->has_id = p->has_answer = false;
    const ptrdiff_t index = mt_questions_find(p->questions, p->id);
    if (index < 0)
        return mt_fail(err, MT_ERR_INPUT, "question %" PRId64 " is not in split %s of %s", p->id,
                       p->questions->split, mt_questions_source(p->questions));
    if (p->answers[index])
        return mt_fail(err, MT_ERR_INPUT, "question %" PRId64 " is answered twice", p->id);
    MT_TRY(mt_words_add(p->strings, p->answer, strlen(p->answer), &p->answers[index], err));
    p->answers[index]++;
    return MT_OK;
}

static mt_status on_event(void *context, mt_json_event *event, mt_error *err)
{
    parser *p = context;
    const mt_json_kind kind = event->kind;
    if (event->depth == 1 && kind == MT_JSON_OBJECT_END) return take_result(p, err);
    if (event->depth == 1 && kind == MT_JSON_OBJECT_BEGIN) return MT_OK;
    if (event->depth == 0 && (kind == MT_JSON_ARRAY_BEGIN || kind == MT_JSON_ARRAY_END))
        return MT_OK;
    if (event->depth < 2)
        return mt_fail(err, MT_ERR_INPUT,
                       "expected a list such as [{\"question_id\": 1, \"answer\": \"yes\"}]");
    if (kind == MT_JSON_KEY) {
        p->at_id = mt_json_equals(event, "question_id");
        event->skip = !p->at_id && !mt_json_equals(event, "answer");
        return MT_OK;
    }
    if (!p->at_id) {
        p->has_answer = true;
        return mt_json_phrase(event, "answer", p->answer, err);
    }
    p->has_id = mt_json_integer(event, &p->id);
    return p->has_id ? MT_OK : mt_fail(err, MT_ERR_INPUT, "\"question_id\" must be a whole number");
}

static mt_status require_all(const char *path, const parser *p, mt_error *err)
{
    const mt_questions *questions = p->questions;
    size_t missing = 0, first = 0;
    for (size_t i = 0; i < questions->count; i++)
        if (!p->answers[i] && !missing++) first = i;
    if (!missing) return MT_OK;
    const bool perhaps_held_out = missing > questions->count / 2 && missing < questions->count &&
                                  mt_split_meaning_of(questions->split).kind != MT_NAMED_VAL;
    return mt_fail(
        err, MT_ERR_INPUT,
        "%s: has no answer to %zu of the %zu questions of split %s, such as %" PRId64 "%s", path,
        missing, questions->count, questions->split, questions->items[first].id,
        perhaps_held_out ? "; if it answers those held out of training, add --split val" : "");
}

mt_status mt_vqa_results_read(const char *path, const mt_questions *questions, mt_stop stop,
                              mt_vqa_results *results, mt_error *err)
{
    *results = (mt_vqa_results){.answers = mt_alloc(questions->count, sizeof(char *), err)};
    if (!results->answers) return MT_ERR_MEMORY;
    parser p = {.questions = questions,
                .strings = &results->strings,
                .answers = mt_alloc(questions->count, sizeof *p.answers, err)};
    mt_status status =
        p.answers ? mt_json_parse_file(path, stop, on_event, &p, err) : MT_ERR_MEMORY;
    if (status == MT_OK) status = require_all(path, &p, err);
    for (size_t i = 0; i < questions->count && status == MT_OK; i++)
        results->answers[i] = mt_words_at(&results->strings, p.answers[i] - 1);
    free(p.answers);
    return status;
}

void mt_vqa_results_free(mt_vqa_results *results)
{
    free(results->answers);
    mt_words_free(&results->strings);
    *results = (mt_vqa_results){0};
}
