#include "data/questions.h"

#include "base/hash.h"
#include "data/question_builder.h"
#include "data/store.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void mt_questions_free(mt_questions *questions)
{
    if (!questions) return;
    free(questions->split);
    free(questions->path);
    free(questions->items);
    free(questions->images);
    free(questions->answers);
    mt_words_free(&questions->strings);
    free(questions);
}

size_t mt_questions_bytes(const mt_questions *questions)
{
    return questions->count * sizeof *questions->items +
           questions->image_count * sizeof *questions->images +
           questions->answer_count * sizeof *questions->answers +
           mt_words_bytes(&questions->strings);
}

static uint64_t hash_string(uint64_t hash, const char *text)
{
    return mt_hash_bytes(hash, text, strlen(text) + 1);
}

uint64_t mt_questions_fingerprint(const mt_questions *questions)
{
    uint64_t hash = MT_HASH_START;
    for (size_t i = 0; i < questions->count; i++) {
        const mt_question *question = &questions->items[i];
        hash = mt_hash_bytes(hash, &question->id, sizeof question->id);
        hash = mt_hash_bytes(hash, &questions->images[question->image].id, sizeof(int64_t));
        hash = mt_hash_bytes(hash, &question->answer_count, sizeof question->answer_count);
        hash = mt_hash_bytes(hash, &question->answer_type, sizeof question->answer_type);
        hash = hash_string(hash, mt_questions_image_name(questions, question->image));
        hash = hash_string(hash, mt_question_text(questions, i));
        hash = hash_string(hash, mt_question_main_answer(questions, i));
        for (int person = 0; person < question->answer_count; person++)
            hash = hash_string(hash, mt_question_answer(questions, i, person));
    }
    return hash;
}

const char *mt_questions_source(const mt_questions *questions)
{
    return questions->path ? questions->path : "the built-in data set";
}

mt_status mt_questions_require_answers(const mt_questions *questions, mt_error *err)
{
    if (questions->annotated) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: no annotation file was found for split %s",
                   mt_questions_source(questions), questions->split);
}

ptrdiff_t mt_questions_find(const mt_questions *questions, int64_t id)
{
    if (!questions->count) return -1;
    const mt_question *found =
        bsearch(&id, questions->items, questions->count, sizeof *found, mt_compare_ids);
    return found ? found - questions->items : -1;
}

const char *mt_question_text(const mt_questions *questions, size_t index)
{
    return mt_words_at(&questions->strings, questions->items[index].text);
}

const char *mt_question_main_answer(const mt_questions *questions, size_t index)
{
    return mt_words_at(&questions->strings, questions->items[index].main_answer);
}

const char *mt_question_answer(const mt_questions *questions, size_t index, int person)
{
    const size_t at = questions->items[index].first_answer + (size_t)person;
    return mt_words_at(&questions->strings, questions->answers[at]);
}

const char *mt_questions_image_name(const mt_questions *questions, size_t image)
{
    return mt_words_at(&questions->strings, questions->images[image].name);
}

const char *mt_image_key(int64_t id, const char *name, char digits[MT_ID_DIGITS])
{
    if (*name) return name;
    snprintf(digits, MT_ID_DIGITS, "%" PRId64, id);
    return digits;
}

mt_status mt_questions_select(const mt_questions *questions, mt_question_filter wanted,
                              const void *context, mt_questions **out, mt_error *err)
{
    mt_question_builder builder;
    mt_status status = mt_question_builder_start(&builder, questions->split, questions->path, err);
    for (size_t i = 0; i < questions->count && status == MT_OK; i++)
        if (wanted(context, questions, i))
            status = mt_question_builder_copy(&builder, questions, i, err);
    return mt_question_builder_end(&builder, status, out);
}
