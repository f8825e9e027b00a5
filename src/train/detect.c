#include "train/detect.h"

mt_status mt_found_allocate(const mt_session *session, mt_found *found, mt_error *err)
{
    const size_t limit = (size_t)session->config.roi.detections;
    void *block;
    MT_TRY(mt_session_allocate_host(
        session, limit * (sizeof(mt_box) + sizeof(float) + sizeof(int32_t)) + sizeof(int32_t),
        &block, err));
    found->boxes = block;
    found->scores = (float *)(found->boxes + limit);
    found->labels = (int32_t *)(found->scores + limit);
    found->count = found->labels + limit;
    return MT_OK;
}

void mt_found_release(const mt_session *session, mt_found found)
{
    mt_session_release_host(session, found.boxes);
}

mt_status mt_detect(mt_replica *replica, const mt_batch *batch, mt_found found, mt_error *err)
{
    const mt_program *program;
    MT_TRY(mt_replica_begin(replica, batch, false, false, &program, err));
    MT_TRY(mt_program_run(program, &replica->regions, 0, program->graph->node_count, err));
    const char *const names[] = {MT_RESULT_BOXES, MT_RESULT_SCORES, MT_RESULT_LABELS,
                                 MT_RESULT_COUNTS};
    void *const places[] = {found.boxes, found.scores, found.labels, found.count};
    for (size_t i = 0; i < MT_COUNT(names); i++)
        MT_TRY(mt_replica_fetch(replica, program, mt_graph_find(program->graph, names[i]),
                                places[i], err));
    return replica->device->backend->synchronize(replica->device, MT_STREAM_COMPUTE, err);
}
