/* question_reader.h: reads the question and annotation files of VQA v1 and v2, as streams.
 * Ownership: the caller frees the result with mt_questions_free.
 * Threads: no shared state. */
#ifndef MT_DATA_QUESTION_READER_H
#define MT_DATA_QUESTION_READER_H

#include "base/json.h"
#include "data/format.h"
#include "data/questions.h"

/* The split's `list` is its question file and `labels` its annotation file. Either may be "", and
 * one file may be both. With annotations alone, every question's text is empty. */
mt_status mt_questions_read(const mt_split *split, mt_problems *problems, mt_stop stop,
                            mt_questions **out, mt_error *err);

/* The text of a string or a number, which must be UTF-8 with no NUL. `key` is for the message. */
mt_status mt_json_phrase(const mt_json_event *event, const char *key,
                         char text[MT_MAX_PHRASE_BYTES + 1], mt_error *err);

#endif
