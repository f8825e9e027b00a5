#include "data/corpus.h"

#include "data/loader.h"

#include <inttypes.h>

static mt_status resolve_pictures(const mt_corpus *split, mt_config *config, mt_error *err)
{
    return mt_loader_resolve(config, split->store, err);
}

static mt_batch_shape largest_of_pictures(const mt_corpus *split, const mt_config *config,
                                          mt_model_needs needs, bool training)
{
    return mt_loader_largest_shape(config, split->store, needs, training);
}

static uint64_t fingerprint_pictures(const mt_corpus *split)
{
    return mt_store_fingerprint(split->store);
}

static void describe_pictures(const mt_corpus *split, mt_text *out)
{
    mt_text_printf(out, "%zu images, %zu objects, %zu classes; store %s", split->count,
                   split->object_count, split->class_count,
                   mt_bytes((double)mt_store_bytes(split->store)).text);
}

static void describe_picture_batch(mt_batch_shape largest, mt_text *out)
{
    mt_text_printf(out, "images up to %dx%d", largest.width, largest.height);
}

static void name_picture(const mt_corpus *split, uint32_t sample, mt_text *out)
{
    mt_text_printf(out, "%s", mt_store_file_name(split->store, sample));
}

mt_corpus mt_corpus_of_store(const mt_store *store)
{
    static const mt_corpus_kind pictures = {
        .samples = "images",
        .rate = "img/s",
        .details = "classes and counts, so a file name, id, size, box or label",
        .resolve = resolve_pictures,
        .largest_shape = largest_of_pictures,
        .fingerprint = fingerprint_pictures,
        .describe = describe_pictures,
        .describe_batch = describe_picture_batch,
        .name_sample = name_picture};
    if (!store) return (mt_corpus){0};
    return (mt_corpus){.kind = &pictures,
                       .name = store->split,
                       .count = store->image_count,
                       .outputs = store->class_count,
                       .image_count = store->image_count,
                       .object_count = store->object_count,
                       .class_count = store->class_count,
                       .classes = store->classes,
                       .store = store};
}

static mt_status resolve_questions(const mt_corpus *split, mt_config *config, mt_error *err)
{
    config->questions.words = mt_vocabulary_word_ids(split->vocabulary) - 1;
    return mt_resolve_features_shape(config, split->quiz->features, err);
}

static mt_batch_shape largest_of_questions(const mt_corpus *split, const mt_config *config,
                                           mt_model_needs needs, bool training)
{
    (void)split, (void)needs, (void)training;
    return mt_quiz_largest_shape(config);
}

static uint64_t fingerprint_questions(const mt_corpus *split)
{
    const mt_quiz *quiz = split->quiz;
    return quiz->unfiltered ? quiz->unfiltered : mt_questions_fingerprint(quiz->questions);
}

static void describe_questions(const mt_corpus *split, mt_text *out)
{
    mt_text_printf(out, "%zu questions about %zu images; store %s", split->count,
                   split->image_count,
                   mt_bytes((double)mt_questions_bytes(split->quiz->questions)).text);
}

static void describe_question_batch(mt_batch_shape largest, mt_text *out)
{
    mt_text_printf(out, "features of %dx%dx%d and up to %d words", largest.features.height,
                   largest.features.width, largest.features.channels, largest.word_capacity);
}

static void name_question(const mt_corpus *split, uint32_t sample, mt_text *out)
{
    mt_text_printf(out, "%" PRId64, split->quiz->questions->items[sample].id);
}

mt_corpus mt_corpus_of_quiz(const mt_quiz *quiz)
{
    static const mt_corpus_kind questions = {.samples = "questions",
                                             .rate = "q/s",
                                             .details =
                                                 "counts, so a question, its image or an answer",
                                             .resolve = resolve_questions,
                                             .largest_shape = largest_of_questions,
                                             .fingerprint = fingerprint_questions,
                                             .describe = describe_questions,
                                             .describe_batch = describe_question_batch,
                                             .name_sample = name_question};
    if (!quiz) return (mt_corpus){0};
    return (mt_corpus){.kind = &questions,
                       .name = quiz->questions->split,
                       .count = quiz->questions->count,
                       .outputs = quiz->vocabulary->answers.count,
                       .image_count = quiz->questions->image_count,
                       .question_count = quiz->questions->count,
                       .vocabulary = quiz->vocabulary,
                       .features_fingerprint = quiz->features_fingerprint,
                       .features_recipe = mt_features_recipe(quiz->features),
                       .quiz = quiz};
}
