/* Batches of questions. A part is a few of them, whose features are asked of the disk at once. */
#include "data/packer.h"

#include "base/activity.h"
#include "base/memory.h"

#include <string.h>

enum { FEWEST_IN_PART = 8, MOST_IN_PART = 256, PART_BYTES = 1 << 20 };
/* The encoder takes a step for every place, so a batch has about as many as its longest question
 * needs. Rounding up keeps the shapes few. */
enum { WORD_MULTIPLE = 4 };

static size_t row_values(const mt_packing *packing)
{
    return mt_feature_values(mt_features_shape(packing->options.quiz->features));
}

static mt_status open_questions(mt_packing *packing, mt_error *err)
{
    const mt_quiz *quiz = packing->options.quiz;
    if (!quiz->features || packing->options.config->data.features_shape.count == 0)
        return mt_fail(err, MT_ERR_INTERNAL, "a loader lacks the features of the split \"%s\"",
                       quiz->questions->split);
    packing->largest = mt_quiz_largest_shape(packing->options.config);
    const int fitting = (int)(PART_BYTES / (row_values(packing) * sizeof(float)));
    packing->part_size = mt_min_int(mt_max_int(fitting, FEWEST_IN_PART), MOST_IN_PART);
    const int64_t size = packing->largest.images;
    packing->evaluated = ((int64_t)quiz->questions->count + size - 1) / size;
    packing->views = 1;
    return MT_OK;
}

static uint64_t position_of(const mt_slot *slot, int index)
{
    return (uint64_t)slot->number * (uint64_t)slot->batch.shape.images + (uint64_t)index;
}

static void plan_questions(const mt_packing *packing, mt_slot *into)
{
    const mt_loader_options *options = &packing->options;
    const uint32_t count = (uint32_t)options->quiz->questions->count;
    mt_batch *batch = &into->batch;
    *batch = (mt_batch){.shape = packing->largest, .block = into->block, .images = into->images};
    int longest = 1;
    for (int i = 0; i < batch->shape.images; i++) {
        const uint64_t position = position_of(into, i);
        if (options->training) {
            into->images[i] = mt_order_shuffled(options->config, count, position);
        } else {
            batch->spare += position >= count;
            into->images[i] = position < count ? (uint32_t)position : count - 1;
        }
        longest = mt_max_int(longest, options->quiz->word_counts[into->images[i]]);
    }
    batch->shape.word_capacity =
        mt_min_int((int)mt_round_up((size_t)longest, WORD_MULTIPLE), batch->shape.word_capacity);
}

static int32_t target_of(const mt_loader_options *options, uint32_t question, uint64_t position)
{
    const mt_quiz *quiz = options->quiz;
    if (!options->training) return MT_NO_TARGET;
    if (options->config->questions.target == MT_TARGET_COMMONEST)
        return mt_vocabulary_main_answer(quiz->vocabulary, quiz->questions, question);
    mt_random random = mt_random_open(options->config->train.seed, MT_RANDOM_ANSWER, position);
    return mt_vocabulary_draw_answer(quiz->vocabulary, quiz->questions, question, &random);
}

static uint32_t row_of(const mt_quiz *quiz, uint32_t question)
{
    return quiz->rows[quiz->questions->items[question].image];
}

static mt_status write_part(const mt_packing *packing, const mt_slot *into, int first, int count,
                            mt_error *err)
{
    const mt_loader_options *options = &packing->options;
    const mt_quiz *quiz = options->quiz;
    const int capacity = into->batch.shape.word_capacity;
    const mt_batch_layout at = mt_batch_layout_of(into->batch.shape);
    char *block = into->block;
    mt_image_info *infos = (void *)(block + at.infos);
    int32_t *word_counts = (void *)(block + at.word_counts), *words = (void *)(block + at.words);
    int32_t *targets = (void *)(block + at.targets);
    float *features = (float *)(void *)(block + at.features) + (size_t)first * row_values(packing);

    uint32_t rows[MOST_IN_PART];
    for (int i = first; i < first + count; i++) {
        const uint32_t question = into->images[i];
        infos[i] = (mt_image_info){.position = position_of(into, i)};
        word_counts[i] =
            mt_vocabulary_encode(quiz->vocabulary, mt_question_text(quiz->questions, question),
                                 words + (size_t)i * (size_t)capacity, capacity);
        targets[i] = target_of(options, question, infos[i].position);
        rows[i - first] = row_of(quiz, question);
    }
    if (!options->config->data.features_blank)
        return mt_features_copy(quiz->features, rows, (size_t)count, features, err);
    memset(features, 0, (size_t)count * row_values(packing) * sizeof *features);
    return MT_OK;
}

static mt_status fill_questions(mt_packing *packing, mt_slot *into, int part,
                                mt_workspace *workspace, mt_error *err)
{
    const int first = part * packing->part_size;
    const int count = mt_min_int(packing->part_size, packing->largest.images - first);
    pthread_mutex_unlock(&packing->lock);
    if (workspace->names_phases) mt_activity_phase("read features");
    const mt_status status = write_part(packing, into, first, count, err);
    mt_activity_item(NULL);
    pthread_mutex_lock(&packing->lock);
    return status;
}

static const char *name_features(const mt_packing *packing, uint32_t question)
{
    const mt_quiz *quiz = packing->options.quiz;
    return mt_features_name(quiz->features, row_of(quiz, question));
}

const mt_packer mt_question_packer = {.open = open_questions,
                                      .plan = plan_questions,
                                      .fill = fill_questions,
                                      .source = name_features};
