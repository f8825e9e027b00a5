/* questions.h: the questions of one split and people's answers to them, in flat arrays.
 * Ownership: it owns its arrays; mt_questions_free releases them.
 * Threads: read-only after loading, so every worker and loader shares the one copy. */
#ifndef MT_DATA_QUESTIONS_H
#define MT_DATA_QUESTIONS_H

#include "data/words.h"
#include "mtrain/metrics.h"

enum { MT_MAX_QUESTIONS = 1 << 24, MT_MAX_ANSWERS_GIVEN = 255 };
enum { MT_MAX_PHRASE_BYTES = 4096 }; /* of a question, an answer or a name */

/* Its features are found by its name if it has one, and else by its id. */
typedef struct {
    int64_t id;
    uint32_t name; /* in `strings`; 0 is "" */
} mt_question_image;

typedef struct {
    int64_t id;
    uint32_t image;        /* in `images` */
    uint32_t text;         /* in `strings`, like the next two */
    uint32_t type;         /* "question_type", such as "how many" */
    uint32_t main_answer;  /* "multiple_choice_answer" */
    uint32_t first_answer; /* in `answers` */
    uint8_t answer_count;  /* at least 1, unless the split has no annotations */
    uint8_t answer_type;   /* an mt_answer_type */
} mt_question;

typedef struct {
    char *split;               /* its name, such as "val2014" */
    char *path;                /* of the question file, for messages; NULL for the built-in set */
    mt_question *items;        /* by rising id */
    mt_question_image *images; /* each once */
    uint32_t *answers;         /* in `strings` */
    size_t count, image_count, answer_count;
    mt_words strings;
    bool annotated; /* false for a test split */
} mt_questions;

/* Accepts NULL. */
void mt_questions_free(mt_questions *questions);

size_t mt_questions_bytes(const mt_questions *questions);
/* A hash of the questions, their images and their answers; where the files lie does not count. */
uint64_t mt_questions_fingerprint(const mt_questions *questions);

/* The question file, or words for the built-in set. */
const char *mt_questions_source(const mt_questions *questions);
/* An input error unless the split is annotated. */
mt_status mt_questions_require_answers(const mt_questions *questions, mt_error *err);

/* The index of the question with that id, or -1. */
ptrdiff_t mt_questions_find(const mt_questions *questions, int64_t id);
const char *mt_question_text(const mt_questions *questions, size_t index);
const char *mt_question_main_answer(const mt_questions *questions, size_t index);
/* What one of the question's `answer_count` people said. */
const char *mt_question_answer(const mt_questions *questions, size_t index, int person);
/* "" if the image has only an id. */
const char *mt_questions_image_name(const mt_questions *questions, size_t image);

enum { MT_ID_DIGITS = 24 };
/* What tells an image from the others: its name, or without one its id, written in `digits`. */
const char *mt_image_key(int64_t id, const char *name, char digits[MT_ID_DIGITS]);

/* A new store of the questions that are `wanted`, and of their images alone. */
typedef bool (*mt_question_filter)(const void *context, const mt_questions *questions,
                                   size_t index);
mt_status mt_questions_select(const mt_questions *questions, mt_question_filter wanted,
                              const void *context, mt_questions **out, mt_error *err);

#endif
