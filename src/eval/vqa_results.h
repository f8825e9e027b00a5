/* vqa_results.h: the file that the VQA challenge takes: [{"question_id":1,"answer":"yes"},...].
 * Ownership: as stated. Threads: no shared state. */
#ifndef MT_EVAL_VQA_RESULTS_H
#define MT_EVAL_VQA_RESULTS_H

#include "base/stop.h"
#include "data/questions.h"

/* `answers` has one for each question, in their order. The file is written atomically. */
mt_status mt_vqa_results_write(const char *path, const mt_questions *questions,
                               const char *const *answers, mt_error *err);

/* Zeroed, it is empty. Call mt_vqa_results_free in every case. */
typedef struct {
    const char **answers; /* one for each question; they point into `strings` */
    mt_words strings;
} mt_vqa_results;

/* As in the official evaluation, the file must answer every question, and no other. */
mt_status mt_vqa_results_read(const char *path, const mt_questions *questions, mt_stop stop,
                              mt_vqa_results *results, mt_error *err);
void mt_vqa_results_free(mt_vqa_results *results);

#endif
