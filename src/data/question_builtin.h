/* question_builtin.h: questions about the colours, numbers and kinds of the built-in set's shapes.
 * Each has one clear answer, and the answers to each wording are equally common, so that nothing
 * can be guessed without the picture.
 * Ownership: the caller frees the result with mt_questions_free.
 * Threads: no shared state. */
#ifndef MT_DATA_QUESTION_BUILTIN_H
#define MT_DATA_QUESTION_BUILTIN_H

#include "base/config.h"
#include "data/questions.h"

/* `split` is "train" or "val". */
mt_status mt_builtin_questions(const mt_data_config *data, const char *split, mt_questions **out,
                               mt_error *err);

#endif
