#include "train/grading.h"

#include "base/memory.h"
#include "eval/metrics.h"
#include "eval/vqa_eval.h"
#include "eval/vqa_results.h"

#include <stdlib.h>

mt_status mt_grading_create(mt_grading *g, const mt_quiz *quiz, mt_error *err)
{
    *g = (mt_grading){quiz, mt_alloc(quiz->questions->count, sizeof *g->chosen, err)};
    return g->chosen ? MT_OK : MT_ERR_MEMORY;
}

void mt_grading_free(mt_grading *g)
{
    free(g->chosen);
    *g = (mt_grading){0};
}

void mt_grading_keep(mt_grading *g, const mt_batch *batch, mt_answer_scores scores)
{
    for (int i = 0; i < batch->shape.images - batch->spare; i++)
        g->chosen[batch->images[i]] = mt_best_answer(scores, i);
}

mt_status mt_grading_conclude(mt_grading *g, const mt_session *session, const char *const files[2],
                              mt_metrics *metrics, mt_error *err)
{
    const mt_questions *questions = g->quiz->questions;
    MT_TRY(mt_ranks_sum(session->ranks, g->chosen, questions->count, MT_I64, err));
    const char **answers = mt_alloc(questions->count, sizeof *answers, err);
    if (!answers) return MT_ERR_MEMORY;
    for (size_t i = 0; i < questions->count; i++)
        answers[i] = mt_words_at(&g->quiz->vocabulary->answers, (size_t)g->chosen[i]);

    mt_metrics_begin(metrics, questions->image_count);
    metrics->questions = questions->count;
    mt_status status =
        questions->annotated ? mt_vqa_evaluate(questions, answers, metrics, err) : MT_OK;
    for (int i = 0; i < 2 && status == MT_OK && session->leader; i++)
        if (files[i]) status = mt_vqa_results_write(files[i], questions, answers, err);
    free(answers);
    return status;
}
