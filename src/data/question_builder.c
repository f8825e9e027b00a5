#include "data/question_builder.h"

#include "base/activity.h"
#include "base/memory.h"
#include "data/store.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

mt_status mt_question_builder_start(mt_question_builder *builder, const char *split,
                                    const char *path, mt_error *err)
{
    mt_questions *made = mt_alloc(1, sizeof *made, err);
    *builder = (mt_question_builder){.made = made};
    if (!made || !(made->split = mt_strdup(split, err))) return MT_ERR_MEMORY;
    if (path && !(made->path = mt_strdup(path, err))) return MT_ERR_MEMORY;
    uint32_t zero;
    return mt_question_builder_string(builder, "", &zero, err);
}

mt_status mt_question_builder_end(mt_question_builder *builder, mt_status status,
                                  mt_questions **out)
{
    mt_words_free(&builder->image_keys);
    if (status != MT_OK) mt_questions_free(builder->made);
    *out = status == MT_OK ? builder->made : NULL;
    builder->made = NULL;
    return status;
}

mt_status mt_question_builder_string(mt_question_builder *builder, const char *text,
                                     uint32_t *number, mt_error *err)
{
    return mt_words_add(&builder->made->strings, text, strlen(text), number, err);
}

static mt_status find_image(mt_question_builder *builder, int64_t id, const char *name,
                            uint32_t *index, mt_error *err)
{
    mt_questions *made = builder->made;
    char digits[MT_ID_DIGITS];
    const char *key = mt_image_key(id, name, digits);
    MT_TRY(mt_words_add(&builder->image_keys, key, strlen(key), index, err));
    if (*index < made->image_count) return MT_OK;
    MT_TRY(mt_reserve(&made->images, &builder->image_capacity, made->image_count + 1,
                      sizeof *made->images, err));
    mt_question_image *image = &made->images[made->image_count++];
    image->id = id;
    return mt_question_builder_string(builder, name, &image->name, err);
}

mt_status mt_question_builder_ask(mt_question_builder *builder, int64_t id, int64_t image_id,
                                  const char *image_name, const char *text, mt_error *err)
{
    mt_questions *made = builder->made;
    if (made->count == MT_MAX_QUESTIONS)
        return mt_fail(err, MT_ERR_INPUT, "more than the limit of %d questions", MT_MAX_QUESTIONS);
    mt_question question = {.id = id};
    MT_TRY(find_image(builder, image_id, image_name, &question.image, err));
    MT_TRY(mt_question_builder_string(builder, text, &question.text, err));
    MT_TRY(
        mt_reserve(&made->items, &builder->item_capacity, made->count + 1, sizeof question, err));
    made->items[made->count++] = question;
    return MT_OK;
}

mt_status mt_question_builder_annotate(mt_question_builder *builder, size_t index,
                                       const mt_annotation *annotation, mt_error *err)
{
    _Static_assert((uint64_t)MT_MAX_QUESTIONS * MT_MAX_ANSWERS_GIVEN <= UINT32_MAX, "first_answer");
    mt_questions *made = builder->made;
    const size_t count = (size_t)annotation->answer_count;
    MT_TRY(mt_reserve(&made->answers, &builder->answer_capacity, made->answer_count + count,
                      sizeof *made->answers, err));
    memcpy(made->answers + made->answer_count, annotation->answers, count * sizeof *made->answers);
    mt_question *question = &made->items[index];
    question->type = annotation->type;
    question->main_answer = annotation->main_answer;
    question->first_answer = (uint32_t)made->answer_count;
    question->answer_count = (uint8_t)count;
    question->answer_type = (uint8_t)annotation->answer_type;
    made->answer_count += count;
    made->annotated = true;
    return MT_OK;
}

mt_status mt_question_builder_copy(mt_question_builder *builder, const mt_questions *from,
                                   size_t index, mt_error *err)
{
    const mt_question *question = &from->items[index];
    mt_activity_advance();
    MT_TRY(mt_question_builder_ask(builder, question->id, from->images[question->image].id,
                                   mt_questions_image_name(from, question->image),
                                   mt_question_text(from, index), err));
    if (!question->answer_count) return MT_OK;
    mt_annotation copy = {.answer_count = question->answer_count,
                          .answer_type = (mt_answer_type)question->answer_type};
    MT_TRY(mt_question_builder_string(builder, mt_words_at(&from->strings, question->type),
                                      &copy.type, err));
    MT_TRY(mt_question_builder_string(builder, mt_question_main_answer(from, index),
                                      &copy.main_answer, err));
    for (int person = 0; person < copy.answer_count; person++)
        MT_TRY(mt_question_builder_string(builder, mt_question_answer(from, index, person),
                                          &copy.answers[person], err));
    return mt_question_builder_annotate(builder, builder->made->count - 1, &copy, err);
}

mt_status mt_question_builder_sort(mt_question_builder *builder, mt_problems *problems,
                                   mt_error *err)
{
    static const mt_problem_kind kind = {"repeated_question", "question ids that come again"};
    mt_questions *made = builder->made;
    if (!made->count) return MT_OK;
    qsort(made->items, made->count, sizeof *made->items, mt_compare_ids);
    size_t kept = 1;
    for (size_t i = 1; i < made->count; i++) {
        const mt_question question = made->items[i];
        if (question.id != made->items[kept - 1].id) {
            made->items[kept++] = question;
            continue;
        }
        mt_error_set(err, MT_ERR_INPUT, "%s: two questions of split %s have the id %" PRId64,
                     mt_questions_source(made), made->split, question.id);
        MT_TRY(mt_problem_survive(problems, &kind, MT_ERR_INPUT, err));
    }
    made->count = kept;
    return MT_OK;
}
