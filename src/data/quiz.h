/* quiz.h: the questions of a split as a model is asked them: with a vocabulary, and with the stored
 * features of their images.
 * Ownership: a quiz owns its questions and arrays, and borrows the vocabulary and the features. A
 *   zeroed one is empty. Free it also after a failure.
 * Threads: read-only once it has its features, so every worker and loader shares the one copy. */
#ifndef MT_DATA_QUIZ_H
#define MT_DATA_QUIZ_H

#include "base/config.h"
#include "data/features.h"
#include "data/vocabulary.h"
#include "math/batch_layout.h"

typedef struct {
    mt_questions *questions;
    const mt_vocabulary *vocabulary;
    uint64_t
        unfiltered; /* the fingerprint of the split as it was read, if any were dropped since */

    const mt_features *features;
    uint32_t *rows;       /* of the features, for each of the questions' images */
    uint8_t *word_counts; /* of each question, up to questions.max_words */
    uint64_t features_fingerprint;
} mt_quiz;

/* Finds every image's features. An image without any is an input error that names its question. */
mt_status mt_quiz_attach(mt_quiz *quiz, const mt_features *features, const mt_config *config,
                         mt_error *err);
void mt_quiz_free(mt_quiz *quiz);

/* Replaces a data.features_shape of `auto`, and refuses features of another. */
mt_status mt_resolve_features_shape(mt_config *config, const mt_features *features, mt_error *err);

/* That of train.micro_batch questions of the most words. data.features_shape must be resolved. */
mt_batch_shape mt_quiz_largest_shape(const mt_config *config);

#endif
