/* answer.h: runs a model that gives answers on one batch of questions.
 * Ownership: the caller releases the scores. Threads: that of the replica. */
#ifndef MT_TRAIN_ANSWER_H
#define MT_TRAIN_ANSWER_H

#include "train/session.h"

/* In host memory that the devices can copy to. */
typedef struct {
    float *logits; /* of question i and answer k at [i * stride + k] */
    size_t stride;
    int answers;
} mt_answer_scores;

/* With room for a batch of that many questions. */
mt_status mt_answer_scores_allocate(const mt_session *session, int questions,
                                    mt_answer_scores *scores, mt_error *err);
void mt_answer_scores_release(const mt_session *session, mt_answer_scores scores);

/* Returns once the scores have arrived. */
mt_status mt_answer(mt_replica *replica, const mt_batch *batch, mt_answer_scores scores,
                    mt_error *err);
/* The answer with the highest score; of equal ones, the first. */
int32_t mt_best_answer(mt_answer_scores scores, int question);

#endif
