#include "data/question_reader.h"

#include "base/activity.h"
#include "base/encoding.h"
#include "data/question_builder.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

/* The depth of events in {"annotations": [{"answers": [{"answer": "yes"}]}]}. */
enum { IN_ROOT = 1, IN_LIST, IN_ENTRY, IN_ANSWERS, IN_ANSWER };

typedef enum {
    QUESTION_ID,
    IMAGE_ID,
    QUESTION,
    QUESTION_TYPE,
    ANSWER_TYPE,
    MAIN_ANSWER,
    ANSWERS,
    FIELDS
} field;

static const char *const field_names[FIELDS] = {
    "question_id", "image_id", "question", "question_type", "answer_type", "multiple_choice_answer",
    "answers"};

typedef struct {
    bool has[FIELDS], failed;
    int64_t id, image_id;
    char image_name[MT_MAX_PHRASE_BYTES + 1], text[MT_MAX_PHRASE_BYTES + 1];
    mt_annotation annotation;
    int answer_objects;
} entry;

typedef struct reader reader;
struct reader {
    mt_question_builder builder;
    mt_problems *problems;
    mt_stop stop;

    const char *path, *list; /* the file at hand, and the key of its entries */
    mt_status (*take)(reader *r, mt_error *err);
    bool found_list, saw_annotations;
    size_t number; /* of the entry, from 1 */
    field field;
    entry entry;
};

mt_status mt_json_phrase(const mt_json_event *event, const char *key,
                         char text[MT_MAX_PHRASE_BYTES + 1], mt_error *err)
{
    if (event->kind != MT_JSON_STRING && event->kind != MT_JSON_NUMBER)
        return mt_fail(err, MT_ERR_INPUT, "\"%s\" must be text", key);
    if (event->length > MT_MAX_PHRASE_BYTES)
        return mt_fail(err, MT_ERR_INPUT, "\"%s\" is longer than the limit of %d bytes", key,
                       MT_MAX_PHRASE_BYTES);
    memcpy(text, event->text, event->length);
    text[event->length] = '\0';
    if (strlen(text) == event->length && mt_is_utf8(text)) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "\"%s\" holds a NUL or a broken character", key);
}

static mt_status read_string(reader *r, const mt_json_event *event, const char *key,
                             uint32_t *number, mt_error *err)
{
    char text[MT_MAX_PHRASE_BYTES + 1];
    MT_TRY(mt_json_phrase(event, key, text, err));
    return mt_question_builder_string(&r->builder, text, number, err);
}

static mt_status read_answer(reader *r, const mt_json_event *event, mt_error *err)
{
    mt_annotation *a = &r->entry.annotation;
    if (a->answer_count == MT_MAX_ANSWERS_GIVEN)
        return mt_fail(err, MT_ERR_INPUT, "more than the limit of %d answers",
                       MT_MAX_ANSWERS_GIVEN);
    return read_string(r, event, "answer", &a->answers[a->answer_count++], err);
}

/* An answer is {"answer": "yes"}, or just "yes". */
static mt_status on_answers(reader *r, mt_json_event *event, mt_error *err)
{
    entry *e = &r->entry;
    switch (event->kind) {
    case MT_JSON_KEY: event->skip = !mt_json_equals(event, "answer"); return MT_OK;
    case MT_JSON_OBJECT_END:
        if (e->annotation.answer_count == e->answer_objects) return MT_OK;
        return mt_fail(err, MT_ERR_INPUT, "each of the \"answers\" needs one \"answer\"");
    case MT_JSON_OBJECT_BEGIN:
        e->answer_objects = e->annotation.answer_count + 1;
        return event->depth == IN_ANSWERS ? MT_OK : read_answer(r, event, err);
    default: return read_answer(r, event, err);
    }
}

static mt_answer_type answer_type_called(reader *r, const mt_json_event *event)
{
    static const mt_problem_kind kind = {"unknown_answer_type",
                                         "unknown answer types, counted as \"other\""};
    if (mt_json_equals(event, "yes/no")) return MT_ANSWER_YES_NO;
    if (mt_json_equals(event, "number")) return MT_ANSWER_NUMBER;
    if (!mt_json_equals(event, "other"))
        mt_problem_note(r->problems, &kind, "%s: entry %zu: \"%.*s\"", r->path, r->number,
                        event->length < 80 ? (int)event->length : 80, event->text);
    return MT_ANSWER_OTHER;
}

static mt_status read_image(entry *e, const mt_json_event *event, mt_error *err)
{
    e->image_name[0] = '\0';
    if (mt_json_integer(event, &e->image_id)) return MT_OK;
    e->image_id = 0;
    if (event->kind == MT_JSON_STRING && event->length)
        return mt_json_phrase(event, "image_id", e->image_name, err);
    return mt_fail(err, MT_ERR_INPUT, "\"image_id\" must be a whole number or a name");
}

static mt_status on_field(reader *r, const mt_json_event *event, mt_error *err)
{
    entry *e = &r->entry;
    const char *key = field_names[r->field];
    if (event->kind == MT_JSON_NULL) return MT_OK;
    e->has[r->field] = true;
    switch (r->field) {
    case QUESTION_ID:
        e->has[QUESTION_ID] = mt_json_integer(event, &e->id);
        if (e->has[QUESTION_ID]) return MT_OK;
        return mt_fail(err, MT_ERR_INPUT, "\"%s\" must be a whole number", key);
    case IMAGE_ID: return read_image(e, event, err);
    case QUESTION: return mt_json_phrase(event, key, e->text, err);
    case QUESTION_TYPE: return read_string(r, event, key, &e->annotation.type, err);
    case MAIN_ANSWER: return read_string(r, event, key, &e->annotation.main_answer, err);
    case ANSWER_TYPE:
        if (event->kind != MT_JSON_STRING)
            return mt_fail(err, MT_ERR_INPUT, "\"%s\" must be text", key);
        e->annotation.answer_type = answer_type_called(r, event);
        return MT_OK;
    default:
        if (event->kind == MT_JSON_ARRAY_BEGIN || event->kind == MT_JSON_ARRAY_END) return MT_OK;
        return mt_fail(err, MT_ERR_INPUT, "\"%s\" must be a list", key);
    }
}

static mt_status require(const entry *e, field needed, mt_error *err)
{
    return e->has[needed] ? MT_OK
                          : mt_fail(err, MT_ERR_INPUT, "has no \"%s\"", field_names[needed]);
}

static mt_status ask(reader *r, const char *text, mt_error *err)
{
    const entry *e = &r->entry;
    MT_TRY(require(e, QUESTION_ID, err));
    MT_TRY(require(e, IMAGE_ID, err));
    return mt_question_builder_ask(&r->builder, e->id, e->image_id, e->image_name, text, err);
}

static mt_status take_question(reader *r, mt_error *err)
{
    MT_TRY(require(&r->entry, QUESTION, err));
    return ask(r, r->entry.text, err);
}

/* The earliest, where several are as common. */
static uint32_t commonest_answer(const mt_annotation *a)
{
    int best = 0, best_count = 0;
    for (int i = 0; i < a->answer_count; i++) {
        int count = 0;
        for (int k = i; k < a->answer_count; k++)
            count += a->answers[k] == a->answers[i];
        if (count > best_count) best = i, best_count = count;
    }
    return a->answers[best];
}

static mt_answer_type answer_type_of(const char *answer)
{
    if (strcasecmp(answer, "yes") == 0 || strcasecmp(answer, "no") == 0) return MT_ANSWER_YES_NO;
    return *answer && !answer[strspn(answer, "0123456789")] ? MT_ANSWER_NUMBER : MT_ANSWER_OTHER;
}

/* Works out what files other than the official ones leave out. */
static mt_status complete_annotation(reader *r, mt_error *err)
{
    entry *e = &r->entry;
    mt_annotation *a = &e->annotation;
    if (!a->answer_count && !e->has[MAIN_ANSWER])
        return mt_fail(err, MT_ERR_INPUT, "has no \"answers\"");
    if (!a->answer_count) a->answers[a->answer_count++] = a->main_answer;
    if (!e->has[MAIN_ANSWER]) a->main_answer = commonest_answer(a);
    if (!e->has[ANSWER_TYPE])
        a->answer_type = answer_type_of(mt_words_at(&r->builder.made->strings, a->main_answer));
    return MT_OK;
}

static mt_status take_annotation(reader *r, mt_error *err)
{
    static const mt_problem_kind unasked = {"unasked_annotation",
                                            "annotations of no question, left out"};
    const entry *e = &r->entry;
    const mt_questions *made = r->builder.made;
    MT_TRY(require(e, QUESTION_ID, err));
    MT_TRY(complete_annotation(r, err));
    const ptrdiff_t index = mt_questions_find(made, e->id);
    if (index < 0) {
        mt_problem_note(r->problems, &unasked, "%s: question %" PRId64, r->path, e->id);
        return MT_OK;
    }
    const mt_question *question = &made->items[index];
    if (question->answer_count) return mt_fail(err, MT_ERR_INPUT, "is annotated twice");
    if (e->has[IMAGE_ID] &&
        (e->image_id != made->images[question->image].id ||
         strcmp(e->image_name, mt_questions_image_name(made, question->image)) != 0))
        return mt_fail(err, MT_ERR_INPUT, "is about another image in %s", made->path);
    return mt_question_builder_annotate(&r->builder, (size_t)index, &e->annotation, err);
}

static mt_status take_lone_annotation(reader *r, mt_error *err)
{
    MT_TRY(complete_annotation(r, err));
    MT_TRY(ask(r, "", err));
    return mt_question_builder_annotate(&r->builder, r->builder.made->count - 1,
                                        &r->entry.annotation, err);
}

static mt_status on_list(reader *r, mt_json_event *event, mt_error *err)
{
    entry *e = &r->entry;
    if (event->kind == MT_JSON_OBJECT_END) return e->failed ? MT_OK : r->take(r, err);
    r->number++;
    memset(e->has, 0, sizeof e->has);
    e->failed = false;
    e->annotation.type = 0;
    e->annotation.answer_count = 0;
    if (event->kind == MT_JSON_OBJECT_BEGIN) return MT_OK;
    event->skip = event->kind == MT_JSON_ARRAY_BEGIN;
    return mt_fail(err, MT_ERR_INPUT, "must be an object");
}

static mt_status on_entry(reader *r, mt_json_event *event, mt_error *err)
{
    if (event->depth == IN_LIST) return on_list(r, event, err);
    if (r->entry.failed) return MT_OK;
    if (event->depth > IN_ENTRY) return on_answers(r, event, err);
    if (event->kind != MT_JSON_KEY) return on_field(r, event, err);
    int found = 0;
    while (found < FIELDS && !mt_json_equals(event, field_names[found]))
        found++;
    r->field = (field)found;
    event->skip = found == FIELDS || (r->take == take_question && found > QUESTION);
    return MT_OK;
}

static mt_status on_root(reader *r, mt_json_event *event, mt_error *err)
{
    if (event->kind == MT_JSON_KEY) {
        r->saw_annotations |= mt_json_equals(event, "annotations");
        event->skip = !mt_json_equals(event, r->list);
        r->found_list |= !event->skip;
        return MT_OK;
    }
    const bool fits =
        event->depth == IN_ROOT
            ? event->kind == MT_JSON_ARRAY_BEGIN || event->kind == MT_JSON_ARRAY_END
            : event->kind == MT_JSON_OBJECT_BEGIN || event->kind == MT_JSON_OBJECT_END;
    return fits ? MT_OK : mt_fail(err, MT_ERR_INPUT, "expected {\"%s\": [...]}", r->list);
}

static mt_status on_event(void *context, mt_json_event *event, mt_error *err)
{
    reader *r = context;
    if (event->depth <= IN_ROOT) return on_root(r, event, err);
    const mt_status status = on_entry(r, event, err);
    if (status != MT_ERR_INPUT) return status;
    r->entry.failed = true;
    if (r->entry.has[QUESTION_ID])
        mt_error_prefix(err, "question %" PRId64, r->entry.id);
    else
        mt_error_prefix(err, "entry %zu of \"%s\"", r->number, r->list);
    if (r->problems->collecting) mt_error_prefix(err, "%s", r->path);
    return mt_problem_survive(r->problems, &mt_bad_label_row, status, err);
}

static mt_status parse(reader *r, const char *path, const char *list,
                       mt_status (*take)(reader *r, mt_error *err), mt_error *err)
{
    r->path = path;
    r->list = list;
    r->take = take;
    r->found_list = false;
    r->number = 0;
    mt_activity_item(path);
    const mt_status status = mt_json_parse_file(path, r->stop, on_event, r, err);
    mt_activity_item(NULL);
    if (status != MT_OK || r->found_list) return status;
    return mt_fail(err, MT_ERR_INPUT, "%s: has no list of \"%s\"", path, list);
}

static mt_status require_answers(reader *r, mt_error *err)
{
    static const mt_problem_kind kind = {"unanswered_question", "questions with no annotation"};
    mt_questions *made = r->builder.made;
    size_t kept = 0;
    for (size_t i = 0; i < made->count; i++) {
        if (made->items[i].answer_count) {
            made->items[kept++] = made->items[i];
            continue;
        }
        mt_error_set(err, MT_ERR_INPUT, "%s: has no annotation of question %" PRId64 " of %s",
                     r->path, made->items[i].id, made->path);
        MT_TRY(mt_problem_survive(r->problems, &kind, MT_ERR_INPUT, err));
    }
    made->count = kept;
    return MT_OK;
}

static mt_status read_files(reader *r, const char *questions, const char *annotations,
                            mt_error *err)
{
    MT_TRY(*questions ? parse(r, questions, "questions", take_question, err)
                      : parse(r, annotations, "annotations", take_lone_annotation, err));
    MT_TRY(mt_question_builder_sort(&r->builder, r->problems, err));
    if (!*annotations && r->saw_annotations) annotations = questions;
    if (!*questions || !*annotations) return MT_OK;
    MT_TRY(parse(r, annotations, "annotations", take_annotation, err));
    return r->number ? require_answers(r, err) : MT_OK;
}

mt_status mt_questions_read(const mt_split *split, mt_problems *problems, mt_stop stop,
                            mt_questions **out, mt_error *err)
{
    reader r = {.problems = problems, .stop = stop};
    mt_activity_phase("reading questions");
    mt_status status = mt_question_builder_start(&r.builder, split->name,
                                                 *split->list ? split->list : split->labels, err);
    if (status == MT_OK) status = read_files(&r, split->list, split->labels, err);
    return mt_question_builder_end(&r.builder, status, out);
}
