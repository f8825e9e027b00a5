#include "train/predict_proposals.h"

#include "base/memory.h"
#include "train/test_proposals.h"

#include <stdlib.h>

static bool all_are_records(const mt_predict_plan *plan)
{
    for (size_t i = 0; i < plan->count; i++)
        if (plan->images[i].record < 0) return false;
    return true;
}

/* An id that was only made up must match none in a file, so it is negative here. */
static int64_t id_to_match(const mt_predict_plan *plan, const mt_predictor *p, size_t index)
{
    const mt_planned_image *image = &plan->images[index];
    const bool made_up = p->data ? image->record < 0 : plan->ids_made_up;
    return made_up ? (int64_t)index - (int64_t)plan->count : image->id;
}

static mt_status list_files(mt_predict_proposals *proposals, const mt_predictor *p, mt_error *err)
{
    const mt_predict_plan *plan = proposals->plan;
    mt_store *store = proposals->files = mt_alloc(1, sizeof *store, err);
    if (!store || !(store->split = mt_strdup("images", err)) ||
        !(store->images = mt_alloc(plan->count, sizeof *store->images, err)) ||
        !(proposals->places = mt_alloc(plan->count, sizeof *proposals->places, err)))
        return MT_ERR_MEMORY;
    mt_text names = {0};
    mt_text_append(&names, "", 1);
    for (size_t i = 0; i < plan->count; i++) {
        const mt_planned_image *image = &plan->images[i];
        store->images[i] = (mt_image_record){.id = id_to_match(plan, p, i),
                                             .file_name = (uint32_t)names.length,
                                             .width = image->size.width,
                                             .height = image->size.height};
        mt_text_append(&names, image->name, strlen(image->name) + 1);
    }
    store->image_count = plan->count;
    store->strings = names.data;
    store->string_bytes = names.length;
    qsort(store->images, plan->count, sizeof *store->images, mt_compare_ids);
    for (size_t i = 0; i < plan->count; i++)
        proposals->places[i] = (size_t)mt_store_find_image(store, id_to_match(plan, p, i));
    return mt_text_check(&names, err);
}

mt_status mt_predict_proposals_read(mt_predict_proposals *proposals, const mt_predict_plan *plan,
                                    const mt_predictor *p, mt_error *err)
{
    *proposals = (mt_predict_proposals){.plan = plan};
    if (!mt_model_needs_of(&p->session->config).test_proposals) return MT_OK;
    if (!all_are_records(plan)) MT_TRY(list_files(proposals, p, err));
    const mt_store *store = proposals->files ? proposals->files
                            : plan->builtin  ? plan->builtin
                                             : p->data;
    return mt_test_proposals_read(p->session, store, &proposals->all, err);
}

mt_status mt_predict_proposals_get(const mt_predict_proposals *proposals, size_t index,
                                   float **boxes, size_t *count, mt_error *err)
{
    *boxes = NULL;
    *count = 0;
    if (!proposals->all) return MT_OK;
    const size_t image =
        proposals->files ? proposals->places[index] : (size_t)proposals->plan->images[index].record;
    const int held = mt_proposals_of(proposals->all, image).count;
    if (!(*boxes = mt_alloc((size_t)held, 4 * sizeof **boxes, err))) return MT_ERR_MEMORY;
    *count = (size_t)mt_proposals_get(proposals->all, image, held, *boxes);
    return MT_OK;
}

void mt_predict_proposals_free(mt_predict_proposals *proposals)
{
    mt_proposals_free(proposals->all);
    mt_store_free(proposals->files);
    free(proposals->places);
}
