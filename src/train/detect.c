#include "train/detect.h"

#include "eval/paste.h"

size_t mt_found_mask_elements(const mt_model *model)
{
    return (size_t)model->mask_size * (size_t)model->mask_size;
}

size_t mt_found_limit(const mt_session *session, bool proposes)
{
    return (size_t)(proposes ? session->config.rpn.post_nms_train : session->model.result_limit);
}

mt_status mt_found_allocate(const mt_session *session, bool proposes, mt_found *found,
                            mt_error *err)
{
    const mt_model *model = &session->model;
    const size_t limit = mt_found_limit(session, proposes);
    const size_t mask_bytes = proposes ? 0 : mt_found_mask_elements(model) * sizeof(float);
    void *block;
    MT_TRY(mt_session_allocate_host(
        session,
        limit * (sizeof(mt_box) + sizeof(float) + sizeof(int32_t) + mask_bytes) + sizeof(int32_t),
        &block, err));
    found->boxes = block;
    found->scores = (float *)(found->boxes + limit);
    found->labels = (int32_t *)(found->scores + limit);
    found->count = found->labels + limit;
    found->masks = mask_bytes ? (float *)(found->count + 1) : NULL;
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
                                 MT_RESULT_COUNTS, MT_RESULT_MASKS};
    void *const places[] = {found.boxes, found.scores, found.labels, found.count, found.masks};
    for (size_t i = 0; i < MT_COUNT(names) && places[i]; i++)
        MT_TRY(mt_replica_fetch(replica, program, mt_graph_find(program->graph, names[i]),
                                places[i], err));
    return replica->device->backend->synchronize(replica->device, MT_STREAM_COMPUTE, err);
}

mt_status mt_found_paste(const mt_session *session, mt_found found, int index, mt_size size,
                         mt_rle *room, mt_text *masks, mt_error *err)
{
    const mt_mask_config *mask = &session->config.mask;
    const mt_paste_options options = {mask->paste, session->model.mask_size, (float)mask->threshold,
                                      size.width, size.height};
    MT_TRY(mt_paste_mask(found.masks + (size_t)index * mt_found_mask_elements(&session->model),
                         found.boxes[index], &options, room, err));
    mt_rle_to_string(room, masks);
    mt_text_append(masks, "", 1);
    return mt_text_check(masks, err);
}
