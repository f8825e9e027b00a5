/* vqa_eval.h: the accuracy of answers, by the rule of the VQA challenge.
 * Ownership: answers are borrowed for the call. Free the metrics with mt_metrics_free.
 * Threads: no shared state. */
#ifndef MT_EVAL_VQA_EVAL_H
#define MT_EVAL_VQA_EVAL_H

#include "data/questions.h"

/* `answers` has one for each question, in their order; NULL counts as wrong. It is an input error
 * if the split has no annotations. */
mt_status mt_vqa_evaluate(const mt_questions *truth, const char *const *answers,
                          mt_metrics *metrics, mt_error *err);

#endif
