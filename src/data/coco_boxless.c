#include "data/coco_boxless.h"

#include "base/memory.h"
#include "data/coco_segmentation.h"

/* Depths of events in {"annotations": [{"segmentation": []}]}. */
enum { AT_SECTION = 1, AT_RECORD, AT_FIELD };

typedef struct {
    const struct mt_coco_boxless_item *next, *end;
    mt_builder *builder;
    size_t annotations; /* so far */
    mt_segmentation segmentation;
} mask_reader;

mt_status mt_coco_boxless_add(mt_coco_boxless *boxless, size_t annotation, size_t object,
                              bool has_area, mt_error *err)
{
    MT_TRY(mt_reserve(&boxless->items, &boxless->capacity, boxless->count + 1,
                      sizeof *boxless->items, err));
    boxless->items[boxless->count++] = (struct mt_coco_boxless_item){annotation, object, has_area};
    return MT_OK;
}

static mt_status set_box(mask_reader *r, mt_error *err)
{
    const struct mt_coco_boxless_item *item = r->next++;
    if (item->object >= r->builder->store.object_count) return MT_OK;
    if (mt_segmentation_end(&r->segmentation, err) != MT_OK) {
        mt_error_prefix(err, "annotations[%zu]", item->annotation);
        return err->status;
    }
    mt_object *object = &r->builder->store.objects[item->object];
    mt_segmentation_box(&r->segmentation, object->box);
    if (!item->has_area) object->area = object->box[2] * object->box[3];
    return MT_OK;
}

static mt_status on_event(void *context, mt_json_event *event, mt_error *err)
{
    mask_reader *r = context;
    if (event->kind == MT_JSON_KEY && event->depth <= AT_FIELD) {
        event->skip =
            !mt_json_equals(event, event->depth == AT_SECTION ? "annotations" : "segmentation");
    } else if (event->depth >= AT_FIELD) {
        mt_segmentation_take(&r->segmentation, event, AT_FIELD);
    } else if (event->depth == AT_RECORD && event->kind == MT_JSON_OBJECT_END) {
        return set_box(r, err);
    } else if (event->depth == AT_RECORD) {
        event->skip = r->next == r->end || r->next->annotation != r->annotations;
        r->annotations++;
    }
    return MT_OK;
}

mt_status mt_coco_bound_masks(const char *path, const mt_coco_boxless *boxless, mt_builder *builder,
                              mt_error *err)
{
    if (!boxless->count) return MT_OK;
    mask_reader reader = {boxless->items, boxless->items + boxless->count, builder,
                          .annotations = 0};
    const mt_status status = mt_json_parse_file(path, builder->stop, on_event, &reader, err);
    mt_segmentation_free(&reader.segmentation);
    return status;
}
