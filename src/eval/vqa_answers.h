/* vqa_answers.h: the forms in which the VQA challenge compares answers.
 * Both functions replace what `out` holds. Threads: no shared state. */
#ifndef MT_EVAL_VQA_ANSWERS_H
#define MT_EVAL_VQA_ANSWERS_H

#include "base/text.h"

/* Tabs and line feeds become spaces, and white space at the ends goes. */
void mt_vqa_trim(const char *answer, mt_text *out);
/* Of a trimmed answer: lower case, with no punctuation or articles, digits for the numbers up to
 * ten, and the apostrophes of contractions put back. */
void mt_vqa_normalise(const char *trimmed, mt_text *out);

#endif
