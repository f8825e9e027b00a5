#include "data/quiz.h"

#include "base/activity.h"
#include "base/memory.h"

#include <inttypes.h>
#include <stdlib.h>

static mt_status blame_question(const mt_questions *questions, size_t image, mt_error *err)
{
    const mt_question *question = questions->items;
    while (question < questions->items + questions->count - 1 && question->image != image)
        question++;
    mt_error_prefix(err, "%s: question %" PRId64, mt_questions_source(questions), question->id);
    return err->status;
}

static mt_status find_rows(mt_quiz *quiz, mt_error *err)
{
    const mt_questions *questions = quiz->questions;
    if (!(quiz->rows = mt_alloc(questions->image_count, sizeof *quiz->rows, err)))
        return MT_ERR_MEMORY;
    for (size_t image = 0; image < questions->image_count; image++) {
        const char *name = mt_questions_image_name(questions, image);
        mt_activity_advance();
        if (mt_features_find(quiz->features, *name ? name : NULL, questions->images[image].id,
                             &quiz->rows[image], err) != MT_OK)
            return blame_question(questions, image, err);
    }
    return MT_OK;
}

static mt_status count_words(mt_quiz *quiz, int most, mt_error *err)
{
    const mt_questions *questions = quiz->questions;
    if (!(quiz->word_counts = mt_alloc(questions->count, sizeof *quiz->word_counts, err)))
        return MT_ERR_MEMORY;
    int32_t ids[MT_MAX_QUESTION_WORDS];
    for (size_t i = 0; i < questions->count; i++)
        quiz->word_counts[i] = (uint8_t)mt_vocabulary_encode(
            quiz->vocabulary, mt_question_text(questions, i), ids, most);
    return MT_OK;
}

mt_status mt_quiz_attach(mt_quiz *quiz, const mt_features *features, const mt_config *config,
                         mt_error *err)
{
    quiz->features = features;
    MT_TRY(find_rows(quiz, err));
    MT_TRY(count_words(quiz, config->questions.max_words, err));
    return mt_features_fingerprint(features, quiz->rows, quiz->questions->image_count,
                                   &quiz->features_fingerprint, err);
}

void mt_quiz_free(mt_quiz *quiz)
{
    mt_questions_free(quiz->questions);
    free(quiz->rows);
    free(quiz->word_counts);
    *quiz = (mt_quiz){0};
}

static mt_feature_shape grid_of(const mt_config *config)
{
    const double *sides = config->data.features_shape.values;
    return (mt_feature_shape){(int)sides[0], (int)sides[1], (int)sides[2]};
}

mt_status mt_resolve_features_shape(mt_config *config, const mt_features *features, mt_error *err)
{
    const mt_feature_shape has = mt_features_shape(features);
    mt_data_config *data = &config->data;
    if (data->features_shape.count == 0)
        data->features_shape = (mt_number_list){3, {has.height, has.width, has.channels}};
    const mt_feature_shape wanted = grid_of(config);
    if (mt_same_feature_shape(has, wanted)) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT,
                   "%s: the features are %dx%dx%d, but the model reads %dx%dx%d, by "
                   "data.features_shape (%s)",
                   data->features.count ? data->features.values[0] : "the built-in set", has.height,
                   has.width, has.channels, wanted.height, wanted.width, wanted.channels,
                   mt_config_origin(config, "data.features_shape"));
}

mt_batch_shape mt_quiz_largest_shape(const mt_config *config)
{
    return (mt_batch_shape){.images = config->train.micro_batch,
                            .word_capacity = config->questions.max_words,
                            .features = grid_of(config)};
}
