/* quizzes.h: the questions of a job, with the one copy of their vocabulary and of their features.
 * Ownership: it owns all of that. Zeroed it is empty; free it also after a failure. It must not
 *   move once it is read.
 * Threads: set up by one thread, and read-only after that. */
#ifndef MT_TRAIN_QUIZZES_H
#define MT_TRAIN_QUIZZES_H

#include "train/session.h"

typedef struct {
    mt_quiz train, val;       /* either may have no questions */
    mt_vocabulary vocabulary; /* empty if the quizzes borrow a model's */
    mt_features *features;
} mt_quizzes;

/* Reads the questions that the session's config names, and makes the vocabulary. */
mt_status mt_quizzes_read_training(mt_quizzes *quizzes, const mt_session *session, bool with_val,
                                   mt_error *err);
/* Opens the features as the session's model reads them, and finds those of every question. */
mt_status mt_quizzes_attach(mt_quizzes *quizzes, const mt_session *session, mt_error *err);
void mt_quizzes_free(mt_quizzes *quizzes);

/* None if the quiz has no questions. */
static inline mt_corpus mt_quiz_corpus(const mt_quiz *quiz)
{
    return mt_corpus_of_quiz(quiz->questions ? quiz : NULL);
}

#endif
