#include "data/coco_polygons.h"

#include "base/json.h"
#include "base/memory.h"

#include <math.h>

/* Depths of events in {"annotations": [{"segmentation": [[0]]}]}. */
enum { AT_SECTION = 1, AT_RECORD, AT_FIELD, AT_POLYGON, AT_NUMBER };

typedef struct {
    double low[2], high[2];
} bounds;

static const bounds nothing = {{INFINITY, INFINITY}, {-INFINITY, -INFINITY}};

typedef struct {
    const struct mt_coco_boxless_item *next, *end;
    mt_builder *builder;
    size_t annotations, numbers; /* so far in the file, and in the polygon */
    bounds polygon, all;
} polygon_reader;

mt_status mt_coco_boxless_add(mt_coco_boxless *boxless, size_t annotation, size_t object,
                              bool has_area, mt_error *err)
{
    MT_TRY(mt_reserve(&boxless->items, &boxless->capacity, boxless->count + 1,
                      sizeof *boxless->items, err));
    boxless->items[boxless->count++] = (struct mt_coco_boxless_item){annotation, object, has_area};
    return MT_OK;
}

static void widen(bounds *b, size_t axis, double low, double high)
{
    b->low[axis] = fmin(b->low[axis], low);
    b->high[axis] = fmax(b->high[axis], high);
}

static void set_box(polygon_reader *r)
{
    const struct mt_coco_boxless_item *item = r->next++;
    if (item->object >= r->builder->store.object_count) return;
    mt_object *object = &r->builder->store.objects[item->object];
    for (int axis = 0; axis < 2; axis++) {
        const double size = r->all.high[axis] - r->all.low[axis];
        object->box[axis] = isfinite(size) ? r->all.low[axis] : 0;
        object->box[axis + 2] = isfinite(size) ? size : 0;
    }
    if (!item->has_area) object->area = object->box[2] * object->box[3];
}

static mt_status on_event(void *context, mt_json_event *event, mt_error *err)
{
    polygon_reader *r = context;
    double value;
    if (event->kind == MT_JSON_KEY) {
        event->skip =
            !mt_json_equals(event, event->depth == AT_SECTION ? "annotations" : "segmentation");
    } else if (event->depth == AT_RECORD && event->kind == MT_JSON_OBJECT_END) {
        set_box(r);
    } else if (event->depth == AT_RECORD) {
        event->skip = r->next == r->end || r->next->annotation != r->annotations;
        r->annotations++;
        r->all = nothing;
    } else if (event->depth == AT_POLYGON && event->kind == MT_JSON_ARRAY_END) {
        for (size_t axis = 0; axis < 2 && r->numbers >= MT_MIN_POLYGON_NUMBERS; axis++)
            widen(&r->all, axis, r->polygon.low[axis], r->polygon.high[axis]);
    } else if (event->depth == AT_POLYGON) {
        event->skip = event->kind == MT_JSON_OBJECT_BEGIN;
        r->polygon = nothing;
        r->numbers = 0;
    } else if (event->depth == AT_NUMBER) {
        if (!mt_json_double(event, &value))
            return mt_fail(err, MT_ERR_INPUT,
                           "annotations[%zu]: a polygon must be made of finite numbers",
                           r->annotations - 1);
        widen(&r->polygon, r->numbers++ % 2, value, value);
    }
    return MT_OK;
}

mt_status mt_coco_bound_polygons(const char *path, const mt_coco_boxless *boxless,
                                 mt_builder *builder, mt_error *err)
{
    if (!boxless->count) return MT_OK;
    polygon_reader reader = {boxless->items, boxless->items + boxless->count, builder,
                             .numbers = 0};
    return mt_json_parse_file(path, builder->stop, on_event, &reader, err);
}
