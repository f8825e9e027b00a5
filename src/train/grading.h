/* grading.h: a model's answers to the questions of a split, kept batch by batch, then joined over
 * the ranks and marked.
 * Ownership: zeroed, it is empty. Free it also after a failure. It borrows the quiz.
 * Threads: workers may keep different batches at once; the rest is for one thread. */
#ifndef MT_TRAIN_GRADING_H
#define MT_TRAIN_GRADING_H

#include "train/answer.h"

typedef struct {
    const mt_quiz *quiz;
    int64_t *chosen; /* for each question; 0 for those of other ranks */
} mt_grading;

mt_status mt_grading_create(mt_grading *grading, const mt_quiz *quiz, mt_error *err);
void mt_grading_free(mt_grading *grading);

void mt_grading_keep(mt_grading *grading, const mt_batch *batch, mt_answer_scores scores);
/* For all ranks. The leader writes the challenge's file to each of the two paths that is not NULL.
 * Without annotations the metrics only count the images and the questions. */
mt_status mt_grading_conclude(mt_grading *grading, const mt_session *session,
                              const char *const files[2], mt_metrics *metrics, mt_error *err);

#endif
