#include "data/vocabulary.h"

#include "base/activity.h"
#include "base/log.h"
#include "base/memory.h"
#include "data/question_words.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    size_t count;
    const char *text;
} entry;

/* Counts how often each string comes. */
typedef struct {
    mt_words seen;
    entry *entries; /* one for each of those */
    size_t capacity;
} census;

static mt_status count_in(census *c, const char *text, mt_error *err)
{
    const size_t known = c->seen.count;
    uint32_t number;
    MT_TRY(mt_reserve(&c->entries, &c->capacity, known + 1, sizeof *c->entries, err));
    c->entries[known] = (entry){0};
    MT_TRY(mt_words_add(&c->seen, text, strlen(text), &number, err));
    c->entries[number].count++;
    return MT_OK;
}

/* Ties go in reverse order of the text, as in vqa.pytorch. */
static int commonest_first(const void *a, const void *b)
{
    const entry *left = a, *right = b;
    if (left->count != right->count) return left->count > right->count ? -1 : 1;
    return strcmp(right->text, left->text);
}

/* Unless `status` is a failure, adds the commonest to `kept`. Frees the census. */
static mt_status conclude(census *c, mt_status status, size_t most, size_t min_count,
                          mt_words *kept, mt_error *err)
{
    const size_t count = status == MT_OK && c->entries ? c->seen.count : 0;
    for (size_t i = 0; i < count; i++)
        c->entries[i].text = mt_words_at(&c->seen, i);
    if (count) qsort(c->entries, count, sizeof *c->entries, commonest_first);
    for (size_t i = 0; i < count && i < most && status == MT_OK; i++) {
        const entry *next = &c->entries[i];
        uint32_t number;
        if (next->count >= min_count)
            status = mt_words_add(kept, next->text, strlen(next->text), &number, err);
    }
    mt_words_free(&c->seen);
    free(c->entries);
    return status;
}

static int32_t class_of(const mt_vocabulary *vocabulary, const char *answer)
{
    return mt_words_find(&vocabulary->answers, answer, strlen(answer));
}

int32_t mt_vocabulary_main_answer(const mt_vocabulary *vocabulary, const mt_questions *questions,
                                  size_t index)
{
    return class_of(vocabulary, mt_question_main_answer(questions, index));
}

static bool is_answerable(const void *vocabulary, const mt_questions *questions, size_t index)
{
    return mt_vocabulary_main_answer(vocabulary, questions, index) >= 0;
}

mt_status mt_vocabulary_build(const mt_questions *train, mt_vocabulary_limits limits,
                              mt_vocabulary *vocabulary, mt_error *err)
{
    census answers = {0}, words = {0};
    mt_status status = MT_OK;
    for (size_t i = 0; i < train->count && status == MT_OK; i++)
        status = count_in(&answers, mt_question_main_answer(train, i), err);
    status = conclude(&answers, status, (size_t)limits.answers, 1, &vocabulary->answers, err);
    for (size_t i = 0; i < train->count && status == MT_OK; i++) {
        mt_activity_advance();
        if (!is_answerable(vocabulary, train, i)) continue;
        const char *cursor = mt_question_text(train, i);
        for (mt_word word; status == MT_OK && mt_next_word(&cursor, &word);)
            status = count_in(&words, word.text, err);
    }
    return conclude(&words, status, SIZE_MAX, (size_t)limits.min_word_count, &vocabulary->words,
                    err);
}

void mt_vocabulary_free(mt_vocabulary *vocabulary)
{
    mt_words_free(&vocabulary->words);
    mt_words_free(&vocabulary->answers);
}

mt_status mt_vocabulary_keep_answerable(const mt_vocabulary *vocabulary, const mt_log *log,
                                        mt_questions **train, mt_error *err)
{
    mt_questions *all = *train, *kept;
    size_t count = 0;
    for (size_t i = 0; i < all->count; i++)
        count += is_answerable(vocabulary, all, i);
    if (!count)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: no question of split %s has one of the model's %zu answers",
                       mt_questions_source(all), all->split, vocabulary->answers.count);
    if (count == all->count) return MT_OK;
    MT_TRY(mt_questions_select(all, is_answerable, vocabulary, &kept, err));
    mt_info(log,
            "Training leaves out %zu of the %zu questions, whose answer is not among the "
            "model's %zu",
            all->count - count, all->count, vocabulary->answers.count);
    mt_questions_free(all);
    *train = kept;
    return MT_OK;
}

int mt_vocabulary_encode(const mt_vocabulary *vocabulary, const char *question, int32_t *ids,
                         int capacity)
{
    int length = 0;
    for (mt_word word; length < capacity && mt_next_word(&question, &word);) {
        const int32_t number = mt_words_find(&vocabulary->words, word.text, word.length);
        ids[length++] = number < 0 ? MT_WORD_UNKNOWN : MT_FIRST_WORD + number;
    }
    if (!length && capacity) ids[length++] = MT_WORD_UNKNOWN;
    for (int i = length; i < capacity; i++)
        ids[i] = MT_WORD_PADDING;
    return length;
}

int32_t mt_vocabulary_draw_answer(const mt_vocabulary *vocabulary, const mt_questions *questions,
                                  size_t index, mt_random *random)
{
    int32_t classes[MT_MAX_ANSWERS_GIVEN] = {0};
    uint32_t count = 0;
    for (int person = 0; person < questions->items[index].answer_count; person++) {
        classes[count] = class_of(vocabulary, mt_question_answer(questions, index, person));
        count += classes[count] >= 0;
    }
    return count ? classes[mt_random_below(random, count)]
                 : mt_vocabulary_main_answer(vocabulary, questions, index);
}
