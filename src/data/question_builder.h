/* question_builder.h: makes an mt_questions. Strings are copied.
 * Ownership: call mt_question_builder_end in every case, also after a failed start.
 * Threads: one thread per builder. */
#ifndef MT_DATA_QUESTION_BUILDER_H
#define MT_DATA_QUESTION_BUILDER_H

#include "data/problems.h"
#include "data/questions.h"

typedef struct {
    mt_questions *made;
    size_t item_capacity, image_capacity, answer_capacity;
    mt_words image_keys; /* each image's name, or its id in digits */
} mt_question_builder;

/* `path` may be NULL. */
mt_status mt_question_builder_start(mt_question_builder *builder, const char *split,
                                    const char *path, mt_error *err);
/* Hands the questions over if `status` is MT_OK, which it returns; else `*out` is NULL. */
mt_status mt_question_builder_end(mt_question_builder *builder, mt_status status,
                                  mt_questions **out);

/* Appends a question with no answers. */
mt_status mt_question_builder_ask(mt_question_builder *builder, int64_t id, int64_t image_id,
                                  const char *image_name, const char *text, mt_error *err);

/* The number of `text` in the strings of what is made. */
mt_status mt_question_builder_string(mt_question_builder *builder, const char *text,
                                     uint32_t *number, mt_error *err);

/* Of such numbers. */
typedef struct {
    uint32_t type, main_answer, answers[MT_MAX_ANSWERS_GIVEN];
    int answer_count;
    mt_answer_type answer_type;
} mt_annotation;

mt_status mt_question_builder_annotate(mt_question_builder *builder, size_t index,
                                       const mt_annotation *annotation, mt_error *err);

/* Appends a question of another store, with its answers. */
mt_status mt_question_builder_copy(mt_question_builder *builder, const mt_questions *from,
                                   size_t index, mt_error *err);

/* For questions that did not come by rising id. A repeated id is an error. */
mt_status mt_question_builder_sort(mt_question_builder *builder, mt_problems *problems,
                                   mt_error *err);

#endif
