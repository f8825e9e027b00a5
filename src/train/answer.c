#include "train/answer.h"

#include "base/memory.h"

/* The last layer's outputs are padded as filters are. */
enum { CHANNEL_MULTIPLE = 8 };

mt_status mt_answer_scores_allocate(const mt_session *session, int questions,
                                    mt_answer_scores *scores, mt_error *err)
{
    const int answers = session->model.classes;
    *scores = (mt_answer_scores){NULL, mt_round_up((size_t)answers, CHANNEL_MULTIPLE), answers};
    void *block;
    MT_TRY(mt_session_allocate_host(session, (size_t)questions * scores->stride * sizeof(float),
                                    &block, err));
    scores->logits = block;
    return MT_OK;
}

void mt_answer_scores_release(const mt_session *session, mt_answer_scores scores)
{
    mt_session_release_host(session, scores.logits);
}

mt_status mt_answer(mt_replica *replica, const mt_batch *batch, mt_answer_scores scores,
                    mt_error *err)
{
    const mt_program *program;
    MT_TRY(mt_replica_begin(replica, batch, false, false, &program, err));
    const mt_value logits = mt_graph_find(program->graph, MT_RESULT_ANSWERS);
    const mt_tensor shape = mt_shape(program->graph, logits);
    if (shape.dtype != MT_F32 || (size_t)shape.c != scores.stride)
        return mt_fail(err, MT_ERR_INTERNAL, "the model's answers are not %zu floats a question",
                       scores.stride);
    MT_TRY(mt_program_run(program, &replica->regions, 0, program->graph->node_count, err));
    MT_TRY(mt_replica_fetch(replica, program, logits, scores.logits, err));
    return replica->device->backend->synchronize(replica->device, MT_STREAM_COMPUTE, err);
}

int32_t mt_best_answer(mt_answer_scores scores, int question)
{
    const float *logits = scores.logits + (size_t)question * scores.stride;
    int32_t best = 0;
    for (int32_t answer = 1; answer < scores.answers; answer++)
        if (logits[answer] > logits[best]) best = answer;
    return best;
}
